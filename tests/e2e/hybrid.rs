//! Functions that move between the pool and a Deployment by themselves.

use crate::harness::*;

fn wait_for(ns: &Namespace, executor: &str, words: &str) {
    ns.wait("function/probe", &format!("is on {executor}"), |it| {
        it["status"]["executor"] == executor
            && it.text("/status/decisions/executor").contains(words)
    });
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn it_starts_on_the_pool_moves_under_sustained_load_outlasts_a_pause_and_returns_to_zero() {
    let ns = Namespace::new("hybrid");
    let probe = |code: &str| {
        hybrid(
            "probe",
            json!({}),
            json!({"concurrency": 2, "idletimeout": 2, "code": code}),
        )
    };
    ns.deploy(&[python(2), probe(PROBE)]);
    let pool = ns.pods("managed=true");
    let parts = || ns.list("deployments,hpa,services,configmaps", "functionName");
    assert!(pool.contains(&ns.call("/probe").pod()));
    throughout(seconds(3), "one call starts nothing", parts, Vec::is_empty);
    wait_for(&ns, "poolmgr", "until calls keep coming");

    let replies = ns.without_a_failed_call("/probe/sleep?seconds=0.02", || {
        wait_for(&ns, "newdeploy", "calls have kept coming");
        until(
            "the pool's pods have retired",
            || ns.pods("functionName,executorType=poolmgr"),
            |pods| pods.is_empty(),
        );
    });
    assert!(replies.iter().all(|reply| reply.json()["sharing"] == 1));
    // With no MaxScale it grows to `concurrency` pods, and each still has one call at a time.
    let burst = in_parallel(6, |_| ns.call("/probe/sleep?seconds=1.5"));
    assert!(
        burst
            .iter()
            .all(|reply| reply.json()["sharing"] == 1 && reply.pod().starts_with("newdeploy"))
    );
    assert_eq!(ns.part_of("probe", "deployment")["spec"]["replicas"], 2);

    let deployment = ns.part_of("probe", "deployment")["metadata"]["uid"].clone();
    throughout(
        seconds(6),
        "a pause changes nothing",
        || ns.get("function/probe"),
        |it| it["status"]["executor"] == "newdeploy",
    );
    let replies = ns.without_a_failed_call("/probe", || {
        ns.install(&[probe(&probe_with("VERSION = 'second'"))])
    });
    assert_eq!(replies.last().unwrap().json()["version"], "second");
    assert_eq!(
        ns.part_of("probe", "deployment")["metadata"]["uid"],
        deployment
    );

    wait_for(&ns, "poolmgr", "until calls keep coming");
    until(
        "nothing is left",
        || (parts().len(), ns.pods_of("probe").len()),
        |left| *left == (0, 0),
    );
    assert!(ns.call("/probe").pod().starts_with("poolmgr"));
}

#[test]
fn while_its_deployment_cannot_start_the_pool_goes_on_and_status_says_why() {
    let ns = Namespace::new("hybrid-stuck");
    let code = probe_with("assert POD.startswith('poolmgr'), 'not here'");
    ns.deploy(&[python(2), hybrid("probe", json!({}), json!({"code": code}))]);
    ns.without_a_failed_call("/probe", || {
        let stuck = ns.wait("function/probe", "says why", |it| {
            it.condition("Scalable")["reason"] == "LoadFailed"
        });
        assert!(
            stuck.is_ready()
                && stuck
                    .text("/status/decisions/executor")
                    .contains("while the Deployment starts")
        );
        assert_eq!(
            pods_behind(&in_parallel(4, |_| ns.call("/probe/sleep?seconds=1")))
                .iter()
                .filter(|pod| !pod.starts_with("poolmgr"))
                .count(),
            0
        );
    });
}
