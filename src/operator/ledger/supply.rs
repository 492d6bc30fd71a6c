//! The cold path's decision: which function gets the next generic pod.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;

use super::{Crashes, Effect, FunctionEntry, Ledger, Member, Plan, PoolPlan, Setback, Stage};
use crate::{
    api::common::Problem,
    operator::{
        action::{MachineId, age, clock_seconds},
        pod::facts::Origin,
    },
    protocol::{
        Uid,
        fetcher::{Code, RUNTIME_EXITED},
        router::{ToRouter, function_id},
    },
    support::{Backoff, count},
};

/// How much longer a failed revision rests when no call is waiting for it.
const UNATTENDED: u32 = 10;
const LONGEST_REST: Duration = Duration::from_secs(30);
/// A pod that has served for this long was not doomed from the start.
const STABLE: Duration = Duration::from_secs(60);
/// The most that waiting calls grow a pool to. More pods at once would only slow each other's start.
pub const MAX_GROWTH: u32 = 20;

impl Setback {
    /// When the revision has rested. `awaited` says that a call waits for it.
    pub(super) fn ends(&self, awaited: bool) -> Option<Timestamp> {
        self.at
            .checked_add(self.delay * if awaited { 1 } else { UNATTENDED })
            .ok()
    }
}

impl Ledger {
    pub(super) fn set_plan(&mut self, uid: &Uid, plan: Plan, now: Timestamp) {
        let Some(function) = self
            .functions
            .get_mut(uid)
            .filter(|function| function.plan != plan)
        else {
            return;
        };
        if plan.revision() != function.plan.revision() {
            function.crashes = None;
        }
        function.plan = plan;
        function.planned_since = now;
        let mut setbacks = std::mem::take(&mut function.setbacks);
        setbacks.retain(|revision, _| function.may_run(revision));
        function.setbacks = setbacks;
        let mut fitted = std::mem::take(&mut function.fitted);
        fitted.retain(|revision, _| {
            function
                .pool_plans()
                .any(|plan| plan.revision() == revision)
        });
        function.fitted = fitted;
        self.effects
            .push(Effect::Wake(MachineId::Record, function.key.clone()));
        function
            .members
            .clone()
            .iter()
            .for_each(|pod| self.settle(pod, now));
        self.supply(uid, now);
    }

    pub(super) fn set_back(&mut self, uid: &Uid, revision: &str, problem: Problem, now: Timestamp) {
        let Some(function) = self.functions.get(uid) else {
            return;
        };
        let damning = !self
            .members(function)
            .any(|pod| pod.stage == Stage::Serving && pod.revision == revision);
        let Some(function) = self
            .functions
            .get_mut(uid)
            .filter(|function| function.may_run(revision))
        else {
            return;
        };
        let fresh = || Backoff::new(Duration::from_secs(1), LONGEST_REST);
        let mut backoff = function
            .setbacks
            .remove(revision)
            .map_or_else(fresh, |setback| setback.backoff);
        let delay = backoff.next();
        function.setbacks.insert(
            revision.to_owned(),
            Setback {
                problem,
                damning,
                at: now,
                delay,
                backoff,
            },
        );
    }

    /// Notes that a pod's runtime exited after serving for `lived`.
    pub(super) fn crashed(&mut self, uid: &Uid, lived: Duration, now: Timestamp) {
        let Some(function) = self.functions.get_mut(uid) else {
            return;
        };
        let first = || Crashes {
            count: 0,
            rest_until: now,
            backoff: Backoff::new(Duration::from_secs(1), Duration::from_secs(300)),
        };
        function.crashes = (lived < STABLE).then(|| {
            let Crashes {
                count, mut backoff, ..
            } = function.crashes.take().unwrap_or_else(first);
            Crashes {
                count: count.saturating_add(1),
                rest_until: now.checked_add(backoff.next()).unwrap_or(now),
                backoff,
            }
        });
    }

    fn lacks_pods(&self, function: &FunctionEntry, now: Timestamp) -> bool {
        function
            .pool_plans()
            .any(|plan| self.missing(function, plan, now) > 0)
    }

    /// The revision and the problem, while provisioned pods are held back because they keep exiting.
    pub(super) fn crash_loop(
        &self,
        function: &FunctionEntry,
        now: Timestamp,
    ) -> Option<(String, Problem)> {
        function
            .crashes
            .as_ref()
            .filter(|it| it.count > 1 && now < it.rest_until && self.lacks_pods(function, now))?;
        let problem = Problem::new(
            RUNTIME_EXITED,
            "its pods keep exiting soon after they load; see the record's failures",
        );
        Some((function.plan.revision()?.to_owned(), problem))
    }

    pub(super) fn members<'a>(
        &'a self,
        function: &'a FunctionEntry,
    ) -> impl Iterator<Item = &'a Member> {
        function.members.iter().filter_map(|pod| self.pods.get(pod))
    }

    /// Pods of the planned revision that are needed with no call asking: provisioned ones, or one to try it.
    fn standing_need(&self, function: &FunctionEntry, plan: &PoolPlan, now: Timestamp) -> u32 {
        if function
            .crashes
            .as_ref()
            .is_some_and(|crashes| now < crashes.rest_until)
        {
            0
        } else {
            self.missing(function, plan, now)
        }
    }

    fn missing(&self, function: &FunctionEntry, plan: &PoolPlan, now: Timestamp) -> u32 {
        let current = |pod: &Member| pod.revision == plan.revision();
        let have = count(
            self.members(function)
                .filter(|pod| pod.is_here_or_coming() && current(pod))
                .count(),
        );
        let on_trial = plan.verify && !self.has_loaded(function, plan.revision());
        if !self.takes_calls(function, plan, now) {
            return u32::from(on_trial).saturating_sub(have);
        }
        // A download can fail for a while, so it gets a few more tries even if nobody calls.
        let setback = function.setbacks.get(plan.revision());
        let refetch = setback
            .is_some_and(|it| it.problem.reason == "FetchFailed" && it.delay < LONGEST_REST / 2);
        let replacing = self
            .members(function)
            .any(|pod| pod.stage == Stage::Serving && !current(pod));
        plan.min_pods
            .max((on_trial || replacing || refetch).into())
            .saturating_sub(have)
    }

    /// When a plan whose revision has failed may have another pod, if it needs one.
    fn pool_retry(
        &self,
        function: &FunctionEntry,
        plan: &PoolPlan,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let awaited = !function.demand.is_empty() && self.takes_calls(function, plan, now);
        let setback = function.setbacks.get(plan.revision())?;
        setback
            .ends(awaited)
            .filter(|_| awaited || self.standing_need(function, plan, now) > 0)
    }

    /// When the function's supply is to be looked at again, though nothing may have changed.
    pub(super) fn next_retry(&self, function: &FunctionEntry, now: Timestamp) -> Option<Timestamp> {
        let pools = function
            .pool_plans()
            .filter_map(|plan| self.pool_retry(function, plan, now));
        let retry = pools
            .chain(self.deployed_retry(function))
            .chain(self.head_start_ends(function))
            .min();
        retry.or_else(|| {
            function
                .crashes
                .as_ref()
                .map(|it| it.rest_until)
                .filter(|_| self.lacks_pods(function, now))
        })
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
        let revision = plan.revision();
        let pods = |test: &dyn Fn(&Member) -> bool| {
            count(self.members(function).filter(|pod| test(pod)).count())
        };
        let wanted = function
            .demand
            .values()
            .copied()
            .max()
            .filter(|_| self.takes_calls(function, plan, now));
        let coming_or_here = pods(&|pod| {
            pod.stage == Stage::Serving || (pod.is_here_or_coming() && pod.revision == revision)
        });
        let needed = wanted
            .unwrap_or(0)
            .saturating_sub(coming_or_here)
            .max(self.standing_need(function, plan, now));

        let occupying = pods(&|pod| {
            pod.is_pooled()
                && pod.revision == revision
                && pod.occupies(self.routers.have_drained(pod))
        });
        let room = plan.max_pods.saturating_sub(occupying);
        // Until code has been seen to load, it gets one pod at a time, so that a burst cannot burn through the pool.
        let trusted =
            !function.setbacks.contains_key(revision) && self.has_loaded(function, revision);
        let trying =
            pods(&|pod| pod.is_pooled() && pod.stage == Stage::Loading && pod.revision == revision);
        needed.min(room).min(if trusted {
            u32::MAX
        } else {
            1_u32.saturating_sub(trying)
        })
    }

    /// Gives the function what it is short of, or tells routers that nothing is coming.
    pub(super) fn supply(&mut self, uid: &Uid, now: Timestamp) {
        let Some(function) = self.functions.get(uid) else {
            return;
        };
        let loading = self
            .members(function)
            .any(|pod| pod.stage == Stage::Loading);
        let setback = self
            .plan_for_calls(function, now)
            .and_then(|plan| function.setbacks.get(plan.revision()));
        let resting = setback.filter(|setback| age(setback.at, now) < setback.delay && !loading);
        let refusal = match &function.plan {
            Plan::Unknown => return,
            Plan::Deployed(_) => return self.supply_deployed(uid, now),
            Plan::Blocked(reason) => Some((reason.clone(), false)),
            Plan::Pool(_) => resting.map(|setback| (setback.problem.reason.clone(), true)),
        };
        if let Some((reason, load_failed)) = refusal.filter(|_| !function.demand.is_empty()) {
            let function = function_id(&function.key.namespace, uid);
            self.effects.push(Effect::Tell(
                None,
                ToRouter::Refuse {
                    function,
                    reason,
                    load_failed,
                },
            ));
        }
        self.queue(uid, now);
    }

    fn queue(&mut self, uid: &Uid, now: Timestamp) {
        let Some(function) = self.functions.get(uid) else {
            return;
        };
        let short = function
            .pool_plans()
            .filter(|plan| self.shortfall(function, plan, now) > 0);
        let (tailored, pooled): (Vec<_>, Vec<_>) =
            short.partition(|plan| function.needs_tailored_pods(plan, now));
        let environments: Vec<Uid> = pooled.iter().map(|plan| plan.environment.clone()).collect();
        if !tailored.is_empty() {
            self.effects
                .push(Effect::Wake(MachineId::Function, function.key.clone()));
        }
        for environment in &environments {
            let Some(entry) = self.environments.get_mut(environment) else {
                continue;
            };
            if !entry.waiting.contains(uid) {
                entry.waiting.push_back(uid.clone());
            }
            self.dispatch(environment, now);
            if let Some(entry) = self
                .environments
                .get_mut(environment)
                .filter(|entry| !entry.waiting.is_empty())
            {
                entry.last_short = Some(now);
                self.effects
                    .push(Effect::Wake(MachineId::Environment, entry.key.clone()));
            }
        }
    }

    /// The function's plans that this Environment's pool owes pods, and how many. That for waiting calls is first.
    fn owed(&self, uid: &Uid, environment: &str, now: Timestamp) -> Vec<(&PoolPlan, u32)> {
        let Some(function) = self.functions.get(uid) else {
            return Vec::new();
        };
        let mut owed: Vec<_> = function
            .pool_plans()
            .filter(|plan| {
                *plan.environment == *environment && !function.needs_tailored_pods(plan, now)
            })
            .map(|plan| (plan, self.shortfall(function, plan, now)))
            .filter(|(_, pods)| *pods > 0)
            .collect();
        owed.sort_by_key(|(plan, _)| !self.takes_calls(function, plan, now));
        owed
    }

    /// Hands the Environment's claimable pods to its waiting functions, one each in turn.
    pub(super) fn dispatch(&mut self, environment: &Uid, now: Timestamp) {
        let (mut unserved, mut claims) = (Vec::new(), 0);
        while let Some(function) = self
            .environments
            .get_mut(environment)
            .and_then(|entry| entry.waiting.pop_front())
        {
            let Some(plan) = self
                .owed(&function, environment, now)
                .first()
                .map(|(plan, _)| (*plan).clone())
            else {
                continue;
            };
            let Some(pod) = self.claimable(&plan) else {
                unserved.push(function);
                continue;
            };
            claims += u32::from(self.claim(&pod, &function, &plan, now));
            if let Some(entry) = self.environments.get_mut(environment) {
                entry.waiting.push_back(function);
            }
        }
        if let Some(entry) = self.environments.get_mut(environment) {
            entry.waiting.extend(unserved);
        }
        let owed = self.short(environment, now).min(MAX_GROWTH);
        if let Some(entry) = self.environments.get_mut(environment) {
            let new = (claims + owed).saturating_sub(std::mem::replace(&mut entry.owed, owed));
            (0..new).for_each(|_| entry.forecast.claimed(clock_seconds(now)));
        }
    }

    /// Pods that the Environment's functions are waiting for.
    pub(super) fn short(&self, environment: &str, now: Timestamp) -> u32 {
        let waiting = self
            .environments
            .get(environment)
            .into_iter()
            .flat_map(|entry| &entry.waiting);
        let owed = waiting.flat_map(|function| self.owed(function, environment, now));
        owed.map(|(_, pods)| pods).fold(0, u32::saturating_add)
    }

    /// The oldest generic pod that suits the plan.
    fn claimable(&self, plan: &PoolPlan) -> Option<Uid> {
        let environment = self.environments.get(&plan.environment)?;
        let is_stored = matches!(plan.assignment.code, Code::Stored { .. });
        let suits = |pod: &&Member| {
            let open = |pool| !environment.paused.contains_key(pool);
            pod.is_claimable()
                && (!is_stored || pod.report.as_ref().is_some_and(|report| report.reads_store))
                && matches!(&pod.facts.origin, Origin::Pool { pool, runtime } if *runtime == plan.runtime && open(pool))
        };
        environment
            .pods
            .iter()
            .filter_map(|pod| self.pods.get(pod))
            .filter(suits)
            .min_by_key(|pod| pod.since)
            .map(Member::uid)
    }

    pub(super) fn pause(&mut self, environment: &Uid, pools: BTreeSet<String>, now: Timestamp) {
        let Some(entry) = self.environments.get_mut(environment) else {
            return;
        };
        entry.paused = pools
            .into_iter()
            .map(|pool| {
                (
                    pool.clone(),
                    entry.paused.get(&pool).copied().unwrap_or(now),
                )
            })
            .collect();
        self.effects
            .push(Effect::Wake(MachineId::Environment, entry.key.clone()));
        self.dispatch(environment, now);
    }
}
