//! Copies of what the ledger knows, for a step to decide on.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::{
    answers::Answers,
    environment::Idle,
    forecast::Forecast,
    function::FunctionEntry,
    ledger::Ledger,
    load::Load,
    member::Member,
    plan::Plan,
    warmth::{History, Warmth},
};
use crate::{
    api::{
        common::Problem,
        record::{Failure, Start},
    },
    support::kubernetes::Key,
};

/// One function, as its record's step sees it.
pub struct FunctionView {
    pub key: Key,
    pub members: Vec<Member>,
    /// Whether a call waits for a pod.
    pub in_demand: bool,
    pub last_active: Timestamp,
    /// Every router has reported all activity up to this time. `None` while one cannot be heard.
    pub heard_until: Option<Timestamp>,
    /// The revision that does not load, and why.
    pub load_failure: Option<(String, Problem)>,
    /// When a pod that no call waits for may be tried again.
    pub retry_at: Option<Timestamp>,
    /// The revision in the plan.
    pub planned: Option<String>,
    pub plan: Plan,
    pub planned_since: Timestamp,
    /// The revision of the plan's fallback.
    pub fallback: Option<String>,
    /// The last revision that this operator has seen load.
    pub proven: String,
    /// Whether its recent calls have all failed. `None` if this revision has had none.
    pub failing: Option<bool>,
    /// The last pod that ended with work still running.
    pub cut: Option<Failure>,
    /// Whether pool pods fit that, or why not, once that is known.
    pub fits: Option<Result<(), String>>,
    /// By revision: pods that it lacks and the pool cannot give.
    pub pods_to_make: BTreeMap<String, u32>,
    pub load: Load,
    /// The last one that this operator has seen.
    pub last_start: Option<Start>,
    /// Since when every router's reports have been coming, if they are.
    pub all_heard_since: Option<Timestamp>,
    pub warmth: Warmth,
    /// Of its calls, if it learns from them.
    pub history: Option<History>,
    /// How long its pool takes to make a pod.
    pub pod_time: Duration,
}

/// One Environment, as its step sees it.
#[derive(Default)]
pub struct PoolView {
    /// Each with the name of the function that has claimed it, if one that still exists has.
    pub pods: Vec<(Member, Option<String>)>,
    /// Pods that functions are waiting for, up to [`MAX_GROWTH`](super::dispatch::MAX_GROWTH).
    pub short: u32,
    /// How many pods one node can start at once.
    pub starts_per_node: u32,
    pub last_short: Option<Timestamp>,
    pub idle: Option<Idle>,
    pub last_left: Option<Timestamp>,
    pub paused: BTreeMap<String, Timestamp>,
    /// When this operator began to hear from fetchers.
    pub active_since: Timestamp,
}

impl Ledger {
    pub fn function(&self, uid: &str, now: Timestamp) -> Option<FunctionView> {
        let function = self.functions.get(uid)?;
        let members = self.members(function).map(|pod| Member {
            drained: self.routers.have_drained(pod),
            ..pod.clone()
        });
        let newest_plan = function.pool_plans().next();
        Some(FunctionView {
            key: function.key.clone(),
            members: members.collect(),
            in_demand: !function.demand.is_empty(),
            last_active: function.last_active,
            heard_until: self.routers.heard_until(now),
            load_failure: self.load_failure(function, now),
            retry_at: self.next_retry(function, now),
            planned: function.plan.revision().map(str::to_owned),
            plan: function.plan.clone(),
            planned_since: function.planned_since,
            fallback: function.fallback().map(|plan| plan.revision().to_owned()),
            proven: function.proven.clone(),
            failing: function.answers.as_ref().map(Answers::are_failing),
            cut: function.cut.as_deref().cloned(),
            fits: newest_plan.and_then(|plan| function.fits(plan)),
            pods_to_make: self.pods_to_make(function, now),
            load: function.load.clone(),
            last_start: function.starts.last.clone(),
            all_heard_since: self.routers.all_heard_since(now),
            warmth: function.warm.asked.clone(),
            history: function.warm.history.as_deref().cloned(),
            pod_time: self.pod_time(function),
        })
    }

    fn pod_time(&self, function: &FunctionEntry) -> Duration {
        let plan = function.pool_plans().next();
        let seconds = match plan.and_then(|plan| self.forecast(&plan.environment)) {
            Some(forecast) => forecast.replace_seconds(),
            None => Forecast::default().replace_seconds(),
        };
        Duration::try_from_secs_f64(seconds).unwrap_or_default()
    }

    fn load_failure(&self, function: &FunctionEntry, now: Timestamp) -> Option<(String, Problem)> {
        match function.newest_setback() {
            Some((revision, setback)) if setback.blames_code => {
                Some((revision.clone(), setback.problem.clone()))
            }
            _ => self.crash_loop(function, now),
        }
    }

    fn pods_to_make(&self, function: &FunctionEntry, now: Timestamp) -> BTreeMap<String, u32> {
        let mut pods = BTreeMap::new();
        for plan in function.pool_plans() {
            if function.needs_tailored_pods(plan, now) {
                let shortfall = self.shortfall(function, plan, now);
                pods.insert(plan.revision().to_owned(), shortfall);
            }
        }
        pods
    }

    pub fn forecast(&self, environment: &str) -> Option<&Forecast> {
        Some(&self.environments.get(environment)?.forecast)
    }

    pub fn pool(&self, uid: &str, now: Timestamp) -> PoolView {
        let Some(environment) = self.environments.get(uid) else {
            return PoolView::default();
        };
        let claimant = |pod: &Member| Some(self.function_of(pod)?.key.name.clone());
        let pods = environment.pods.iter().filter_map(|pod| self.pods.get(pod));
        PoolView {
            pods: pods.map(|pod| (pod.clone(), claimant(pod))).collect(),
            short: self.short(uid, now),
            starts_per_node: environment.pace.per_node(),
            last_left: environment.last_left,
            last_short: environment.last_short,
            idle: environment.idle.clone(),
            paused: environment.paused.clone(),
            active_since: self.active_since.unwrap_or(now),
        }
    }
}
