//! Functions that take all they can, and an Environment that is replaced under them.

use std::{thread, time::Instant};

use super::Tenant;
use crate::harness::*;

fn replaced() -> Value {
    environment("replaced", json!({}))
}

/// No limit is set here: the defaults must hold.
pub fn manifests() -> Vec<Value> {
    vec![
        function("hog", json!({"code": include_str!("hog.py")})),
        replaced(),
        function(
            "steady",
            json!({"environment": {"name": "replaced"}, "requestsPerPod": 4}),
        ),
    ]
}

pub fn fill_memory(tenant: &Tenant) {
    let ns = &tenant.ns;
    let pod = ns.call("/hog").text();
    ns.call("/hog/memory").assert_error(502, "function_error");
    let is_recorded = |failure: &Value| failure["pod"] == pod && failure["reason"] == "OOMKilled";
    ns.wait("fsr/hog", "records the kill", |record| {
        record.list("/status/failures").iter().any(is_recorded)
    });
    assert_ne!(ns.call("/hog").text(), pod);
}

/// The kubelet measures a volume every one to two minutes, and evicts a pod that is over its limit.
pub fn fill_disk(tenant: &Tenant) {
    let ns = &tenant.ns;
    let pod = ns.call("/hog/disk").text();
    let began = Instant::now();
    let serving = || {
        thread::sleep(seconds(1));
        ns.call("/hog").text()
    };
    within(seconds(150), "another pod serves", serving, |now| {
        *now != pod
    });
    println!(
        "         the pod was replaced after {:.0?}",
        began.elapsed()
    );
}

pub fn replace_environment(tenant: &Tenant) {
    let ns = &tenant.ns;
    let replies = ns.without_a_failed_call("/steady", || {
        try_kubectl(
            &ns.name,
            &["replace", "--force", "--filename=-"],
            &replaced().to_string(),
        )
        .unwrap();
        ns.wait_ready("environment/replaced");
        ns.wait_ready("function/steady");
        thread::sleep(seconds(3));
    });
    println!(
        "         {} calls were answered by {} pods",
        replies.len(),
        pods_behind(&replies).len()
    );
}
