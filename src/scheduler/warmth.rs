//! Pods that a function has ahead of its calls, and the history that it learns from.

use std::{ops::Range, time::Duration};

use jiff::Timestamp;

use super::{
    effect::{Effect, Topic},
    function::FunctionEntry,
    lead_time::StartTimes,
    ledger::Ledger,
    pauses::Pauses,
};
use crate::{
    protocol::Uid,
    support::clock::{age, clock_seconds},
};

/// What the status says of a history changes at most this often, since each change is a write.
const SUMMARY_PERIOD: Duration = Duration::from_secs(600);

/// What a Function's step asks for besides its plan. It changes with the time, and is stored
/// nowhere.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Warmth {
    /// The function is to have this many pods, though no call waits.
    pub start: u32,
    /// This many are spared when idle.
    pub keep: u32,
    /// For onceOnly: the tick that the pods are started for. None replaces one that has been spent.
    pub single_use_for: Option<Timestamp>,
    /// Whether a history of its calls is kept.
    pub learns: bool,
    /// While it keeps pods: the measurements by which they were started.
    pub times: Option<StartTimes>,
}

#[derive(Clone, Debug, Default)]
pub struct History {
    pub pauses: Pauses,
    /// [`Pauses::expected`] as it was at `summarized`.
    pub summary: Vec<Range<f64>>,
    summarized: Timestamp,
}

#[derive(Default)]
pub(super) struct Warm {
    pub asked: Warmth,
    pub history: Option<Box<History>>,
    /// The last `single_use_for` under which a pod was spent.
    spent_for: Option<Timestamp>,
}

impl FunctionEntry {
    /// No call waits for these pods, so none is tried where the last one failed.
    pub(super) fn pods_ahead(&self, revision: &str, now: Timestamp) -> u32 {
        let Warm {
            asked, spent_for, ..
        } = &self.warm;
        let is_spent = asked.single_use_for.is_some() && asked.single_use_for <= *spent_for;
        let setback = self.setbacks.get(revision);
        if is_spent || setback.is_some_and(|it| it.blames_code) || self.rests_after_crash(now) {
            return 0;
        }
        asked.start
    }
}

impl Ledger {
    pub(super) fn set_warmth(&mut self, uid: &Uid, warmth: Warmth, now: Timestamp) {
        let Some(function) = self.functions.get_mut(uid) else {
            return;
        };
        if warmth.learns {
            function.warm.history.get_or_insert_default();
        } else {
            function.warm.history = None;
        }
        function.warm.asked = warmth;
        self.effects
            .push(Effect::Wake(Topic::Record, function.key.clone()));
        self.supply(uid, now);
    }

    /// A call has used up this pod.
    pub(super) fn note_spent(&mut self, pod: &Uid) {
        if let Some((_, function)) = self.membership(pod) {
            let warm = &mut function.warm;
            warm.spent_for = warm.spent_for.max(warm.asked.single_use_for);
        }
    }

    /// A call to the function waits, or is in flight.
    pub(super) fn note_active(&mut self, uid: &Uid, now: Timestamp) {
        let Some(function) = self.functions.get_mut(uid) else {
            return;
        };
        function.last_active = now;
        let Some(history) = &mut function.warm.history else {
            return;
        };
        if !history.pauses.active(clock_seconds(now)) {
            return;
        }
        if history.summary.is_empty() || age(history.summarized, now) >= SUMMARY_PERIOD {
            history.summary = history.pauses.expected().to_vec();
            history.summarized = now;
        }
        self.effects
            .push(Effect::Wake(Topic::Function, function.key.clone()));
    }
}
