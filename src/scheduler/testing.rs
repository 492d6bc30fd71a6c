//! A scheduler with no cluster behind it, for its own tests and those of steps.

use std::{
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::MutexGuard;

use super::{
    command::Command,
    effect::Effect,
    facts::{Origin, PodFacts},
    handle::Scheduler,
    ledger::Ledger,
    plan::{Plan, PoolPlan},
};
use crate::{
    protocol::{
        Uid,
        fetcher::{Assignment, Claim, FetcherReport, PodState},
        router::FromRouter,
    },
    support::{clock::Clock, kubernetes::Key, term::Term},
};

pub const IP: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 0, 1));

/// A running pod of Environment `env`, in the pool `pool`. Its UID is its name.
pub fn generic(name: &str, pool: &str) -> PodFacts {
    PodFacts {
        uid: name.into(),
        key: Key::new("ns", name),
        created: Timestamp::UNIX_EPOCH,
        environment: "env-uid".into(),
        executor: Default::default(),
        origin: Origin::Pool {
            pool: pool.into(),
            runtime: "runtime".into(),
        },
        node: "node".into(),
        ip: Some(IP),
        port: 8888,
        account: String::new(),
        container: "env".into(),
        starting: false,
        ready: true,
        probed: false,
        terminating: false,
        grace_seconds: None,
        finished: false,
        exit: None,
        start_problem: None,
        tailored: false,
        memory_limit: None,
        allocated: None,
        resize_refused: None,
    }
}

pub fn claim(function: &str, revision: &str) -> Claim {
    Claim {
        function: format!("{function}-uid").into(),
        namespace: "ns".into(),
        name: function.into(),
        revision: revision.into(),
    }
}

pub fn pool_plan(function: &str, revision: &str, max_pods: u32) -> PoolPlan {
    PoolPlan {
        environment: "env-uid".into(),
        runtime: "runtime".into(),
        assignment: Arc::new(Assignment {
            claim: claim(function, revision),
            ..Default::default()
        }),
        max_pods,
        min_pods: 0,
        fit: Default::default(),
        hybrid: false,
        requests: Default::default(),
        wants_priming: true,
        verify: false,
        fallback: None,
    }
}

/// Environment `env` and one router, with a time that the test moves.
///
/// Its methods go straight to the ledger, at `now`, and leave the effects there to be looked at.
/// The scheduler's own clock stays at the start, and its `apply` discards effects.
pub struct Pods {
    pub scheduler: Scheduler,
    pub now: Timestamp,
}

impl Pods {
    pub fn new() -> Self {
        let now = Timestamp::from_second(1_000_000).unwrap();
        let mut ledger = Ledger::active_since(now - Duration::from_secs(1));
        ledger.add_environment("env-uid", Key::new("ns", "env"));
        let routers = vec![("router".into(), (IP, 8888).into())];
        ledger.expect_routers(routers, Default::default());
        ledger.router_joined(&"router".into(), now);
        ledger.take_effects();
        let scheduler = Scheduler::new(Clock::reading(move || now), Term::default());
        *scheduler.ledger.lock() = ledger;
        Self { scheduler, now }
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.scheduler.ledger.lock()
    }

    pub fn obey(&self, command: Command) {
        self.ledger().obey(command, self.now);
    }

    pub fn pass(&mut self, millis: u64) {
        self.now += Duration::from_millis(millis);
    }

    pub fn plan(&self, function: &str, revision: &str, max_pods: u32) {
        self.follow(pool_plan(function, revision, max_pods));
    }

    pub fn follow(&self, plan: PoolPlan) {
        let claim = plan.assignment.claim.clone();
        let key = Key::new("ns", &claim.name);
        self.ledger().add_function(&claim.function, key, self.now);
        self.obey(Command::Plan(claim.function, Plan::Pool(plan)));
    }

    pub fn add(&self, pod: PodFacts, state: PodState) {
        let name = pod.key.name.clone();
        self.ledger().pod_seen(pod, self.now);
        self.fetcher(&name, state);
    }

    pub fn warm(&self, pods: &[&str]) {
        for pod in pods {
            self.add(generic(pod, "pool"), PodState::Generic);
        }
    }

    pub fn fetcher(&self, pod: &str, state: PodState) {
        let report = FetcherReport {
            state,
            ..Default::default()
        };
        self.ledger()
            .fetcher_said(&pod.into(), report, IP, self.now);
    }

    pub fn router(&self, message: FromRouter) {
        self.ledger()
            .router_said(&"router".into(), message, self.now);
    }

    pub fn want(&self, function: &str, pods: u32) {
        let function = format!("ns/{function}-uid").into();
        self.router(FromRouter::Want { function, pods });
    }

    pub fn report(&self, used: &[&str], drained: &[&str]) {
        let uids = |pods: &[&str]| pods.iter().map(|pod| Uid::from(*pod)).collect();
        self.router(FromRouter::Report {
            used: uids(used),
            drained: uids(drained),
            load: Vec::new(),
            called: Vec::new(),
        });
    }

    pub fn effects(&self) -> Vec<Effect> {
        self.ledger().take_effects()
    }

    /// "POD=FUNCTION" for each assignment since the last look.
    pub fn assigned(&self) -> Vec<String> {
        let mut assigned = Vec::new();
        for effect in self.effects() {
            if let Effect::Assign(pod, assignment) = effect {
                assigned.push(format!("{pod}={}", assignment.claim.name));
            }
        }
        assigned
    }
}
