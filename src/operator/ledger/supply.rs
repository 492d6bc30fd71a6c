//! The cold path's decision: which function gets the next generic pod.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;

use super::{Crashes, Effect, EnvironmentEntry, FunctionEntry, Ledger, Member, Plan, PoolPlan, Setback, Stage};
use crate::{
    api::common::Problem,
    operator::{
        action::{MachineId, age, clock_seconds},
        pod::facts::Origin,
    },
    protocol::{
        Uid,
        fetcher::RUNTIME_EXITED,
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

impl Ledger {
    pub(super) fn set_plan(&mut self, uid: &Uid, plan: Plan, now: Timestamp) {
        let Some(function) = self.functions.get_mut(uid).filter(|function| function.plan != plan) else { return };
        function.setback.take_if(|setback| plan.revision().is_some_and(|revision| revision != setback.revision));
        function.crashes.take_if(|_| plan.revision() != function.plan.revision());
        function.fitted.take_if(|_| plan.revision() != function.plan.revision());
        function.plan = plan;
        self.effects.push(Effect::Wake(MachineId::Record, function.key.clone()));
        function.members.clone().iter().for_each(|pod| self.settle(pod, now));
        self.supply(uid, now);
    }

    pub(super) fn set_back(&mut self, uid: &Uid, revision: &str, problem: Problem, now: Timestamp) {
        let Some(function) = self.functions.get(uid) else { return };
        let damning = !self.members(function).any(|pod| pod.stage == Stage::Serving && pod.revision == revision);
        let current = |function: &&mut FunctionEntry| function.plan.revision().is_none_or(|wanted| wanted == revision);
        let Some(function) = self.functions.get_mut(uid).filter(current) else { return };
        let fresh = || Backoff::new(Duration::from_secs(1), LONGEST_REST);
        let mut backoff = function.setback.take().map_or_else(fresh, |setback| setback.backoff);
        let (revision, delay) = (revision.to_owned(), backoff.next());
        function.setback = Some(Setback { revision, problem, damning, at: now, delay, backoff });
    }

    /// Notes that a pod's runtime exited after serving for `lived`.
    pub(super) fn crashed(&mut self, uid: &Uid, lived: Duration, now: Timestamp) {
        let Some(function) = self.functions.get_mut(uid) else { return };
        let first = || Crashes {
            count: 0,
            rest_until: now,
            backoff: Backoff::new(Duration::from_secs(1), Duration::from_secs(300)),
        };
        function.crashes = (lived < STABLE).then(|| {
            let Crashes { count, mut backoff, .. } = function.crashes.take().unwrap_or_else(first);
            Crashes {
                count: count.saturating_add(1),
                rest_until: now.checked_add(backoff.next()).unwrap_or(now),
                backoff,
            }
        });
    }

    pub(super) fn lacks_pods(&self, function: &FunctionEntry) -> bool {
        matches!(&function.plan, Plan::Pool(plan) if self.missing(function, plan) > 0)
    }

    /// The revision and the problem, while provisioned pods are held back because they keep exiting.
    pub(super) fn crash_loop(&self, function: &FunctionEntry, now: Timestamp) -> Option<(String, Problem)> {
        function.crashes.as_ref().filter(|it| it.count > 1 && now < it.rest_until && self.lacks_pods(function))?;
        let problem =
            Problem::new(RUNTIME_EXITED, "its pods keep exiting soon after they load; see the record's failures");
        Some((function.plan.revision()?.to_owned(), problem))
    }

    pub(super) fn members<'a>(&'a self, function: &'a FunctionEntry) -> impl Iterator<Item = &'a Member> {
        function.members.iter().filter_map(|pod| self.pods.get(pod))
    }

    /// Pods of the planned revision that are needed with no call asking: provisioned ones, or one to replace old ones.
    fn standing_need(&self, function: &FunctionEntry, plan: &PoolPlan, now: Timestamp) -> u32 {
        if function.crashes.as_ref().is_some_and(|crashes| now < crashes.rest_until) {
            0
        } else {
            self.missing(function, plan)
        }
    }

    fn missing(&self, function: &FunctionEntry, plan: &PoolPlan) -> u32 {
        // A download can fail for a while, so it gets a few more tries even if nobody calls.
        let refetch = function
            .setback
            .as_ref()
            .is_some_and(|it| it.problem.reason == "FetchFailed" && it.delay < LONGEST_REST / 2);
        let current = |pod: &Member| pod.revision == plan.assignment.claim.revision;
        let replacing = self.members(function).any(|pod| pod.stage == Stage::Serving && !current(pod));
        let have = self.members(function).filter(|pod| pod.is_here_or_coming() && current(pod)).count();
        plan.min_pods.max((replacing || refetch).into()).saturating_sub(count(have))
    }

    pub(super) fn unattended_retry(&self, function: &FunctionEntry, now: Timestamp) -> Option<Timestamp> {
        let setback = function.setback.as_ref()?;
        let patience = if function.demand.is_empty() { UNATTENDED } else { 1 };
        let needed = match &function.plan {
            Plan::Pool(plan) => !function.demand.is_empty() || self.standing_need(function, plan, now) > 0,
            Plan::Deployed(_) => self.spoiled(function).next().is_some(),
            Plan::Unknown | Plan::Blocked(_) => false,
        };
        setback.at.checked_add(setback.delay * patience).ok().filter(|_| needed)
    }

    /// How many pods the function should be given now.
    pub(super) fn shortfall(&self, uid: &Uid, now: Timestamp) -> u32 {
        let Some(function @ FunctionEntry { plan: Plan::Pool(plan), .. }) = self.functions.get(uid) else { return 0 };
        if self.unattended_retry(function, now).is_some_and(|at| now < at) {
            return 0;
        }
        let revision = &plan.assignment.claim.revision;
        let pods = |test: &dyn Fn(&Member) -> bool| count(self.members(function).filter(|pod| test(pod)).count());
        let wanted = function.demand.values().copied().max().unwrap_or(0);
        let coming_or_here =
            pods(&|pod| pod.stage == Stage::Serving || (pod.is_here_or_coming() && pod.revision == *revision));
        let needed = wanted.saturating_sub(coming_or_here).max(self.standing_need(function, plan, now));
        let occupying =
            pods(&|pod| pod.is_pooled() && pod.revision == *revision && pod.occupies(self.routers.have_drained(pod)));
        let room = plan.max_pods.saturating_sub(occupying);
        // Until code has been seen to load, it gets one pod at a time, so that a burst cannot burn through the pool.
        let trusted = function.setback.is_none()
            && (function.proven == *revision
                || pods(&|pod| pod.stage == Stage::Serving && pod.revision == *revision) > 0);
        let trying = pods(&|pod| pod.is_pooled() && pod.stage == Stage::Loading && pod.revision == *revision);
        needed.min(room).min(if trusted { u32::MAX } else { 1_u32.saturating_sub(trying) })
    }

    /// Gives the function what it is short of, or tells routers that nothing is coming.
    pub(super) fn supply(&mut self, uid: &Uid, now: Timestamp) {
        let Some(function) = self.functions.get(uid) else { return };
        let loading = self.members(function).any(|pod| pod.stage == Stage::Loading);
        let resting = function.setback.as_ref().filter(|setback| age(setback.at, now) < setback.delay && !loading);
        let (reason, load_failed) = match (&function.plan, resting) {
            (Plan::Unknown, _) => return,
            (Plan::Deployed(_), _) => return self.supply_deployed(uid, now),
            (Plan::Blocked(reason), _) => (reason.clone(), false),
            (Plan::Pool(_), Some(setback)) => (setback.problem.reason.clone(), true),
            (Plan::Pool(plan), None) => return self.queue(uid, &plan.environment.clone(), now),
        };
        if !function.demand.is_empty() {
            self.effects.push(Effect::Tell(
                None,
                ToRouter::Refuse { function: function_id(&function.key.namespace, uid), reason, load_failed },
            ));
        }
    }

    fn queue(&mut self, function: &Uid, environment: &Uid, now: Timestamp) {
        if self.shortfall(function, now) == 0 {
            return;
        }
        if let Some(entry) = self.functions.get(function).filter(|entry| entry.needs_tailored_pods(now)) {
            return self.effects.push(Effect::Wake(MachineId::Function, entry.key.clone()));
        }
        let Some(entry) = self.environments.get_mut(environment) else { return };
        if !entry.waiting.contains(function) {
            entry.waiting.push_back(function.clone());
        }
        self.dispatch(environment, now);
        if let Some(entry) = self.environments.get_mut(environment).filter(|entry| !entry.waiting.is_empty()) {
            entry.last_short = Some(now);
            self.effects.push(Effect::Wake(MachineId::Environment, entry.key.clone()));
        }
    }

    /// Hands the Environment's claimable pods to its waiting functions, one each in turn.
    pub(super) fn dispatch(&mut self, environment: &Uid, now: Timestamp) {
        let (mut unserved, mut claims) = (Vec::new(), 0);
        while let Some(function) = self.environments.get_mut(environment).and_then(|entry| entry.waiting.pop_front()) {
            let entry = self.functions.get(&function).filter(|entry| !entry.needs_tailored_pods(now));
            let plan = match entry.map(|entry| &entry.plan) {
                Some(Plan::Pool(plan)) if plan.environment == *environment && self.shortfall(&function, now) > 0 => {
                    plan.clone()
                }
                _ => continue,
            };
            let Some(pod) = self.claimable(&plan) else {
                unserved.push(function);
                continue;
            };
            claims += u32::from(self.claim(&pod, &function, &plan, now));
            self.environments
                .get_mut(environment)
                .into_iter()
                .for_each(|entry| entry.waiting.push_back(function.clone()));
        }
        self.environments.get_mut(environment).into_iter().for_each(|entry| entry.waiting.extend(unserved.drain(..)));
        let owed = self.environments.get(environment).map_or(0, |entry| self.short(entry, now).min(MAX_GROWTH));
        if let Some(entry) = self.environments.get_mut(environment) {
            let new = (claims + owed).saturating_sub(std::mem::replace(&mut entry.owed, owed));
            (0..new).for_each(|_| entry.forecast.claimed(clock_seconds(now)));
        }
    }

    /// Pods that the Environment's functions are waiting for.
    pub(super) fn short(&self, environment: &EnvironmentEntry, now: Timestamp) -> u32 {
        environment.waiting.iter().map(|function| self.shortfall(function, now)).fold(0, u32::saturating_add)
    }

    /// The oldest generic pod that suits the plan.
    fn claimable(&self, plan: &PoolPlan) -> Option<Uid> {
        let environment = self.environments.get(&plan.environment)?;
        let suits = |pod: &&Member| {
            let open = |pool| !environment.paused.contains_key(pool);
            pod.is_claimable()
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
        let Some(entry) = self.environments.get_mut(environment) else { return };
        entry.paused =
            pools.into_iter().map(|pool| (pool.clone(), entry.paused.get(&pool).copied().unwrap_or(now))).collect();
        self.effects.push(Effect::Wake(MachineId::Environment, entry.key.clone()));
        self.dispatch(environment, now);
    }
}
