//! How many pods a function gets, and for how long.

use std::{thread, time::Instant};

use crate::harness::*;

#[test]
fn calls_that_time_out_on_an_exhausted_pool_release_every_slot_and_pod() {
    let ns = Namespace::new("exhausted");
    // With one slot each, a function whose slot leaked could never answer again.
    let spec = json!({"functionTimeout": 1, "concurrency": 1, "idletimeout": 3});
    let mut objects = vec![python(3)];
    objects.extend((0..15).map(|index| function(&format!("f{index}"), spec.clone())));
    ns.deploy(&objects);

    in_parallel(15, |index| {
        ns.call(&format!("/f{index}/sleep?seconds=1.2"))
            .assert_error(504, "function_timeout");
        until(
            "the slot is free again",
            || ns.call(&format!("/f{index}")),
            |reply| reply.status == 200,
        );
    });
    until(
        "every claimed pod is reaped",
        || ns.pods("managed=false"),
        |pods| pods.is_empty(),
    );
    let phases = || {
        ns.list("fsr", "")
            .iter()
            .map(|record| record.phase().to_owned())
            .collect::<Vec<_>>()
    };
    until("every record is Cold", phases, |phases| {
        *phases == ["Cold"; 15]
    });
    until(
        "the pool is back at its size",
        || ns.pods(""),
        |pods| pods.len() == 3,
    );
}

#[test]
fn a_caller_that_hangs_up_during_a_cold_start_leaves_an_idle_pod() {
    let ns = Namespace::new("hang-up");
    let spec = json!({"code": probe_with("time.sleep(3)"), "concurrency": 1, "idletimeout": 4});
    ns.deploy(&[python(1), function("probe", spec)]);

    let caller = ns.begin("GET", "/probe", &[]);
    ns.wait("fsr/probe", "is Starting", |record| {
        record.phase() == "Starting"
    });
    drop(caller);

    let record = ns.wait("fsr/probe", "is Serving", |record| {
        record.phase() == "Serving"
    });
    assert_eq!(
        ns.call("/probe").pod(),
        record.text("/status/endpoints/0/pod")
    );
    until(
        "the pod is reaped",
        || ns.pods_of("probe"),
        |pods| pods.is_empty(),
    );
}

#[test]
fn idle_time_starts_only_when_the_handler_has_finished() {
    let ns = Namespace::new("idle");
    ns.deploy(&[python(1), function("probe", json!({"idletimeout": 2}))]);
    let pod = ns.call("/probe").pod();

    thread::scope(|scope| {
        let call = scope.spawn(|| ns.call("/probe/sleep?seconds=6"));
        throughout(
            seconds(6),
            "the working pod is kept",
            || ns.is_live(&pod),
            |live| *live,
        );
        assert_eq!(call.join().unwrap().pod(), pod);
    });
    let finished = Instant::now();
    within(
        seconds(10),
        "the idle pod is reaped",
        || ns.is_live(&pod),
        |live| !live,
    );
    assert!(
        finished.elapsed() > seconds(1),
        "reaped after {:?}",
        finished.elapsed()
    );
    ns.wait("fsr/probe", "is Cold", |record| {
        record.phase() == "Cold" && record.list("/status/endpoints").is_empty()
    });
    assert_ne!(ns.call("/probe").pod(), pod);
}

#[test]
fn a_deleted_pod_finishes_its_call_and_later_calls_go_to_another() {
    let ns = Namespace::new("deleted");
    ns.deploy(&[python(1), function("probe", json!({"requestsPerPod": 8}))]);

    let mut stream = ns.request("GET", "/probe/events?count=4").events();
    let busy = stream.next().unwrap().unwrap();
    ns.without_a_failed_call("/probe", || {
        ns.kubectl(&["delete", "pod", &busy, "--timeout=60s"]);
    });
    assert_eq!(stream.map(Result::unwrap).count(), 3);

    let idle = ns.call("/probe").pod();
    assert_ne!(idle, busy);
    ns.kubectl(&["delete", "pod", &idle, "--now", "--timeout=60s"]);
    assert_ne!(ns.call("/probe").pod(), idle);
}

#[test]
fn calls_beyond_concurrency_wait_their_turn_and_then_get_429() {
    let ns = Namespace::new("concurrency");
    ns.deploy(&[python(2), function("probe", json!({"concurrency": 5}))]);

    let replies = in_parallel(10, |_| ns.call("/probe/sleep?seconds=1"));
    assert!(
        replies.iter().all(|reply| reply.json()["sharing"] == 1),
        "{replies:?}"
    );
    assert!(
        (2..=5).contains(&pods_behind(&replies).len()),
        "{replies:?}"
    );

    let _every_slot: Vec<_> = (0..5)
        .map(|_| ns.request("GET", "/probe/events?count=50").events())
        .collect();
    ns.install(&[function(
        "probe",
        json!({"concurrency": 5, "functionTimeout": 2}),
    )]);
    let refused = ns.call("/probe");
    refused.assert_error(429, "capacity_exceeded");
    assert!(
        refused.header("retry-after").parse::<u32>().is_ok(),
        "{refused:?}"
    );
    assert!(
        (seconds(2)..seconds(6)).contains(&refused.elapsed),
        "{refused:?}"
    );
    let pods = until(
        "the claims are labelled",
        || ns.pods_of("probe"),
        |pods| pods.len() >= 5,
    );
    assert_eq!(pods.len(), 5);
}

#[test]
fn requests_per_pod_fills_each_pod_and_no_further() {
    let ns = Namespace::new("sharing");
    ns.deploy(&[python(2), function("probe", json!({"requestsPerPod": 3}))]);
    let replies = in_parallel(6, |_| ns.call("/probe/sleep?seconds=2"));
    assert_eq!(pods_behind(&replies).len(), 2, "{replies:?}");
    assert_eq!(
        replies
            .iter()
            .filter_map(|reply| reply.json()["sharing"].as_u64())
            .max(),
        Some(3)
    );
}

#[test]
fn once_only_gives_each_call_a_pod_and_then_deletes_it() {
    let ns = Namespace::new("once");
    ns.deploy(&[python(2), function("probe", json!({"onceOnly": true}))]);
    let mut replies = in_parallel(2, |_| ns.call("/probe"));
    replies.push(ns.call("/probe"));
    let used = pods_behind(&replies);
    assert_eq!(used.len(), 3, "{replies:?}");
    until(
        "the used pods are deleted",
        || ns.pods(""),
        |pods| pods.is_disjoint(&used),
    );
}

#[test]
fn retained_and_provisioned_pods_outlast_the_idle_time() {
    let ns = Namespace::new("kept");
    ns.deploy(&[
        python(2),
        function("retained", json!({"retainPods": 1, "idletimeout": 1})),
        function(
            "provisioned",
            json!({"provisionedConcurrency": {"target": 2}, "idletimeout": 1}),
        ),
    ]);
    ns.wait("function/provisioned", "has its pods", |function| {
        function["status"]["provisionedReady"] == 2
    });
    let provisioned = until(
        "they are labelled",
        || ns.pods_of("provisioned"),
        |pods| pods.len() == 2,
    );
    assert_eq!(
        ns.pods_of("retained"),
        [].into(),
        "retainPods starts no pod"
    );

    // The first call holds its pod, so the second needs another.
    let holding = ns.request("GET", "/retained/events?count=50").events();
    let second = ns.call("/retained").pod();
    let first = holding.map(Result::unwrap).next().unwrap();
    assert_ne!(first, second);
    let pair = [first, second].into();
    let spared = until(
        "one of the two is reaped",
        || &ns.pods("") & &pair,
        |pods| pods.len() == 1,
    );

    let kept = &spared | &provisioned;
    throughout(
        seconds(4),
        "the rest are kept",
        || ns.pods("managed=false"),
        |pods| *pods == kept,
    );
    assert!(spared.contains(&ns.call("/retained").pod()));
    assert!(provisioned.contains(&ns.call("/provisioned").pod()));
}
