//! The real steps, ledger, caches, wake-ups and admission, against a small model of a cluster that misbehaves.
//!
//! A seed fixes the faults and the order of events, but not retry jitter or hash order. `SIMULATION_SEEDS` sets how
//! many seeds run.

mod api_server;
mod kubernetes;
mod replica;
mod router;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use fastrand::Rng;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};

use self::{api_server::ApiServer, kubernetes::Node, replica::Replica, router::Router};
use crate::protocol::fetcher::PodState;

const FUNCTIONS: [&str; 2] = ["f", "g"];
const CONCURRENCY: usize = 2;
/// Memory limits that the API server, and that the node, will not resize a pod to.
const FORBIDDEN_SIZE: &str = "3Gi";
const INFEASIBLE_SIZE: &str = "4Gi";
const TICK: Duration = Duration::from_millis(250);

struct Simulation {
    rng: Rng,
    clock: Arc<Mutex<Timestamp>>,
    api: ApiServer,
    node: Node,
    router: Router,
    /// The last one is the newest leader. Any before it still believe that they lead.
    replicas: Vec<Replica>,
    /// The chance of each kind of fault at each opportunity.
    faults: f64,
    /// A change of leader may exceed `concurrency`, until this tick.
    handover_until: u32,
    tick: u32,
}

fn environment(image: &str, poolsize: u32) -> Value {
    json!({"runtime": {"image": image}, "poolsize": poolsize, "resources": {"limits": {"memory": "1Gi"}}})
}

fn self_sizing(image: &str, min: u32) -> Value {
    let mut spec = environment(image, 0);
    (spec["poolsize"], spec["pool"]) = (Value::Null, json!({"min": min, "max": 4}));
    spec
}

/// `kind` is an executor, and then any of: `flight`, a variable's value, and a memory limit. The code names the last
/// two, which its pod must have.
fn function(code: &str, kind: &str) -> Value {
    let mut words = kind.split(' ');
    let mut spec = json!({
        "environment": {"name": "env"}, "code": code, "concurrency": CONCURRENCY, "idletimeout": 3,
        "InvokeStrategy": {"ExecutionStrategy": {"ExecutorType": words.next()}},
    });
    for word in words {
        let strategy = &mut spec["InvokeStrategy"]["ExecutionStrategy"];
        match word {
            "flight" => (strategy["TargetInFlight"], strategy["MaxScale"]) = (1.into(), 3.into()),
            _ if word.ends_with("Gi") => spec["resources"] = json!({"limits": {"memory": word}}),
            _ => spec["env"] = json!([{"name": "V", "value": word}]),
        }
        if word != "flight" && code != "bad" {
            spec["code"] = format!("{} {word}", spec["code"].as_str().unwrap()).into();
        }
    }
    spec
}

const KINDS: [&str; 12] = [
    "poolmgr",
    "poolmgr",
    "poolmgr",
    "newdeploy",
    "newdeploy flight",
    "hybrid",
    "hybrid flight",
    "hybrid x 2Gi",
    "poolmgr y",
    "poolmgr 2Gi",
    "poolmgr z 3Gi",
    "poolmgr 4Gi",
];

impl Simulation {
    fn new(seed: u64) -> Self {
        let clock = Arc::new(Mutex::new(Timestamp::from_second(1_000_000).unwrap()));
        let (api, node, router, replicas) = Default::default();
        let mut simulation = Self {
            rng: Rng::with_seed(seed),
            clock,
            api,
            node,
            router,
            replicas,
            faults: 0.0,
            handover_until: 0,
            tick: 0,
        };
        simulation.elect();
        simulation
    }

    fn chance(&mut self, weight: f64) -> bool {
        self.rng.f64() < self.faults * weight
    }

    fn elect(&mut self) {
        self.replicas.push(Replica::start(&self.api, &self.clock));
        self.handover_until = self.tick + 60;
    }

    fn meddle(&mut self) {
        let name = FUNCTIONS[self.rng.usize(..2)];
        match self.rng.u32(..60) {
            0..4 => {
                let code = ["one", "two", "bad"][self.rng.usize(..3)];
                self.api.apply(
                    "Function",
                    name,
                    function(code, self.rng.choice(KINDS).unwrap()),
                );
            }
            4 => self.api.recreate("Function", name),
            5 => {
                let spec = if self.rng.bool() {
                    environment
                } else {
                    self_sizing
                };
                self.api.apply(
                    "Environment",
                    "env",
                    spec(["a", "b", "bad"][self.rng.usize(..3)], self.rng.u32(..4)),
                );
            }
            6 if self.rng.bool() => self.api.recreate("Environment", "env"),
            7 => self.node.kill_one(&mut self.api, &mut self.rng),
            8 if self.chance(10.0) && self.replicas.len() == 1 => self.elect(),
            9..12 if self.replicas.len() > 1 => drop(self.replicas.remove(0)),
            12..36 => self.router.call(name),
            _ => {}
        }
    }

    fn advance(&mut self) {
        self.tick += 1;
        *self.clock.lock() += TICK;
        self.node.run(&mut self.api, &mut self.rng);
        let mut index = 0;
        while index < self.replicas.len() {
            if self.run_replica(index) {
                index += 1;
            } else {
                self.replicas.remove(index);
            }
        }
        if self.replicas.is_empty() {
            self.elect();
        }
        if self.replicas.len() > 1 {
            self.handover_until = self.tick + 60;
        }
        self.run_fetchers();
        self.run_router();
        self.check_concurrency();
    }

    fn check_concurrency(&self) {
        let mut pods = BTreeMap::<_, usize>::new();
        for fetcher in self.node.fetchers.values().filter(|fetcher| fetcher.pooled) {
            if let PodState::Loading(claim) | PodState::Loaded(claim) = &fetcher.state {
                *pods.entry((&claim.function, &claim.revision)).or_default() += 1;
            }
        }
        assert!(
            self.tick < self.handover_until || pods.values().all(|count| *count <= CONCURRENCY),
            "over concurrency: {pods:?}"
        );
    }

    /// Hours pass in the middle, for what a pool and a hybrid function remember of their calls.
    fn settle(&mut self) {
        self.quieten();
        *self.clock.lock() += Duration::from_secs(3 * 3600);
        self.quieten();
    }

    /// Runs with no faults until 20 s pass with no write by anyone.
    fn quieten(&mut self) {
        self.faults = 0.0;
        self.replicas.drain(..self.replicas.len() - 1);
        let (began, mut last_write) = (self.tick, (self.api.version, self.tick));
        while self.tick < last_write.1 + 80 {
            self.advance();
            if self.api.version != last_write.0 || self.router.is_busy() {
                last_write = (self.api.version, self.tick);
            }
            assert!(
                self.tick < began + 2500,
                "it does not settle: {:#?}",
                self.summary()
            );
        }
    }

    /// What a user could tell two clusters apart by, leaving out names, hashes, times and the record of failures.
    fn summary(&self) -> Vec<String> {
        let describe = |object: &Value| {
            let conditions = object["status"]["conditions"]
                .as_array()
                .into_iter()
                .flatten();
            let conditions: BTreeSet<_> = conditions
                .map(|it| format!("{}={}", it["type"], it["reason"]))
                .collect();
            let (labels, status) = (&object["metadata"]["labels"], &object["status"]);
            let facts = [
                &object["kind"],
                &labels["executorType"],
                &labels["managed"],
                &object["spec"]["replicas"],
                &status["phase"],
                &status["endpoints"],
            ];
            format!("{} {conditions:?}", json!(facts))
        };
        // A function has a last good release only once it has loaded.
        let is_history =
            |object: &Value| object["metadata"]["labels"]["fissile.io/last-good"].is_string();
        let mut all: Vec<_> = self
            .api
            .objects
            .values()
            .filter(|it| !is_history(it))
            .map(describe)
            .collect();
        all.sort();
        all
    }

    fn install(&mut self, executors: [&str; 2]) {
        let fixed = executors[0] == "poolmgr";
        self.api.apply(
            "Environment",
            "env",
            if fixed {
                environment("final", 1)
            } else {
                self_sizing("final", 1)
            },
        );
        FUNCTIONS
            .iter()
            .zip(executors)
            .for_each(|(name, executor)| {
                self.api
                    .apply("Function", name, function("final", executor))
            });
        self.settle();
    }

    /// The code that answers one call to each function.
    fn answers(&mut self) -> Vec<String> {
        self.router.answers.clear();
        FUNCTIONS.iter().for_each(|name| self.router.call(name));
        self.settle();
        self.router
            .answers
            .iter()
            .map(|code| code.split(' ').next().unwrap().to_owned())
            .collect()
    }
}

fn run(seed: u64) {
    let executors = [0, 5].map(|offset| KINDS[(seed as usize + offset) % KINDS.len()]);
    let (mut fresh, mut worn) = (Simulation::new(seed), Simulation::new(seed));
    fresh.install(executors);
    worn.install([executors[1], "hybrid flight"]);
    worn.faults = [0.0, 0.01, 0.05][seed as usize / 3 % 3];
    for _ in 0..300 {
        worn.meddle();
        worn.advance();
    }
    worn.install(executors);
    assert_eq!(
        worn.summary(),
        fresh.summary(),
        "any history and then B must equal a fresh B"
    );
    assert_eq!(worn.answers(), ["final"; 2]);

    // A new leader of a settled cluster finds nothing to write.
    let settled = worn.api.version;
    worn.replicas.clear();
    worn.elect();
    worn.settle();
    assert_eq!(
        worn.api.version, settled,
        "a settled cluster was written to"
    );
}

#[test]
fn any_history_of_edits_and_faults_converges_to_a_fresh_install() {
    let seeds = std::env::var("SIMULATION_SEEDS").map_or(27, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        assert!(
            std::panic::catch_unwind(|| run(seed)).is_ok(),
            "seed {seed}"
        );
    }
}

#[test]
fn a_hybrid_function_moves_to_its_deployment_once_loses_no_call_and_ends_at_zero_through_faults() {
    for seed in 0..9 {
        let mut simulation = Simulation::new(seed);
        simulation.install([
            ["hybrid", "hybrid flight", "hybrid x 2Gi"][seed as usize % 3],
            "poolmgr",
        ]);
        let (at_rest, mut deployments) = (simulation.summary(), BTreeSet::new());
        simulation.faults = [0.0, 0.01, 0.02][seed as usize / 3];
        // Twenty seconds of calls, ten without, three times.
        let calls = (0..360).filter(|tick| {
            let calls = tick % 120 < 80 && tick % 3 == 0 && simulation.router.waiting() < 5;
            calls.then(|| simulation.router.call("f"));
            simulation.advance();
            deployments.extend(
                simulation
                    .api
                    .list("Deployment")
                    .map(|it| it["metadata"]["uid"].to_string()),
            );
            calls
        });
        let calls = calls.count();
        assert_eq!(
            simulation.api.get("Function", "f").unwrap()["status"]["executor"],
            "newdeploy",
            "seed {seed}"
        );
        simulation.settle();
        assert_eq!(
            (deployments.len(), simulation.router.answers.len()),
            (1, calls),
            "seed {seed}"
        );
        assert_eq!(simulation.summary(), at_rest, "seed {seed}");
    }
}

#[test]
fn the_last_good_code_answers_from_new_pods_under_every_executor_and_leader() {
    for (seed, kind) in KINDS.into_iter().enumerate() {
        let mut simulation = Simulation::new(seed as u64);
        simulation.install([kind; 2]);
        // One has loaded before, and the other has never been called.
        simulation.router.call(FUNCTIONS[0]);
        simulation.settle();
        for name in FUNCTIONS {
            simulation
                .api
                .apply("Function", name, function("bad", kind));
        }
        for leader in 0..2 {
            simulation.settle();
            assert_eq!(
                simulation.answers(),
                ["final"; 2],
                "{kind}, leader {leader}"
            );
            for name in FUNCTIONS {
                assert_eq!(
                    simulation.api.get("Function", name).unwrap()["status"]["phase"],
                    "Failed",
                    "{kind}"
                );
            }
            simulation.replicas.clear();
            simulation.elect();
        }
        for name in FUNCTIONS {
            simulation
                .api
                .apply("Function", name, function("mended", kind));
        }
        simulation.settle();
        assert_eq!(simulation.answers(), ["mended"; 2], "{kind}");
    }
}

/// Each run crashes the operator after one more of its writes than the last, until one ends with no crash.
#[test]
fn good_then_bad_then_good_recovers_whichever_write_a_crash_follows() {
    for fatal_write in 1.. {
        let mut simulation = Simulation::new(fatal_write.into());
        simulation.replicas[0].writes_left = Some(fatal_write);
        simulation.install(["poolmgr", "newdeploy"]);
        let healthy = simulation.summary();
        for code in ["bad", "final"] {
            FUNCTIONS
                .iter()
                .for_each(|name| simulation.router.call(name));
            (0..8).for_each(|_| simulation.advance());
            FUNCTIONS
                .iter()
                .zip(["poolmgr", "newdeploy"])
                .for_each(|(name, executor)| {
                    simulation
                        .api
                        .apply("Function", name, function(code, executor))
                });
            (0..20).for_each(|_| simulation.advance());
        }
        simulation.settle();
        assert_eq!(
            (simulation.summary(), simulation.answers()),
            (healthy, vec!["final".to_owned(); 2]),
            "write {fatal_write}"
        );
        if simulation.replicas[0].writes_left.is_some() {
            return assert!(fatal_write > 30);
        }
    }
}
