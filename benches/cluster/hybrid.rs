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
    fissile.fill(POOL, json!({}));
    let mut report = first_calls(fissile);
    report.append(sustained_load(fissile));
    report
}

fn first_calls(fissile: &Subject) -> Report {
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
    let mut report = Report::default();
    report.at_most(
        "first call / poolmgr's",
        first[0].median() / first[1].median(),
        1.2,
    );
    report.series = first.into();
    report
}

/// A hybrid's pod takes only `requestsPerPod` calls at once, and newdeploy's any number. The two
/// ratios with as many calls in each pod show how much of the difference is that limit's.
fn sustained_load(fissile: &Subject) -> Report {
    let roomy = merged(executor("hybrid"), json!({"requestsPerPod": CONNECTIONS}));
    move_to_deployment(fissile, "hybrid", &executor("hybrid"));
    move_to_deployment(fissile, "roomy", &roomy);
    move_to_deployment(fissile, "newdeploy", &executor("newdeploy"));
    let loads = [
        ("hybrid", CONNECTIONS),
        ("roomy", CONNECTIONS),
        ("newdeploy", CONNECTIONS),
        ("hybrid", 1),
        ("newdeploy", 1),
    ];
    let mut rates = loads.map(|(function, connections)| {
        Series::new(format!("calls a second: {function}, {connections} at once"))
    });
    for round in 0..ROUNDS {
        for turn in in_turn(round, loads.len()) {
            let (function, connections) = loads[turn];
            wait_for_quiet();
            let rate = wrk(fissile.router, function, connections, 2).per_second;
            rates[turn].samples.push(rate);
        }
    }
    let [hybrid, roomy, newdeploy, hybrid_alone, newdeploy_alone] =
        rates.each_ref().map(Series::median);
    let mut report = Report::default();
    report.at_least("throughput / newdeploy's", hybrid / newdeploy, 0.95);
    report.note("the same with a slot for each caller", roomy / newdeploy);
    report.note("the same with one caller", hybrid_alone / newdeploy_alone);
    report.series = rates.into();
    report
}

fn move_to_deployment(fissile: &Subject, function: &str, spec: &Value) {
    fissile.add(&[function.into()], spec);
    wait_for_quiet();
    fissile.call(function);
    let executors = || {
        wrk(fissile.router, function, CONNECTIONS, 3);
        let pods = fissile.ns.list("pods", &format!("functionName={function}"));
        pods.iter()
            .map(|pod| pod.text("/metadata/labels/executorType").to_owned())
            .collect::<Vec<_>>()
    };
    until("one pod of a Deployment serves it", executors, |found| {
        *found == ["newdeploy"]
    });
}
