//! A new release on trial. One pod tries it, and calls go to the last good release if that fails or
//! takes long.

use std::time::Duration;

use jiff::Timestamp;

use super::{function::FunctionEntry, ledger::Ledger, life::Stage, plan::PoolPlan};
use crate::api::record::Start;

/// Most releases load sooner, and then no pod is spent on the old one.
const HEAD_START: Duration = Duration::from_secs(5);

/// Loading the old code, as a JVM's, may take as long as the new, and would then win a caller nothing.
fn head_start(last: Option<&Start>) -> Duration {
    let micros = last.map_or(0, |it| {
        u64::from(it.fetch_micros) + u64::from(it.load_micros)
    });
    HEAD_START.max(2 * Duration::from_micros(micros))
}

impl Ledger {
    pub(super) fn serves(&self, function: &FunctionEntry, revision: &str) -> bool {
        self.members(function)
            .any(|pod| pod.stage == Stage::Serving && pod.revision == revision)
    }

    pub(super) fn has_loaded(&self, function: &FunctionEntry, revision: &str) -> bool {
        function.proven == revision || self.serves(function, revision)
    }

    /// When the fallback takes over, unless the release on trial loads or fails before.
    pub(super) fn head_start_ends(&self, function: &FunctionEntry) -> Option<Timestamp> {
        let revision = function.plan.revision()?;
        let is_on_trial = function.fallback().is_some()
            && !self.has_loaded(function, revision)
            && !function.setbacks.contains_key(revision);
        if !is_on_trial {
            return None;
        }
        let head_start = head_start(function.starts.last.as_ref());
        function.planned_since.checked_add(head_start).ok()
    }

    /// The plan by which waiting calls get their pods.
    pub(super) fn plan_for_calls<'a>(
        &self,
        function: &'a FunctionEntry,
        now: Timestamp,
    ) -> Option<&'a PoolPlan> {
        let newest = function.pool_plans().next()?;
        if self.has_loaded(function, newest.revision())
            || self.head_start_ends(function).is_some_and(|end| now < end)
        {
            return Some(newest);
        }
        function.fallback().or(Some(newest))
    }

    pub(super) fn takes_calls(
        &self,
        function: &FunctionEntry,
        plan: &PoolPlan,
        now: Timestamp,
    ) -> bool {
        self.plan_for_calls(function, now)
            .is_some_and(|chosen| chosen.revision() == plan.revision())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_that_loads_slowly_gets_twice_its_last_time() {
        let after = |load_micros| {
            head_start(Some(&Start {
                load_micros,
                ..Start::default()
            }))
        };
        assert_eq!(after(2000), HEAD_START);
        assert_eq!(after(8_000_000), Duration::from_secs(16));
    }
}
