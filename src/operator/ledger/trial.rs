//! A new release on trial. One pod tries it, and calls go to the last good release if that fails or takes long.

use std::time::Duration;

use jiff::Timestamp;

use super::{FunctionEntry, Ledger, Plan, PoolPlan, Setback, Stage};

/// Most releases load sooner, and then no pod is spent on the old one.
const HEAD_START: Duration = Duration::from_secs(5);

impl FunctionEntry {
    /// The newest first.
    pub(super) fn pool_plans(&self) -> impl Iterator<Item = &PoolPlan> {
        let newest = if let Plan::Pool(plan) = &self.plan {
            Some(plan)
        } else {
            None
        };
        std::iter::successors(newest, |plan| plan.fallback.as_deref())
    }

    pub(super) fn fallback(&self) -> Option<&PoolPlan> {
        self.pool_plans().nth(1)
    }

    /// Whether a pod may come to serve this revision. With no plan, any may.
    pub(super) fn may_run(&self, revision: &str) -> bool {
        self.plan.revision().is_none_or(|newest| newest == revision)
            || self
                .fallback()
                .is_some_and(|fallback| fallback.revision() == revision)
    }

    /// That of the planned revision; with no plan, any that is known.
    pub(super) fn newest_setback(&self) -> Option<(&String, &Setback)> {
        match self.plan.revision() {
            Some(revision) => self.setbacks.get_key_value(revision),
            None => self.setbacks.first_key_value(),
        }
    }
}

impl Ledger {
    pub(super) fn has_loaded(&self, function: &FunctionEntry, revision: &str) -> bool {
        function.proven == revision
            || self
                .members(function)
                .any(|pod| pod.stage == Stage::Serving && pod.revision == revision)
    }

    /// When the fallback takes over, unless the release on trial loads or fails before.
    pub(super) fn head_start_ends(&self, function: &FunctionEntry) -> Option<Timestamp> {
        let revision = function.fallback().and(function.plan.revision())?;
        let undecided =
            !self.has_loaded(function, revision) && !function.setbacks.contains_key(revision);
        function
            .planned_since
            .checked_add(HEAD_START)
            .ok()
            .filter(|_| undecided)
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
