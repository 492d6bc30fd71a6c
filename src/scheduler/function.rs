//! One function, as the ledger knows it: its plan, its demand, and how its revisions have fared.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;

use super::{
    answers::Answers,
    load::Load,
    plan::{Fit, Plan, PoolPlan},
    starts::Starts,
    warmth::Warm,
};
use crate::{
    api::{common::Problem, record::Failure},
    protocol::Uid,
    support::{Backoff, clock::age, kubernetes::Key},
};

/// How long a revision rests after its first failure to load, or its first crash.
const FIRST_REST: Duration = Duration::from_secs(1);
/// The longest that waiting calls are refused before their revision is tried again.
pub(super) const LONGEST_REST: Duration = Duration::from_secs(30);
/// How much longer a failed revision rests when no call is waiting for it.
const UNATTENDED: u32 = 10;
/// As long as the kubelet waits for a container that keeps crashing.
const LONGEST_CRASH_REST: Duration = Duration::from_secs(300);
/// A pod that has served for this long was not doomed from the start.
const STABLE: Duration = Duration::from_secs(60);
/// How long a function keeps off the pool after a pod did not fit. A node that was full may have
/// room by then.
const MISFIT: Duration = Duration::from_secs(600);

/// There is one for every function, so what few of them have is boxed.
pub(super) struct FunctionEntry {
    /// That of its record.
    pub key: Key,
    pub plan: Plan,
    pub planned_since: Timestamp,
    pub members: BTreeSet<Uid>,
    /// What each router wants, while it has calls waiting.
    pub demand: BTreeMap<Uid, u32>,
    /// The last time that a call was waiting or in flight, or that the function began to serve.
    pub last_active: Timestamp,
    /// When calls began to wait, or last got a pod.
    pub waiting_since: Timestamp,
    /// The last revision that loaded.
    pub proven: String,
    /// By revision.
    pub setbacks: BTreeMap<String, Setback>,
    pub crashes: Option<Box<Crashes>>,
    /// By revision.
    pub fitted: BTreeMap<String, Fitted>,
    pub load: Load,
    pub starts: Starts,
    pub warm: Warm,
    pub answers: Option<Answers>,
    /// The last pod that ended with work still running.
    pub cut: Option<Box<Failure>>,
}

/// A revision that did not load.
pub(super) struct Setback {
    pub problem: Problem,
    /// False if other pods were serving the same revision, which shows that the code can load.
    pub blames_code: bool,
    pub at: Timestamp,
    pub delay: Duration,
    backoff: Backoff,
}

impl Setback {
    /// When the revision has rested. `awaited` says that a call waits for it.
    pub fn ends(&self, awaited: bool) -> Option<Timestamp> {
        let rest = if awaited {
            self.delay
        } else {
            self.delay * UNATTENDED
        };
        self.at.checked_add(rest).ok()
    }
}

/// Pods that loaded and then exited soon after. Calls still get pods; replacing them for no call is
/// what backs off.
pub(super) struct Crashes {
    pub count: u32,
    pub rest_until: Timestamp,
    backoff: Backoff,
}

/// How the last pool pod fitted the planned revision.
pub(super) struct Fitted {
    pub at: Timestamp,
    pub misfit: Option<String>,
}

impl FunctionEntry {
    pub fn new(key: Key, now: Timestamp) -> Self {
        Self {
            key,
            plan: Plan::Unknown,
            planned_since: now,
            members: BTreeSet::new(),
            demand: BTreeMap::new(),
            last_active: now,
            waiting_since: now,
            proven: String::new(),
            setbacks: BTreeMap::new(),
            crashes: None,
            fitted: BTreeMap::new(),
            load: Load::default(),
            starts: Starts::default(),
            warm: Warm::default(),
            answers: None,
            cut: None,
        }
    }

    /// Forgets how the revisions that the new plan does not have had fared.
    pub fn replan(&mut self, plan: Plan, now: Timestamp) {
        if plan.revision() != self.plan.revision() {
            self.crashes = None;
        }
        self.setbacks.retain(|revision, _| plan.may_run(revision));
        self.fitted
            .retain(|revision, _| plan.pool_plan_of(revision).is_some());
        self.plan = plan;
        self.planned_since = now;
    }

    /// The newest first.
    pub fn pool_plans(&self) -> impl Iterator<Item = &PoolPlan> {
        self.plan.pool_plans()
    }

    pub fn fallback(&self) -> Option<&PoolPlan> {
        self.plan.fallback()
    }

    pub fn may_run(&self, revision: &str) -> bool {
        self.plan.may_run(revision)
    }

    /// That of the planned revision; with no plan, any that is known.
    pub fn newest_setback(&self) -> Option<(&String, &Setback)> {
        match self.plan.revision() {
            Some(revision) => self.setbacks.get_key_value(revision),
            None => self.setbacks.first_key_value(),
        }
    }

    /// Notes that the revision did not load. Each failure in a row makes it rest longer.
    pub fn set_back(
        &mut self,
        revision: &str,
        problem: Problem,
        blames_code: bool,
        now: Timestamp,
    ) {
        if !self.may_run(revision) {
            return;
        }
        let mut backoff = match self.setbacks.remove(revision) {
            Some(earlier) => earlier.backoff,
            None => Backoff::new(FIRST_REST, LONGEST_REST),
        };
        let setback = Setback {
            problem,
            blames_code,
            at: now,
            delay: backoff.next(),
            backoff,
        };
        self.setbacks.insert(revision.to_owned(), setback);
    }

    /// Notes that a pod's runtime exited after serving for `lived`.
    pub fn crashed(&mut self, lived: Duration, now: Timestamp) {
        if lived >= STABLE {
            self.crashes = None;
            return;
        }
        let crashes = self.crashes.get_or_insert_with(|| {
            Box::new(Crashes {
                count: 0,
                rest_until: now,
                backoff: Backoff::new(FIRST_REST, LONGEST_CRASH_REST),
            })
        });
        crashes.count = crashes.count.saturating_add(1);
        crashes.rest_until = now.checked_add(crashes.backoff.next()).unwrap_or(now);
    }

    pub fn rests_after_crash(&self, now: Timestamp) -> bool {
        self.crashes
            .as_ref()
            .is_some_and(|crashes| now < crashes.rest_until)
    }

    /// Whether pool pods fit, or why not. `None` if none has been tried.
    pub fn fits(&self, plan: &PoolPlan) -> Option<Result<(), String>> {
        if let Fit::Never(why) = &plan.fit {
            return Some(Err(why.clone()));
        }
        match &self.fitted.get(plan.revision())?.misfit {
            Some(why) => Some(Err(why.clone())),
            None => Some(Ok(())),
        }
    }

    pub fn needs_tailored_pods(&self, plan: &PoolPlan, now: Timestamp) -> bool {
        let misfit_lately = self
            .fitted
            .get(plan.revision())
            .is_some_and(|fitted| fitted.misfit.is_some() && age(fitted.at, now) < MISFIT);
        matches!(plan.fit, Fit::Never(_)) || misfit_lately
    }
}
