//! Benchmarks of Fissile as installed in the local cluster. `make bench` runs them; an argument selects by name.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[allow(dead_code, unused_imports, reason = "the end-to-end tests use the rest")]
#[path = "../../tests/harness/mod.rs"]
mod harness;

mod api_server;
mod cold_start;
mod measure;
mod wake;

use std::{env, fs, process::ExitCode};

use harness::{ROOT, Value};
use measure::Report;

type Scenario = fn() -> Report;

const SCENARIOS: &[(&str, Scenario)] = &[("cold_start", cold_start::run), ("wake", wake::run)];

fn main() -> ExitCode {
    if env::args().any(|argument| argument == cold_start::FLOOR_FLAG) {
        cold_start::print_floor();
        return ExitCode::SUCCESS;
    }
    // Cargo passes `--bench`.
    let filter = env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    let chosen: Vec<_> = SCENARIOS.iter().filter(|(name, _)| name.contains(&filter)).collect();
    if chosen.is_empty() {
        let names: Vec<_> = SCENARIOS.iter().map(|(name, _)| name).collect();
        eprintln!("no scenario matches {filter:?}; there are {names:?}");
        return ExitCode::FAILURE;
    }

    let (mut results, mut met) = (Value::Null, true);
    for (name, run) in chosen {
        let report = run();
        println!("\n{name}\n{report}");
        results[name] = report.to_json();
        met &= report.met;
    }
    let folder = format!("{ROOT}/target/bench");
    fs::create_dir_all(&folder).unwrap();
    fs::write(format!("{folder}/results.json"), format!("{results:#}\n")).unwrap();
    if met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
