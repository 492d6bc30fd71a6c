//! Starts pods ahead of a function's calls, and notes the calls that it learns from.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    effect::{Effect, Topic},
    function::FunctionEntry,
    ledger::Ledger,
    warmth::{Warm, Warmth},
};
use crate::{
    protocol::Uid,
    support::clock::{age, clock_seconds},
};

/// What the status says of a history changes at most this often, since each change is a write.
const SUMMARY_PERIOD: Duration = Duration::from_secs(600);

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
