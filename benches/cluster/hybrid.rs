//! `hybrid` beside the executors that it is made of: poolmgr for a first call, and newdeploy under
//! sustained load.

use crate::{
    harness::*,
    load::wrk,
    measure::{Series, in_turn, wait_for_quiet},
    report::Report,
    subject::{Subject, names},
};

const POOL: usize = 3;
const FIRST_CALLS: usize = 30;
/// One round differs from the next by more than the margin that the target allows.
const ROUNDS: usize = 31;
const CONNECTIONS: usize = 8;

fn executor(name: &str) -> Value {
    // One pod each: a hybrid would otherwise scale up to its concurrency.
    let strategy = json!({"ExecutorType": name, "MaxScale": 1});
    json!({"InvokeStrategy": {"ExecutionStrategy": strategy}, "concurrency": 2})
}

pub fn run(subjects: &[Subject]) -> Report {
    let fissile = &subjects[0];
    let mut report = Report::default();
    fissile.fill(POOL, json!({}));
    let kinds = ["hybrid", "poolmgr"];
    let mut first = kinds.map(|kind| Series::new(format!("first call, ms: {kind}")));
    for kind in kinds {
        fissile.add(&names(kind, FIRST_CALLS), &executor(kind));
    }
    for round in 0..FIRST_CALLS {
        for turn in in_turn(round, 2) {
            first[turn].push(fissile.cold_call(&format!("{}{round}", kinds[turn]), POOL));
        }
    }

    let kinds = ["hybrid", "newdeploy"];
    let mut rates = kinds.map(|kind| Series::new(format!("calls a second: {kind}")));
    for kind in kinds {
        fissile.add(&[kind.into()], &executor(kind));
        wait_for_quiet();
        fissile.call(kind);
        let executors = || {
            wrk(fissile.router, kind, CONNECTIONS, 3);
            let pods = fissile.ns.list("pods", &format!("functionName={kind}"));
            pods.iter()
                .map(|pod| pod.text("/metadata/labels/executorType").to_owned())
                .collect::<Vec<_>>()
        };
        until("one pod of a Deployment serves it", executors, |found| {
            *found == ["newdeploy"]
        });
    }
    for round in 0..ROUNDS {
        for turn in in_turn(round, 2) {
            wait_for_quiet();
            rates[turn]
                .samples
                .push(wrk(fissile.router, kinds[turn], CONNECTIONS, 2).per_second);
        }
    }
    report.at_most(
        "first call / poolmgr's",
        first[0].median() / first[1].median(),
        1.2,
    );
    report.at_least(
        "throughput / newdeploy's",
        rates[0].median() / rates[1].median(),
        0.95,
    );
    report.series = first.into_iter().chain(rates).collect();
    report
}
