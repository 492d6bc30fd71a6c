//! What a gate has lent and borrowed.

use std::{collections::HashMap, time::Duration};

use crate::protocol::Uid;

/// No pod is asked for while recalled slots may be on their way back.
pub const RECALL_PATIENCE: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Loans {
    pub lent: HashMap<Uid, u32>,
    /// Since when the present loans are being recalled.
    pub recalled: Option<Duration>,
    pub last_wait: Option<Duration>,
    pub borrowed: HashMap<Uid, u32>,
    pub is_returning: bool,
    /// Since the last review: calls that had a borrowed slot, and those that went to the home.
    pub served: u32,
    pub passed_on: u32,
}

impl Loans {
    pub fn lent_of(&self, pod: &str) -> u32 {
        self.lent.get(pod).copied().unwrap_or(0)
    }

    pub fn note_wait(&mut self, now: Duration) {
        self.last_wait = Some(now);
    }

    pub fn awaits_slots(&self, now: Duration) -> bool {
        let is_recent = |at| now.saturating_sub(at) < RECALL_PATIENCE;
        !self.lent.is_empty() && self.recalled.is_none_or(is_recent)
    }

    pub fn is_at_rest(&self) -> bool {
        self.lent.is_empty() && self.borrowed.is_empty() && self.passed_on == 0
    }
}
