//! Benchmarks of Fissile as installed in the local cluster. docs/performance.md describes them and
//! their arguments.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[allow(
    dead_code,
    unused_imports,
    reason = "the end-to-end tests use the rest"
)]
#[path = "../../tests/harness/mod.rs"]
mod harness;

mod api_server;
mod bare;
mod brokers;
mod cold_start;
mod crowd;
mod crowding;
mod durable;
mod examples;
mod fleet;
mod floor;
mod hybrid;
mod instructions;
mod layer;
mod load;
mod measure;
mod mirror;
mod overload;
mod process;
mod proxy;
mod python;
mod real;
mod redeploy;
mod report;
mod rollback;
mod scale;
mod scope;
mod starts;
mod subject;
mod together;
mod wake;
mod writes;

use std::{fs, process::ExitCode};

use clap::Parser;
use harness::{ROOT, json};
use report::Report;
use scope::Scope;
use subject::{Peer, Subject};

/// Fissile comes first, and then the peer if there is one.
type Scenario = fn(&[Subject], &Scope) -> Report;

const SCENARIOS: &[(&str, Scenario)] = &[
    ("cold_start", |subjects, _| cold_start::single(subjects)),
    ("burst", |subjects, _| cold_start::burst(subjects)),
    ("archive", |subjects, _| cold_start::archive(subjects)),
    ("real", real::run),
    ("redeploy", redeploy::run),
    ("rollback", rollback::run),
    ("crowd", crowd::run),
    ("proxy", |subjects, _| proxy::run(subjects)),
    ("python", |subjects, _| python::run(subjects)),
    ("overload", |subjects, _| overload::run(subjects)),
    ("writes", |subjects, _| writes::run(subjects)),
    ("wake", |subjects, _| wake::run(subjects)),
    ("hybrid", |subjects, _| hybrid::run(subjects)),
    ("durable", |subjects, _| durable::speed(subjects)),
    ("backlog", |subjects, _| durable::backlog(subjects)),
    ("brokers", |subjects, _| brokers::run(subjects)),
    ("fleet", fleet::run),
    ("scale", scale::run),
];

#[derive(Parser)]
struct Options {
    /// The scenarios to run. Default: all.
    #[arg(value_parser = SCENARIOS.iter().map(|(name, _)| *name).collect::<Vec<_>>())]
    scenarios: Vec<String>,
    /// Another installation of fission.io/v1 in this cluster: a namespace that it serves, which is
    /// emptied, and its router pod's address.
    #[arg(long, value_name = "NAMESPACE@IP:PORT")]
    peer: Option<Peer>,
    #[command(flatten)]
    scope: Scope,
    /// Time the runtime on this process's own loopback, print the result and exit.
    #[arg(long, hide = true)]
    time_floor: bool,
    /// Cargo passes it.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> ExitCode {
    let options = Options::parse();
    if options.time_floor {
        floor::print();
        return ExitCode::SUCCESS;
    }
    fleet::remove_nodes();
    let mut results = json!({"peer": options.peer.is_some()});
    let mut met = true;
    let folder = format!("{ROOT}/target/bench");
    fs::create_dir_all(&folder).unwrap();
    let is_chosen = |name: &str| {
        options.scenarios.is_empty() || options.scenarios.iter().any(|chosen| chosen == name)
    };
    for (name, run) in SCENARIOS.iter().filter(|(name, _)| is_chosen(name)) {
        println!("{name}");
        let subjects: Vec<_> = [Subject::fissile()]
            .into_iter()
            .chain(options.peer.iter().map(Subject::peer))
            .collect();
        let report = run(&subjects, &options.scope);
        println!("{report}");
        results[name] = report.to_json();
        met &= report.is_met();
        fs::write(format!("{folder}/results.json"), format!("{results:#}\n")).unwrap();
    }
    if options.peer.is_none() {
        println!("With no --peer, the targets that are ratios to one were not judged.");
    }
    if met {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
