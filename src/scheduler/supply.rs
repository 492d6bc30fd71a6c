//! How many pods a function is short of, and when a revision that has failed may be tried again.

use jiff::Timestamp;

use super::{
    effect::{Effect, Topic},
    function::{FunctionEntry, LONGEST_REST, Setback},
    ledger::Ledger,
    life::Stage,
    member::Member,
    plan::{Plan, PoolPlan},
};
use crate::{
    api::{common::Problem, reason::Reason},
    protocol::{
        Uid,
        router::{ToRouter, function_id},
    },
    support::{clock::age, count},
};

impl Ledger {
    pub(super) fn set_plan(&mut self, uid: &Uid, plan: Plan, now: Timestamp) {
        let Some(function) = self.functions.get_mut(uid) else {
            return;
        };
        if function.plan == plan {
            return;
        }
        function.replan(plan, now);
        self.effects
            .push(Effect::Wake(Topic::Record, function.key.clone()));
        let members = function.members.clone();
        self.follow_layers(uid, now);
        for pod in &members {
            self.settle(pod, now);
        }
        self.supply(uid, now);
    }

    pub(super) fn set_back(&mut self, uid: &Uid, revision: &str, problem: Problem, now: Timestamp) {
        let is_served = self
            .functions
            .get(uid)
            .is_some_and(|function| self.serves(function, revision));
        if let Some(function) = self.functions.get_mut(uid) {
            function.set_back(revision, problem, !is_served, now);
        }
    }

    /// Gives the function what it is short of, or tells routers that nothing is coming.
    pub(super) fn supply(&mut self, uid: &Uid, now: Timestamp) {
        let Some(function) = self.functions.get(uid) else {
            return;
        };
        let refusal = match &function.plan {
            Plan::Unknown => return,
            Plan::Deployed(_) => return self.supply_deployed(uid, now),
            Plan::Blocked(reason) => Some(reason),
            Plan::Pool(_) => self
                .resting(function, now)
                .map(|setback| &setback.problem.reason),
        };
        if let Some(reason) = refusal
            && !function.demand.is_empty()
        {
            let message = ToRouter::Refuse {
                function: function_id(&function.key.namespace, uid),
                reason: reason.to_string(),
                load_failed: matches!(function.plan, Plan::Pool(_)),
            };
            self.effects.push(Effect::Tell(None, message));
        }
        self.queue(uid, now);
    }

    /// The failure that waiting calls are refused for, while no pod is on its way.
    fn resting<'a>(&self, function: &'a FunctionEntry, now: Timestamp) -> Option<&'a Setback> {
        let plan = self.plan_for_calls(function, now)?;
        let setback = function.setbacks.get(plan.revision())?;
        let is_loading = self
            .members(function)
            .any(|pod| pod.stage == Stage::Loading);
        (age(setback.at, now) < setback.delay && !is_loading).then_some(setback)
    }

    /// How many pods the function should be given now, by this one of its plans.
    pub(super) fn shortfall(
        &self,
        function: &FunctionEntry,
        plan: &PoolPlan,
        now: Timestamp,
    ) -> u32 {
        if self
            .pool_retry(function, plan, now)
            .is_some_and(|at| now < at)
        {
            return 0;
        }
        let for_calls = self.need_for_calls(function, plan, now);
        let needed = for_calls.max(self.standing_need(function, plan, now));
        needed.min(self.room(function, plan))
    }

    fn count_pods(&self, function: &FunctionEntry, test: impl Fn(&Member) -> bool) -> u32 {
        count(self.members(function).filter(|pod| test(pod)).count())
    }

    fn need_for_calls(&self, function: &FunctionEntry, plan: &PoolPlan, now: Timestamp) -> u32 {
        if !self.takes_calls(function, plan, now) {
            return 0;
        }
        let wanted = function.demand.values().copied().max().unwrap_or(0);
        let here_or_coming = self.count_pods(function, |pod| {
            pod.stage == Stage::Serving
                || (pod.is_here_or_coming() && pod.revision == plan.revision())
        });
        wanted.saturating_sub(here_or_coming)
    }

    /// How many more pods the plan's revision may have.
    fn room(&self, function: &FunctionEntry, plan: &PoolPlan) -> u32 {
        let revision = plan.revision();
        let is_of_plan = |pod: &Member| pod.is_pooled() && pod.revision == revision;
        let occupying = self.count_pods(function, |pod| {
            is_of_plan(pod) && pod.occupies(self.routers.have_drained(pod))
        });
        let room = plan.max_pods.saturating_sub(occupying);
        if !function.setbacks.contains_key(revision) && self.has_loaded(function, revision) {
            return room;
        }
        // Until code has been seen to load, it gets one pod at a time, so that a burst cannot burn
        // through the pool.
        let is_being_tried = self
            .members(function)
            .any(|pod| is_of_plan(pod) && pod.stage == Stage::Loading);
        if is_being_tried { 0 } else { room.min(1) }
    }

    /// Pods of the planned revision that are needed with no call asking: provisioned ones, those
    /// loaded ahead, or one to try it.
    fn standing_need(&self, function: &FunctionEntry, plan: &PoolPlan, now: Timestamp) -> u32 {
        if function.rests_after_crash(now) {
            return 0;
        }
        self.missing(function, plan, now)
    }

    fn missing(&self, function: &FunctionEntry, plan: &PoolPlan, now: Timestamp) -> u32 {
        let revision = plan.revision();
        let have = self.count_pods(function, |pod| {
            pod.is_here_or_coming() && pod.revision == revision
        });
        let on_trial = plan.verify && !self.has_loaded(function, revision);
        if !self.takes_calls(function, plan, now) {
            return u32::from(on_trial).saturating_sub(have);
        }
        // A download can fail for a while, so it gets a few more tries even if nobody calls.
        let refetch = function.setbacks.get(revision).is_some_and(|setback| {
            setback.problem.reason == Reason::FetchFailed && setback.delay < LONGEST_REST / 2
        });
        let replacing = self
            .members(function)
            .any(|pod| pod.stage == Stage::Serving && pod.revision != revision);
        let needs_one = on_trial || replacing || refetch;
        let standing = plan.min_pods.max(function.pods_ahead(revision, now));
        standing.max(u32::from(needs_one)).saturating_sub(have)
    }

    fn lacks_pods(&self, function: &FunctionEntry, now: Timestamp) -> bool {
        function
            .pool_plans()
            .any(|plan| self.missing(function, plan, now) > 0)
    }

    /// The revision and the problem, while provisioned pods that keep exiting are held back.
    pub(super) fn crash_loop(
        &self,
        function: &FunctionEntry,
        now: Timestamp,
    ) -> Option<(String, Problem)> {
        let is_repeated = function.crashes.as_ref()?.count > 1;
        if !is_repeated || !function.rests_after_crash(now) || !self.lacks_pods(function, now) {
            return None;
        }
        let problem = Problem::new(
            Reason::RuntimeExited,
            "its pods keep exiting soon after they load; see the record's failures",
        );
        Some((function.plan.revision()?.to_owned(), problem))
    }

    /// When a plan whose revision has failed may have another pod, if it needs one.
    fn pool_retry(
        &self,
        function: &FunctionEntry,
        plan: &PoolPlan,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let setback = function.setbacks.get(plan.revision())?;
        let awaited = !function.demand.is_empty() && self.takes_calls(function, plan, now);
        if !awaited && self.standing_need(function, plan, now) == 0 {
            return None;
        }
        setback.ends(awaited)
    }

    /// When the function's supply is to be looked at again, though nothing may have changed.
    pub(super) fn next_retry(&self, function: &FunctionEntry, now: Timestamp) -> Option<Timestamp> {
        let retry = function
            .pool_plans()
            .filter_map(|plan| self.pool_retry(function, plan, now))
            .chain(self.deployed_retry(function))
            .chain(self.head_start_ends(function))
            .min();
        if retry.is_some() {
            return retry;
        }
        let crashes = function.crashes.as_ref()?;
        self.lacks_pods(function, now).then_some(crashes.rest_until)
    }
}
