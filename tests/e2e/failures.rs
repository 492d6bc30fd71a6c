//! Code that crashes, hangs or will not load.

use std::thread;

use crate::harness::*;

#[test]
fn a_runtime_that_exits_or_runs_out_of_memory_is_replaced_and_reported() {
    let ns = Namespace::new("crash");
    let limited = environment(
        "python",
        json!({"resources": {"limits": {"memory": "96Mi"}}}),
    );
    ns.deploy(&[limited, function("probe", json!({}))]);

    for (path, reason, exit_code, log) in [
        ("/probe/die", "RuntimeExited", 3, "last words"),
        ("/probe/allocate?mebibytes=256", "OOMKilled", 137, ""),
    ] {
        let pod = ns.call("/probe").pod();
        ns.call(path).assert_error(502, "function_error");
        assert_ne!(ns.call("/probe").pod(), pod);

        let entry = || {
            ns.get("fsr/probe")
                .list("/status/failures")
                .iter()
                .find(|entry| entry["pod"] == pod)
                .cloned()
        };
        let failure = within(
            seconds(20),
            "the failure is recorded",
            entry,
            Option::is_some,
        )
        .unwrap();
        assert_has(&failure, json!({"reason": reason, "exitCode": exit_code}));
        assert_mentions(failure.text("/logTail"), log);
        until("the pod is deleted", || ns.is_live(&pod), |live| !live);
    }
    // A fatal call that had been sent again would have killed another pod.
    assert_eq!(ns.get("fsr/probe").list("/status/failures").len(), 2);
}

#[test]
fn a_late_handler_gets_504_and_loses_its_pod_only_if_it_never_returns() {
    let ns = Namespace::new("timeout");
    ns.deploy(&[
        python(1),
        function("probe", json!({"functionTimeout": 2, "concurrency": 1})),
    ]);
    let pod = ns.call("/probe").pod();

    ns.call("/probe/sleep?seconds=2.5")
        .assert_error(504, "function_timeout");
    assert_eq!(ns.call("/probe").pod(), pod);

    let reply = ns.call("/probe/hang");
    let message = reply.assert_error(504, "function_timeout");
    assert_mentions(&message, "functionTimeout");
    assert_mentions(&message.replace(&ns.name, ""), "2");
    assert!(
        (seconds(2)..seconds(4)).contains(&reply.elapsed),
        "{reply:?}"
    );
    within(
        seconds(15),
        "the stuck pod is deleted",
        || ns.is_live(&pod),
        |live| !live,
    );
    assert_ne!(ns.call("/probe").pod(), pod);
}

#[test]
fn code_that_will_not_load_backs_off_and_tells_its_owner_but_not_its_callers() {
    let ns = Namespace::new("back-off");
    // Each attempt downloads the code, so the server counts them.
    let server = FileServer::new("raise ValueError('private detail')");
    ns.deploy(&[
        python(3),
        package("broken", server.archive()),
        function("probe", from_package("broken")),
    ]);
    assert_eq!(
        server.requests(),
        0,
        "a cold function is not loaded until it is called"
    );

    let mut replies = ns.under_load("/probe", || thread::sleep(seconds(5)));
    assert!(
        (2..=3).contains(&server.requests()),
        "expected attempts at 0, 1 and 3 s, saw {}",
        server.requests()
    );
    for reply in &replies {
        assert!(
            !reply
                .assert_error(500, "specialization_failed")
                .contains("private detail"),
            "{reply:?}"
        );
    }
    replies.sort_by_key(|reply| reply.elapsed);
    assert!(
        replies[replies.len() / 2].elapsed < seconds(1) / 4,
        "calls waited for the next attempt"
    );

    let failed = ns.wait_problem("function/probe", "LoadFailed");
    assert_eq!(failed.phase(), "Failed");
    assert_mentions(
        failed.condition("Ready").text("/message"),
        "ValueError: private detail",
    );

    ns.install(&[function("probe", json!({}))]);
    assert_eq!(ns.call("/probe").status, 200);
}

#[test]
fn loading_is_given_up_at_the_specialization_timeout() {
    let ns = Namespace::new("slow-load");
    let strategy = json!({"ExecutionStrategy": {"SpecializationTimeout": 2}});
    ns.deploy(&[
        python(1),
        function(
            "probe",
            json!({"code": probe_with("time.sleep(60)"), "InvokeStrategy": strategy}),
        ),
    ]);
    let pool = ns.pods("");

    let reply = ns.call("/probe");
    reply.assert_error(500, "specialization_failed");
    assert!(
        (seconds(2)..seconds(8)).contains(&reply.elapsed),
        "{reply:?}"
    );
    assert_eq!(
        ns.wait_problem("function/probe", "SpecializationTimeout")
            .phase(),
        "Failed"
    );
    until(
        "the stuck pod is deleted",
        || ns.pods(""),
        |pods| pods.is_disjoint(&pool),
    );
}
