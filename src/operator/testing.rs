//! A world with no cluster behind it, for tests of steps and of the ledger.

use std::{net::IpAddr, sync::Arc, time::Duration};

use jiff::Timestamp;
use ring::hmac;

use super::{
    action::{Action, Machine, Step},
    ledger::{Command, Effect, Ledger, Plan, PoolPlan},
    pod::facts::{Origin, PodFacts},
    world::{Settings, World},
};
use crate::{
    protocol::{
        Uid,
        fetcher::{Assignment, Claim, FetcherReport, PodState},
        router::FromRouter,
    },
    support::kubernetes::Key,
};

pub const IP: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(10, 0, 0, 1));

pub fn world() -> World {
    let revision_key = hmac::Key::new(hmac::HMAC_SHA256, b"key");
    World::new(Settings {
        namespace: "system".into(),
        image: "fissile".into(),
        instance: "first".into(),
        ca: "ca".to_owned().into(),
        store_key: revision_key.clone(),
        revision_key,
        watch_namespace: None,
    })
}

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
        obstacle: None,
        tailored: false,
        memory_limit: None,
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
        verify: false,
        fallback: None,
    }
}

/// Environment `env` and one router, with a clock that the test moves.
pub struct Scene {
    pub world: World,
    pub now: Timestamp,
}

impl Scene {
    pub fn new() -> Self {
        let scene = Self {
            world: world(),
            now: Timestamp::from_second(1_000_000).unwrap(),
        };
        let mut ledger = scene.world.ledger.lock();
        *ledger = Ledger::active_since(scene.now - Duration::from_secs(1));
        ledger.add_environment("env-uid", Key::new("ns", "env"));
        ledger.expect_routers(
            vec![("router".into(), (IP, 8888).into())],
            Default::default(),
        );
        ledger.router_joined(&"router".into(), scene.now);
        ledger.take_effects();
        drop(ledger);
        scene
    }

    pub fn pass(&mut self, millis: u64) {
        self.now += Duration::from_millis(millis);
    }

    pub fn plan(&self, function: &str, revision: &str, max_pods: u32) {
        self.follow(pool_plan(function, revision, max_pods));
    }

    pub fn follow(&self, plan: PoolPlan) {
        let claim = plan.assignment.claim.clone();
        let mut ledger = self.world.ledger.lock();
        ledger.add_function(&claim.function, Key::new("ns", &claim.name), self.now);
        ledger.obey(Command::Plan(claim.function, Plan::Pool(plan)), self.now);
    }

    pub fn add(&self, pod: PodFacts, state: PodState) {
        let name = pod.key.name.clone();
        self.world.ledger.lock().pod_seen(pod, self.now);
        self.fetcher(&name, state);
    }

    pub fn warm(&self, pods: &[&str]) {
        pods.iter()
            .for_each(|pod| self.add(generic(pod, "pool"), PodState::Generic));
    }

    pub fn fetcher(&self, pod: &str, state: PodState) {
        self.world.ledger.lock().fetcher_said(
            &pod.into(),
            FetcherReport {
                state,
                ..Default::default()
            },
            IP,
            self.now,
        );
    }

    pub fn router(&self, message: FromRouter) {
        self.world
            .ledger
            .lock()
            .router_said(&"router".into(), message, self.now);
    }

    pub fn want(&self, function: &str, pods: u32) {
        self.router(FromRouter::Want {
            function: format!("ns/{function}-uid").into(),
            pods,
        });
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
        self.world.ledger.lock().take_effects()
    }

    /// "POD=FUNCTION" for each assignment since the last look.
    pub fn assigned(&self) -> Vec<String> {
        let assigned = |effect| {
            if let Effect::Assign(pod, to) = effect {
                Some(format!("{pod}={}", to.claim.name))
            } else {
                None
            }
        };
        self.effects().into_iter().filter_map(assigned).collect()
    }

    /// Runs a step, obeys its commands to the ledger, and returns its other actions.
    pub fn step<M: Machine>(&self, object: &M::Object) -> Vec<Action> {
        let Step { actions, .. } = M::step(object, &self.world, self.now);
        let obey = |action| match action {
            Action::Ledger(command) => {
                self.world.ledger.lock().obey(command, self.now);
                None
            }
            other => Some(other),
        };
        actions.into_iter().filter_map(obey).collect()
    }
}

/// The names of the objects that these actions delete.
pub fn deleted(actions: &[Action]) -> Vec<&str> {
    actions
        .iter()
        .filter_map(|action| {
            if let Action::Delete(it) = action {
                Some(&*it.key.name)
            } else {
                None
            }
        })
        .collect()
}
