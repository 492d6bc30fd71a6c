//! Who holds which pod: the operator's memory of claims, demand and activity.
//!
//! The cold path runs through here and waits for no API call. Like a step, it is pure: time is an argument, and what
//! must happen next is returned as [`Effect`]s. Nothing in it is the only copy: a new leader rebuilds it from pods,
//! records and what fetchers and routers say when they reconnect.

mod answers;
mod callers;
mod deployed;
mod fitting;
mod load;
mod pods;
mod routers;
mod routes;
mod supply;
#[cfg(test)]
mod tests;
mod trial;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use self::{answers::Answers, fitting::Fitted, routers::Routers, routes::Routes};
pub use self::{
    fitting::{Awaits, Fit},
    load::{FALL, Load, SUSTAINED},
    pods::{Member, Stage},
    supply::MAX_GROWTH,
};
use super::{Forecast, action::MachineId, function::Release};
use crate::{
    api::{common::Problem, record::Failure},
    protocol::{
        Uid,
        fetcher::Assignment,
        router::{RouteKeys, Stages, ToRouter},
    },
    support::{Backoff, kubernetes::Key},
};

#[derive(Debug, PartialEq)]
pub enum Effect {
    Assign(Uid, Arc<Assignment>),
    /// To one router, or to all.
    Tell(Option<Uid>, ToRouter),
    Wake(MachineId, Key),
    /// Wake it once the call that caused this has had time to finish.
    WakeSoon(MachineId, Key),
    /// A pod has loaded a function, or with no stages, has failed to.
    Loaded {
        function: Key,
        stages: Option<Stages>,
    },
    /// A pod of this function has ended before the work that its calls left running.
    BackgroundWorkCut(Key),
}

/// What a state machine asks of the ledger.
#[derive(Debug, PartialEq)]
pub enum Command {
    /// How the function gets new pods from now on.
    Plan(Uid, Plan),
    Retry(Uid),
    /// The function's present release, while no last good one is stored for it.
    Remember(Uid, Option<Arc<Release>>),
    /// Unpublish the pod; with a problem, because of that.
    Retire(Uid, Option<Problem>),
    /// The pod's new resources were accepted; or why it will not get them.
    Resized(Uid, Option<String>),
    /// A Deployment's pod has taken too long to start.
    Overdue(Uid, Problem),
    /// The end of a failed pod's log, as it was read.
    Log(Uid, String),
    /// The pool ReplicaSets of this Environment whose pods may not be claimed.
    Pause(Uid, BTreeSet<String>),
    /// What verifies this route's tokens, if it asks for any.
    Keys(Uid, Option<RouteKeys>),
    /// Count this route's calls in this step of a canary; with no step, none.
    Sample(Uid, String),
    AwaitRouters {
        uid: Uid,
        generation: i64,
        machine: MachineId,
        key: Key,
    },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Plan {
    /// The Function machine has yet to look. Calls wait.
    #[default]
    Unknown,
    /// The Function does not resolve, for this reason. Calls that have no pod fail.
    Blocked(String),
    Pool(PoolPlan),
    Deployed(DeployedPlan),
}

#[derive(Clone, Debug, PartialEq)]
pub struct DeployedPlan {
    pub revision: String,
    pub via_service: bool,
    /// Whether the number of calls in flight sets its scale.
    pub follows_load: bool,
    /// Whether waiting calls get the last good release if this one does not load.
    pub has_fallback: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PoolPlan {
    pub environment: Uid,
    /// Only generic pods of this runtime hash will do.
    pub runtime: String,
    pub assignment: Arc<Assignment>,
    pub max_pods: u32,
    pub min_pods: u32,
    pub fit: Fit,
    /// Whether sustained load brings up a Deployment.
    pub hybrid: bool,
    /// Whether a pod is to load it with no call asking.
    pub verify: bool,
    /// The last good release, which takes calls for as long as this one has not loaded.
    pub fallback: Option<Box<PoolPlan>>,
}

impl PoolPlan {
    fn revision(&self) -> &str {
        &self.assignment.claim.revision
    }
}

impl Plan {
    fn revision(&self) -> Option<&str> {
        match self {
            Self::Pool(plan) => Some(plan.revision()),
            Self::Deployed(plan) => Some(&plan.revision),
            Self::Unknown | Self::Blocked(_) => None,
        }
    }
}

/// A revision that did not load.
struct Setback {
    problem: Problem,
    /// False if other pods were serving the same revision, which shows that the code is not at fault.
    damning: bool,
    at: Timestamp,
    delay: Duration,
    backoff: Backoff,
}

/// Pods that loaded and then exited soon after. Calls still get pods; replacing them for no call is what backs off.
struct Crashes {
    count: u32,
    rest_until: Timestamp,
    backoff: Backoff,
}

struct FunctionEntry {
    key: Key,
    plan: Plan,
    planned_since: Timestamp,
    members: BTreeSet<Uid>,
    /// What each router wants, while it has calls waiting.
    demand: HashMap<Uid, u32>,
    /// The last time that a call was waiting or in flight, or that the function began to serve.
    last_active: Timestamp,
    /// When calls began to wait, or last got a pod.
    waiting_since: Timestamp,
    /// The last revision that loaded.
    proven: String,
    release: Option<Arc<Release>>,
    /// By revision, as are the fits.
    setbacks: BTreeMap<String, Setback>,
    crashes: Option<Crashes>,
    fitted: BTreeMap<String, Fitted>,
    load: Load,
    answers: Option<Answers>,
    /// The last pod that ended with work still running.
    cut: Option<Failure>,
}

#[derive(Default)]
struct EnvironmentEntry {
    key: Key,
    /// Pods that are still in a pool ReplicaSet, claimed or not.
    pods: BTreeSet<Uid>,
    /// Functions that wait for a generic pod. They take turns, so that one's burst does not starve another.
    waiting: VecDeque<Uid>,
    last_short: Option<Timestamp>,
    /// When a pod last left a pool.
    last_left: Option<Timestamp>,
    paused: HashMap<String, Timestamp>,
    forecast: Forecast,
    /// Claims that the forecast has counted, and that have no pod yet.
    owed: u32,
    /// Whether its runtime refuses calls that lack their function's token, by the last pod that said.
    checks_callers: Option<bool>,
}

#[derive(Default)]
pub struct Ledger {
    active_since: Option<Timestamp>,
    pods: HashMap<Uid, Member>,
    functions: HashMap<Uid, FunctionEntry>,
    environments: HashMap<Uid, EnvironmentEntry>,
    routers: Routers,
    routes: Routes,
    runtime_news: u64,
    effects: Vec<Effect>,
}

/// One function, as its record's step sees it.
pub struct FunctionView {
    pub key: Key,
    pub members: Vec<Member>,
    /// Whether a call waits for a pod.
    pub in_demand: bool,
    pub last_active: Timestamp,
    /// Every router has reported all activity up to this time. `None` while one cannot be heard from.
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
    pub release: Option<Arc<Release>>,
    /// Whether its recent calls have all failed. `None` if this revision has had none.
    pub failing: Option<bool>,
    /// The last pod that ended with work still running.
    pub cut: Option<Failure>,
    /// Whether pool pods fit that, or why not, once that is known.
    pub fits: Option<Result<(), String>>,
    /// By revision: pods that it lacks and the pool cannot give.
    pub pods_to_make: BTreeMap<String, u32>,
    pub load: Load,
    /// Since when every router's reports have been coming, if they are.
    pub all_heard_since: Option<Timestamp>,
}

/// One Environment, as its step sees it.
#[derive(Default)]
pub struct PoolView {
    /// Each with the name of the function that has claimed it, if one that still exists has.
    pub pods: Vec<(Member, Option<String>)>,
    /// Pods that functions are waiting for.
    pub short: u32,
    pub last_short: Option<Timestamp>,
    pub last_left: Option<Timestamp>,
    pub paused: HashMap<String, Timestamp>,
    /// When this operator began to hear from fetchers.
    pub active_since: Timestamp,
}

impl Ledger {
    pub fn active_since(now: Timestamp) -> Self {
        Self {
            active_since: Some(now),
            ..Self::default()
        }
    }

    pub fn is_active(&self) -> bool {
        self.active_since.is_some()
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    pub fn obey(&mut self, command: Command, now: Timestamp) {
        match command {
            Command::Plan(function, plan) => self.set_plan(&function, plan, now),
            Command::Retry(function) => self.supply(&function, now),
            Command::Remember(function, release) => {
                if let Some(function) = self.functions.get_mut(&function) {
                    function.release = release;
                }
            }
            Command::Retire(pod, problem) => self.retire(&pod, problem, now),
            Command::Resized(pod, refusal) => self.resized(&pod, refusal, now),
            Command::Overdue(pod, problem) => self.fail_deployed(&pod, problem, now),
            Command::Log(pod, tail) => self
                .pods
                .get_mut(&pod)
                .into_iter()
                .for_each(|pod| pod.log_tail = Some(tail.clone())),
            Command::Pause(environment, pools) => self.pause(&environment, pools, now),
            Command::Keys(route, keys) => self.set_keys(route, keys),
            Command::Sample(route, step) => self.sample(route, step),
            Command::AwaitRouters {
                uid,
                generation,
                machine,
                key,
            } => self.await_routers(uid, generation, machine, key),
        }
    }

    pub fn add_function(&mut self, uid: &str, key: Key, now: Timestamp) {
        let entry = FunctionEntry {
            key,
            plan: Plan::Unknown,
            planned_since: now,
            members: BTreeSet::new(),
            demand: HashMap::new(),
            last_active: now,
            waiting_since: now,
            proven: String::new(),
            release: None,
            setbacks: BTreeMap::new(),
            crashes: None,
            fitted: BTreeMap::new(),
            load: Load::default(),
            answers: None,
            cut: None,
        };
        self.functions.entry(uid.into()).or_insert(entry);
    }

    pub fn remove_function(&mut self, uid: &str, now: Timestamp) {
        for pod in self
            .functions
            .remove(uid)
            .map(|function| function.members)
            .unwrap_or_default()
        {
            self.settle(&pod, now);
        }
    }

    pub fn add_environment(&mut self, uid: &str, key: Key) {
        let entry = EnvironmentEntry {
            key,
            ..Default::default()
        };
        self.environments.entry(uid.into()).or_insert(entry);
    }

    pub fn remove_environment(&mut self, uid: &str) {
        self.environments.remove(uid);
    }

    pub fn function(&self, uid: &str, now: Timestamp) -> Option<FunctionView> {
        let function = self.functions.get(uid)?;
        let members = function
            .members
            .iter()
            .filter_map(|pod| self.pods.get(pod))
            .cloned();
        let tailored = function
            .pool_plans()
            .filter(|plan| function.needs_tailored_pods(plan, now));
        Some(FunctionView {
            key: function.key.clone(),
            members: members
                .map(|pod| Member {
                    drained: self.routers.have_drained(&pod),
                    ..pod
                })
                .collect(),
            in_demand: !function.demand.is_empty(),
            last_active: function.last_active,
            heard_until: self.routers.heard_until(now),
            load_failure: function
                .newest_setback()
                .filter(|(_, it)| it.damning)
                .map(|(revision, it)| (revision.clone(), it.problem.clone()))
                .or_else(|| self.crash_loop(function, now)),
            retry_at: self.next_retry(function, now),
            planned: function.plan.revision().map(str::to_owned),
            plan: function.plan.clone(),
            planned_since: function.planned_since,
            fallback: function.fallback().map(|plan| plan.revision().to_owned()),
            proven: function.proven.clone(),
            release: function.release.clone(),
            failing: function.answers.as_ref().map(Answers::are_failing),
            cut: function.cut.clone(),
            fits: function
                .pool_plans()
                .next()
                .and_then(|plan| function.fits(plan)),
            pods_to_make: tailored
                .map(|plan| {
                    (
                        plan.revision().to_owned(),
                        self.shortfall(function, plan, now),
                    )
                })
                .collect(),
            load: function.load.clone(),
            all_heard_since: self.all_heard_since(now),
        })
    }

    pub fn forecast(&self, environment: &str) -> Option<&Forecast> {
        self.environments
            .get(environment)
            .map(|environment| &environment.forecast)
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
            last_left: environment.last_left,
            last_short: environment.last_short,
            paused: environment.paused.clone(),
            active_since: self.active_since.unwrap_or(now),
        }
    }
}
