//! Fissile's writes, as the API server counts them: its fairness metrics have a series for each
//! FlowSchema.

use std::thread::sleep;

use crate::{
    harness::*,
    load::wrk,
    report::Report,
    subject::{Subject, names},
};

const COLD_STARTS: usize = 10;
const POOL: usize = 3;

fn schema(name: &str, precedence: u32, resources: &[&str]) -> Value {
    let subject =
        json!({"kind": "ServiceAccount", "serviceAccount": {"namespace": SYSTEM, "name": "*"}});
    let rule = json!({
        "verbs": ["create", "update", "patch", "delete", "deletecollection"],
        "apiGroups": ["*"], "resources": resources, "namespaces": ["*"], "clusterScope": true,
    });
    json!({
        "apiVersion": "flowcontrol.apiserver.k8s.io/v1",
        "kind": "FlowSchema",
        "metadata": {"name": name},
        "spec": {
            "matchingPrecedence": precedence,
            "priorityLevelConfiguration": {"name": "workload-low"},
            "rules": [{"subjects": [subject], "resourceRules": [rule]}],
        },
    })
}

/// What `work` and the three seconds after it cause.
fn writes_during(work: impl FnOnce()) -> f64 {
    let count = || -> f64 {
        let metrics = kubectl(SYSTEM, &["get", "--raw", "/metrics"]);
        let series = "apiserver_flowcontrol_dispatched_requests_total{flow_schema=\"bench-writes\"";
        metrics
            .lines()
            .filter_map(|line| {
                line.strip_prefix(series)?
                    .rsplit(' ')
                    .next()?
                    .parse::<f64>()
                    .ok()
            })
            .sum()
    };
    let before = count();
    work();
    sleep(seconds(3));
    count() - before
}

pub fn run(subjects: &[Subject]) -> Report {
    let fissile = &subjects[0];
    let names = names("f", COLD_STARTS);
    let mut report = Report::default();
    // A TokenReview is a question, and stores nothing.
    fissile.ns.apply(&[
        schema("bench-aside", 500, &["leases", "tokenreviews"]),
        schema("bench-writes", 501, &["*"]),
    ]);
    fissile.fill(POOL, json!({}));
    assert!(
        writes_during(|| fissile.add(&names, &json!({}))) > 0.0,
        "the API server does not count Fissile's writes"
    );
    let cold = writes_during(|| {
        for name in &names {
            fissile.call(name);
            sleep(seconds(1));
            fissile.wait_until_full(POOL);
        }
    });
    report.at_most(
        "writes per cold start, with the pool's refill",
        cold / COLD_STARTS as f64,
        4.0,
    );
    report.at_most(
        "writes in 10 s of warm calls",
        writes_during(|| _ = wrk(fissile.router, &names[0], 1, 10)),
        0.0,
    );
    report.at_most(
        "writes in 30 s at rest",
        writes_during(|| sleep(seconds(30))),
        0.0,
    );
    fissile
        .ns
        .kubectl(&["delete", "flowschema", "bench-aside", "bench-writes"]);
    report
}
