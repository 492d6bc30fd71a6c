//! The cold path's decision: which function gets the next generic pod.
//!
//! Thousands of functions can wait at an empty pool, and each sends events. So while there is no
//! pod to give, an event looks only at the front of the queue.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use jiff::Timestamp;

use super::{
    effect::{Effect, Topic},
    environment::EnvironmentEntry,
    facts::Origin,
    ledger::Ledger,
    member::Member,
    plan::PoolPlan,
};
use crate::{
    protocol::{
        Uid,
        fetcher::Code,
        layers::{Primed, Progress},
    },
    support::clock::clock_seconds,
};

/// The most that waiting calls grow a pool to. More pods at once would slow each other's start.
pub const MAX_GROWTH: u32 = 20;

#[cfg(test)]
thread_local! {
    /// How often this thread has worked out what a waiting function is owed.
    pub(super) static LOOKS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

impl Ledger {
    /// Puts the function in line at each pool that it needs a pod from.
    pub(super) fn queue(&mut self, uid: &Uid, now: Timestamp) {
        let Some(function) = self.functions.get(uid) else {
            return;
        };
        let mut environments = Vec::new();
        let mut needs_tailored_pods = false;
        for plan in function.pool_plans() {
            if self.shortfall(function, plan, now) == 0 {
                continue;
            }
            if function.needs_tailored_pods(plan, now) {
                needs_tailored_pods = true;
            } else {
                environments.push(plan.environment.clone());
            }
        }
        if needs_tailored_pods {
            self.effects
                .push(Effect::Wake(Topic::Function, function.key.clone()));
        }
        for environment in &environments {
            self.wait_at(environment, uid, now);
        }
    }

    fn wait_at(&mut self, environment: &Uid, function: &Uid, now: Timestamp) {
        self.take_primed(environment, function, now);
        let Some(entry) = self.environments.get_mut(environment) else {
            return;
        };
        entry.waiting.join(function.clone());
        self.dispatch(environment, now);
        if let Some(entry) = self.environments.get_mut(environment)
            && !entry.waiting.is_empty()
        {
            entry.last_short = Some(now);
            self.effects
                .push(Effect::Wake(Topic::Environment, entry.key.clone()));
        }
    }

    /// A primed pod suits few functions, so it is taken by one that needs it, and not offered to
    /// all that wait.
    fn take_primed(&mut self, environment: &Uid, function: &Uid, now: Timestamp) {
        while self
            .functions
            .get(function)
            .is_some_and(|it| !it.starts.stacks.is_empty())
        {
            let owed = self.owed(function, environment, now);
            let Some(&(plan, _)) = owed.first() else {
                return;
            };
            let Some(pod) = self.claimable(plan).filter(|pod| pod.primed().is_some()) else {
                return;
            };
            let pod = pod.uid();
            let plan = plan.clone();
            if !self.claim(&pod, function, &plan, now) {
                return;
            }
        }
    }

    /// The function's plans that this Environment's pool owes pods, and how many. The plan for
    /// waiting calls is first.
    fn owed(&self, uid: &Uid, environment: &str, now: Timestamp) -> Vec<(&PoolPlan, u32)> {
        #[cfg(test)]
        LOOKS.set(LOOKS.get() + 1);
        let Some(function) = self.functions.get(uid) else {
            return Vec::new();
        };
        let mut owed: Vec<_> = function
            .pool_plans()
            .filter(|plan| *plan.environment == *environment)
            .filter(|plan| !function.needs_tailored_pods(plan, now))
            .map(|plan| (plan, self.shortfall(function, plan, now)))
            .filter(|(_, pods)| *pods > 0)
            .collect();
        owed.sort_by_key(|(plan, _)| !self.takes_calls(function, plan, now));
        owed
    }

    fn pods_owed(&self, function: &Uid, environment: &str, now: Timestamp) -> u32 {
        let owed = self.owed(function, environment, now);
        owed.iter()
            .map(|(_, pods)| *pods)
            .fold(0, u32::saturating_add)
    }

    /// Hands out the Environment's claimable pods, and tells its forecast of any new need.
    pub(super) fn dispatch(&mut self, environment: &Uid, now: Timestamp) {
        let claims = self.hand_out(environment, now);
        let owed = self.trim_queue(environment, now);
        let Some(entry) = self.environments.get_mut(environment) else {
            return;
        };
        let new_claims = (claims + owed).saturating_sub(entry.owed);
        entry.owed = owed;
        for _ in 0..new_claims {
            entry.forecast.claimed(clock_seconds(now));
        }
    }

    /// Gives waiting functions one pod each in turn, while there are pods. Returns how many.
    fn hand_out(&mut self, environment: &Uid, now: Timestamp) -> u32 {
        let mut claims = 0;
        let mut unserved = Vec::new();
        while self.can_hand_out(environment) {
            let Some(function) = self.next_waiting(environment) else {
                break;
            };
            let owed = self.owed(&function, environment, now);
            let Some(&(plan, _)) = owed.first() else {
                continue;
            };
            let Some(pod) = self.claimable(plan).map(Member::uid) else {
                unserved.push(function);
                continue;
            };
            let plan = plan.clone();
            if self.claim(&pod, &function, &plan, now) {
                claims += 1;
            }
            if let Some(entry) = self.environments.get_mut(environment) {
                entry.waiting.join(function);
            }
        }
        if let Some(entry) = self.environments.get_mut(environment) {
            entry.waiting.put_back(unserved);
        }
        claims
    }

    fn can_hand_out(&self, environment: &Uid) -> bool {
        self.environments.get(environment).is_some_and(|entry| {
            !entry.waiting.is_empty() && self.open_pods(entry).any(Member::is_generic)
        })
    }

    fn next_waiting(&mut self, environment: &Uid) -> Option<Uid> {
        self.environments.get_mut(environment)?.waiting.take_first()
    }

    /// Returns [`Self::short`], and drops the functions that it passes and that need nothing any
    /// more. It keeps at most [`MAX_GROWTH`] of those it looks at, and drops another only once.
    fn trim_queue(&mut self, environment: &Uid, now: Timestamp) -> u32 {
        let mut short: u32 = 0;
        let mut kept = Vec::new();
        while short < MAX_GROWTH {
            let Some(function) = self.next_waiting(environment) else {
                break;
            };
            let pods = self.pods_owed(&function, environment, now);
            if pods > 0 {
                short = short.saturating_add(pods);
                kept.push(function);
            }
        }
        if let Some(entry) = self.environments.get_mut(environment) {
            entry.waiting.put_back(kept);
        }
        short.min(MAX_GROWTH)
    }

    /// Pods that the Environment's functions are waiting for, up to [`MAX_GROWTH`].
    pub(super) fn short(&self, environment: &str, now: Timestamp) -> u32 {
        let Some(entry) = self.environments.get(environment) else {
            return 0;
        };
        let mut short: u32 = 0;
        for function in entry.waiting.iter() {
            short = short.saturating_add(self.pods_owed(function, environment, now));
            if short >= MAX_GROWTH {
                return MAX_GROWTH;
            }
        }
        short
    }

    /// Claimable pods in pools that are not paused.
    fn open_pods<'a>(
        &'a self,
        environment: &'a EnvironmentEntry,
    ) -> impl Iterator<Item = &'a Member> {
        let pods = environment.pods.iter().filter_map(|pod| self.pods.get(pod));
        pods.filter(|pod| match &pod.facts.origin {
            Origin::Pool { pool, .. } => {
                pod.is_claimable() && !environment.paused.contains_key(pool)
            }
            Origin::Claimed { .. } => false,
        })
    }

    /// Of the pods that suit the plan, the one that has done the most ahead; then the oldest.
    fn claimable(&self, plan: &PoolPlan) -> Option<&Member> {
        let environment = self.environments.get(&plan.environment)?;
        self.open_pods(environment)
            .filter(|pod| suits(pod, plan))
            .filter(|pod| pod.primed().is_none_or(|it| self.may_use_primed(plan, it)))
            .min_by_key(|pod| (Reverse(pod.primed().map(head_start)), pod.since))
    }

    pub(super) fn pause(&mut self, environment: &Uid, pools: BTreeSet<String>, now: Timestamp) {
        let Some(entry) = self.environments.get_mut(environment) else {
            return;
        };
        let mut paused = BTreeMap::new();
        for pool in pools {
            let since = entry.paused.get(&pool).copied().unwrap_or(now);
            paused.insert(pool, since);
        }
        entry.paused = paused;
        self.effects
            .push(Effect::Wake(Topic::Environment, entry.key.clone()));
        self.dispatch(environment, now);
    }
}

fn suits(pod: &Member, plan: &PoolPlan) -> bool {
    let has_runtime =
        matches!(&pod.facts.origin, Origin::Pool { runtime, .. } if *runtime == plan.runtime);
    let needs_store =
        matches!(plan.assignment.code, Code::Stored { .. }) || !plan.assignment.layers.is_empty();
    let reads_store = pod.report.as_ref().is_some_and(|report| report.reads_store);
    has_runtime && (!needs_store || reads_store)
}

fn head_start(primed: &Primed) -> (bool, usize) {
    (primed.progress != Progress::Working, primed.imports.len())
}
