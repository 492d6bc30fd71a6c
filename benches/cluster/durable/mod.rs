//! Asynchronous calls and workflows.

mod calls;
mod fixtures;
mod steps;

pub use self::fixtures::deploy_trivial;
use self::fixtures::*;
use crate::{
    harness::{replicas::*, *},
    measure::{Series, wait_for_quiet},
    report::Report,
    subject::Subject,
};

const STEP_MS: f64 = 5.0;
const CALLS_PER_SECOND: f64 = 2000.0;
const START_MS: f64 = 5.0;
const RESIDENT_MB: f64 = 100.0;
const BACKLOG: f64 = 1_000_000.0;
const WAITING_RUNS: f64 = 100_000.0;
const SECRET: &str = "bench-postgres";

fn measure(ns: &Namespace, database: &str) -> [Series; 4] {
    let steps = steps::on_fissile(ns, database);
    wait_for_quiet();
    let [from_answer, from_request] = calls::start_delay(ns, database);
    [
        steps,
        from_answer,
        from_request,
        calls::throughput(ns, database),
    ]
}

/// The targets are for the default database.
pub fn speed(subjects: &[Subject]) -> Report {
    let ns = subjects[0].ns.second("durable");
    deploy_trivial(&ns);
    steps::deploy(&ns);
    let mut report = Report::default();
    let [step, start, from_request, rate] = measure(&ns, "SQLite");
    report.at_most("a step with its call, ms", step.median(), STEP_MS);
    report.at_most("from 202 to the call's start, ms", start.median(), START_MS);
    report.at_least(
        "calls accepted and delivered a second",
        rate.median(),
        CALLS_PER_SECOND,
    );
    report.series = vec![step, start, from_request, rate];

    let postgres = Postgres::start();
    report.series.extend(steps::on_peers(&ns, &postgres));
    postgres.publish(SECRET);
    let _settings = Settings::apply(&ns, json!({"durable": {"postgresSecret": SECRET}}));
    wait_until_settled("durable");
    report.series.extend(measure(&ns, "PostgreSQL"));
    kubectl(SYSTEM, &["delete", "secret", SECRET]);
    report
}

/// One namespace's backlog is worked off slowly, and another's runs wait, while a third makes calls.
pub fn backlog(subjects: &[Subject]) -> Report {
    let [quiet, busy, waiting] = ["quiet", "busy", "waiting"].map(|it| subjects[0].ns.second(it));
    deploy_trivial(&quiet);
    let slow = json!({
        "environment": {"name": "node"}, "invocation": {}, "concurrency": 1, "requestsPerPod": 1000,
        "code": "module.exports = () => new Promise((end) => setTimeout(end, 5000, 'done'))",
    });
    busy.deploy(&[node(1), function("slow", slow)]);
    deploy_workflow(
        &waiting,
        "gate",
        json!({"s0": {"type": "Signal", "signal": "go", "end": true}}),
    );
    let _settings = Settings::apply(
        &quiet,
        json!({"durable": {"namespacePending": 2 * BACKLOG as u32}}),
    );
    wait_until_settled("durable");
    let role = role_pods("durable").remove(0);

    let mut report = Report::default();
    wait_for_quiet();
    report.series.extend(calls::start_delay(&quiet, "before"));
    for (ns, path, count, what) in [
        (&waiting, "/gate", WAITING_RUNS, "waiting runs"),
        (&busy, "/slow", BACKLOG, "queued calls"),
    ] {
        let fill = || {
            assert!(!flood(ns, path, 10).1, "some were refused");
            metric(&role, "fissile_durable_pending", &ns.name)
        };
        let pending = within(seconds(1200), "the backlog is there", fill, |it| {
            *it >= Some(count)
        });
        report.note(what, pending.unwrap());
    }
    wait_for_quiet();
    let delays = calls::start_delay(&quiet, "with the backlog");
    report.at_most(
        "from another namespace's 202 to its call's start, ms",
        delays[0].median(),
        START_MS,
    );
    report.series.extend(delays);
    report.below(
        "the role's peak of resident memory, MB",
        peak_memory(&role) as f64 / 1e6,
        RESIDENT_MB,
    );

    // Deleting it row by row would keep the machine busy through the next scenario.
    lose_durable_volume();
    report
}
