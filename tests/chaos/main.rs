//! Mixed load on the local cluster while its parts are killed, paused, cut off and edited, and one
//! tenant's worst beside a quiet one. `make chaos` runs it.
//!
//! - `NAME...`: only these parts: `faults`, a database of [`durable`], or a scenario of
//!   [`neighbours`].
//! - `--seconds N`: how long faults go on, by default 75. Every kind of fault happens once, however
//!   long that takes.
//! - `--pace N`: how fast long polls come, by default 3. An unoptimized build needs 1.
//! - `--seed N`: repeats a run's order of faults.
//! - `--soak`: faults alone, for 20 minutes by default, and memory and descriptors must stay flat.
//!   A new process would hide a leak, so after the first round it uses only the faults that the
//!   roles survive.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[allow(
    dead_code,
    unused_imports,
    reason = "the end-to-end tests use the rest"
)]
#[path = "../harness/mod.rs"]
mod harness;

mod durable;
mod faults;
mod footprint;
mod moves;
mod neighbours;
mod node;
mod report;
mod workload;

use std::{
    num::NonZeroU8,
    panic::{AssertUnwindSafe, catch_unwind},
    process::ExitCode,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Instant,
};

use faults::{Fault, Incident, Injector};
use footprint::Footprints;
use harness::*;
use neighbours::SCENARIOS;
use report::{Finding, History};
use workload::{Collector, Kind, Outcome, POOL_RANGE, WORKLOADS, now};

const FAULTS: &str = "faults";
const DATABASES: [&str; 2] = [durable::SQLITE, durable::POSTGRES];

struct Options {
    /// Empty for all.
    parts: Vec<String>,
    pace: NonZeroU8,
    seconds: u64,
    seed: u64,
    soak: bool,
}

impl Options {
    fn parse() -> Option<Self> {
        let mut seconds = None;
        let mut seed = fastrand::u32(..).into();
        let mut soak = false;
        let mut parts = Vec::new();
        let mut pace = NonZeroU8::new(3)?;
        let mut arguments = std::env::args().skip(1);
        while let Some(flag) = arguments.next() {
            match flag.as_str() {
                "--seconds" => seconds = Some(arguments.next()?.parse().ok()?),
                "--seed" => seed = arguments.next()?.parse().ok()?,
                "--pace" => pace = arguments.next()?.parse().ok()?,
                "--soak" => soak = true,
                name if name == FAULTS
                    || DATABASES.contains(&name)
                    || SCENARIOS.iter().any(|it| it.name == name) =>
                {
                    parts.push(flag)
                }
                _ => return None,
            }
        }
        if soak {
            parts.push(FAULTS.into());
        }
        Some(Self {
            parts,
            pace,
            seconds: seconds.unwrap_or(if soak { 1200 } else { 75 }),
            seed,
            soak,
        })
    }

    fn includes(&self, name: &str) -> bool {
        self.parts.is_empty() || self.parts.iter().any(|part| part == name)
    }
}

fn main() -> ExitCode {
    let Some(options) = Options::parse() else {
        let scenarios = [&DATABASES[..], &SCENARIOS.map(|scenario| scenario.name)]
            .concat()
            .join(" | ");
        eprintln!(
            "usage: chaos [--seconds N] [--seed N] [--pace N] [--soak] [{FAULTS} | {scenarios}]..."
        );
        return ExitCode::from(2);
    };
    let node = node::Node::find();
    // These come first, since the cluster is busy for a while after the faults.
    let scenarios: Vec<_> = SCENARIOS
        .iter()
        .filter(|scenario| options.includes(scenario.name))
        .collect();
    let was_fair = scenarios.is_empty() || neighbours::run(&scenarios, options.pace.get().into());
    if options.includes(FAULTS) {
        run_faults(&options, node);
    }
    let mut has_passed = was_fair;
    for database in DATABASES.into_iter().filter(|it| options.includes(it)) {
        has_passed &= durable::run_on(database, options.seed);
    }
    if has_passed {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

fn run_faults(options: &Options, node: node::Node) {
    println!("seed {}", options.seed);
    let ns = Namespace::exclusive("chaos");
    let collector = Collector::start();
    let replicas = replicas::Replicas::settled();
    let functions = WORKLOADS
        .iter()
        .map(|workload| workload.manifest(&collector, 0));
    ns.deploy(
        &[workload::pool()]
            .into_iter()
            .chain(functions)
            .collect::<Vec<_>>(),
    );

    moves::install(&ns, &collector);
    let random = fastrand::Rng::with_seed(options.seed);
    let versions = Default::default();
    let mut injector = Injector {
        ns: &ns,
        node,
        collector: &collector,
        random,
        replicas,
        versions,
        environment_edits: 0,
    };
    let start = now();
    let done = AtomicBool::new(false);
    let mut incidents = Vec::new();
    let mut footprints = Footprints::default();
    let (attempts, moves, completed) = thread::scope(|scope| {
        let mover =
            scope.spawn(|| moves::drive(&ns, fastrand::Rng::with_seed(options.seed), &done));
        let mut callers = Vec::new();
        for workload in &WORKLOADS {
            for caller in 0..workload.callers {
                let ns = &ns;
                let done = &done;
                let random = injector.random.fork();
                callers.push(scope.spawn(move || workload.drive(ns, caller, random, done)));
            }
        }
        // If the cluster does not recover, the callers must still stop, and what they saw helps to
        // say why.
        let disturb = || {
            disturb(
                options,
                start,
                &mut injector,
                &mut incidents,
                &mut footprints,
            )
        };
        let completed = catch_unwind(AssertUnwindSafe(disturb)).is_ok();
        done.store(true, Ordering::Relaxed);
        (
            callers
                .into_iter()
                .flat_map(|caller| caller.join().unwrap())
                .collect(),
            mover.join().unwrap(),
            completed,
        )
    });

    println!(
        "\n{} faults in {:.0} s, seed {}",
        incidents.len(),
        now() - start,
        options.seed
    );
    let aftermath = [stale_functions(&injector), leaked_pods(&ns)];
    let history = History {
        start,
        attempts,
        executions: collector.executions(),
        incidents,
    };
    history.print_totals();
    let mut findings = Vec::from(aftermath);
    if options.soak && completed {
        findings.push(footprints.judge());
    }
    findings.extend(history.findings());
    findings.extend(moves::findings(&moves, &history.attempts));
    for finding in &findings {
        finding.print();
    }
    // A panic also prints the namespace's state and the roles' logs.
    assert!(
        completed && findings.iter().all(Finding::passes),
        "the run with seed {} failed",
        options.seed
    );
}

fn disturb(
    options: &Options,
    start: f64,
    injector: &mut Injector,
    incidents: &mut Vec<Incident>,
    footprints: &mut Footprints,
) {
    // The first round is always finished, and so is the first that a soak measures.
    for round in 0.. {
        let measuring = options.soak && round > 0;
        let mut deck = Fault::SURVIVABLE.to_vec();
        deck.extend(if measuring { &[][..] } else { &Fault::FATAL });
        injector.random.shuffle(&mut deck);
        for fault in deck {
            if round > u32::from(options.soak) && now() - start >= options.seconds as f64 {
                return;
            }
            let incident = injector.inflict(fault);
            let at = incident.during.start - start;
            let took = incident.recovered - incident.during.start;
            println!(
                "{at:>7.1} s  {fault:?} {}, whole again after {took:.1} s",
                incident.victim
            );
            incidents.push(incident);
            if measuring {
                footprints.sample(&injector.replicas);
            }
        }
    }
}

/// Once it is Ready, each function must answer with the last edits.
fn stale_functions(injector: &Injector) -> Finding {
    let edit = Some(injector.environment_edits)
        .filter(|edits| *edits > 0)
        .map(|edits| edits.to_string());
    injector.ns.wait_ready("environment/python");
    let stale = WORKLOADS
        .iter()
        .zip(injector.versions)
        .filter_map(|(workload, version)| {
            injector
                .ns
                .wait_ready(&format!("function/{}", workload.name));
            match workload
                .call(injector.ns, &client(), format!("{}-last", workload.name), 0)
                .outcome
            {
                Outcome::Answered(it)
                    if it["version"] == version && it["edit"] == edit.as_deref().unwrap_or("") =>
                {
                    None
                }
                outcome => Some(format!(
                    "{} should have version {version} and edit {edit:?}: {outcome:?}",
                    workload.name
                )),
            }
        });
    Finding::forbidden("functions that did not converge", stale)
}

/// With no calls, only the pool and each Deployment's one pod may stay.
fn leaked_pods(ns: &Namespace) -> Finding {
    let surplus = || {
        let mut pods = ns.list("pods", "");
        let deployed = WORKLOADS
            .iter()
            .filter(|workload| workload.kind == Kind::Deployed);
        for owner in deployed
            .map(|workload| workload.name)
            .chain([""; POOL_RANGE.1])
        {
            let due = |pod: &Value| {
                !pod.is_terminating() && pod.text("/metadata/labels/functionName") == owner
            };
            if let Some(index) = pods.iter().position(due) {
                pods.remove(index);
            }
        }
        pods.iter()
            .map(|pod| format!("{} {}", pod.name(), pod["metadata"]["labels"]))
            .collect::<Vec<_>>()
    };
    let began = Instant::now();
    let done = |pods: &Vec<String>| pods.is_empty() || began.elapsed() > seconds(75);
    Finding::forbidden(
        "pods leaked",
        within(seconds(120), "idle pods are gone", surplus, done),
    )
}
