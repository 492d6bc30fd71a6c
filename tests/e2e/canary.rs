//! Canaries.

use crate::{
    edge::{answering, weighted},
    harness::*,
    replicas::Replicas,
};

fn canary(name: &str, spec: Value) -> Value {
    let defaults =
        json!({"trigger": "split", "oldfunction": "old", "newfunction": "new", "duration": "1s"});
    object("CanaryConfig", name, merged(defaults, spec))
}

fn wait_for(ns: &Namespace, name: &str, outcome: &str) -> Value {
    let ended = |it: &Value| {
        it["status"]["status"] == outcome
            && it["status"]["observedGeneration"] == it["metadata"]["generation"]
    };
    ns.wait(
        &format!("canaryconfig/{name}"),
        &format!("has {outcome}"),
        ended,
    )
}

#[track_caller]
fn assert_all_go_to(ns: &Namespace, function: &str) {
    let all_do = || (0..20).all(|_| ns.call("/split").body == function.as_bytes());
    within(
        seconds(5),
        &format!("calls go to {function}"),
        all_do,
        |all| *all,
    );
    assert!(all_do());
}

#[test]
fn a_good_version_is_promoted_step_by_step_through_a_change_of_leader_and_only_on_calls() {
    let ns = Namespace::exclusive("promote");
    ns.install(&[
        python(2),
        answering("old"),
        weighted(&ns, json!({"old": 100, "new": 0})),
    ]);
    ns.apply(&[canary("c", json!({"weightincrement": 40}))]);
    ns.wait_problem("canaryconfig/c", "FunctionNotFound");
    ns.apply(&[answering("new")]);
    let once_idle = || {
        ns.wait("canaryconfig/c", "waits for calls", |it| {
            it.condition("Ready")["reason"] == "WaitingForSamples"
        })
    };
    let idle = once_idle();
    assert_eq!(
        idle["status"]["live"]["weights"],
        json!({"old": 60, "new": 40})
    );
    ns.apply(&[canary("rival", json!({}))]);
    ns.wait_problem("canaryconfig/rival", "CanaryConflict");
    ns.kubectl(&["delete", "canaryconfig/rival"]);
    kubectl(
        SYSTEM,
        &[
            "delete",
            "pod",
            Replicas::settled().leader.name(),
            "--wait=false",
        ],
    );
    Replicas::settled();
    // A new leader judges no step until it has heard from every router.
    assert_eq!(once_idle()["status"], idle["status"]);

    let mut steps = Vec::new();
    ns.without_a_failed_call("/split", || {
        let observe = || {
            let status = ns.get("canaryconfig/c")["status"].take();
            steps.push(status["percent"].as_u64().unwrap());
            status
        };
        let last = until("it has succeeded", observe, |status| {
            status["status"] == "succeeded"
        });
        assert!(
            last["calls"].as_u64() >= Some(20) && last["errors"] == 0,
            "{last}"
        );
    });
    steps.dedup();
    assert_eq!(steps, [40, 80, 100]);
    ns.wait("httptrigger/split", "has the outcome", |it| {
        it["status"]["canary"]["step"] == ""
    });
    ns.kubectl(&["delete", "canaryconfig/c", "function/old"]);
    assert_all_go_to(&ns, "new");
    assert_eq!(
        ns.wait_ready("httptrigger/split")["metadata"]["generation"],
        1
    );

    ns.install(&[answering("old"), weighted(&ns, json!({"old": 1}))]);
    assert_all_go_to(&ns, "old");
}

#[test]
fn a_version_that_always_fails_is_not_promoted_by_a_step_of_100_and_an_edit_tries_again() {
    let ns = Namespace::new("rollback");
    let failing = function(
        "new",
        json!({"code": "def main():\n    return 'no', 500\n", "requestsPerPod": 8}),
    );
    ns.install(&[
        python(2),
        answering("old"),
        failing,
        weighted(&ns, json!({"old": 100, "new": 0})),
    ]);
    ns.under_load("/split", || {
        ns.apply(&[canary(
            "c",
            json!({"weightincrement": 100, "duration": "10m"}),
        )]);
        wait_for(&ns, "c", "failed");
    });
    assert_eq!(
        ns.wait_problem("canaryconfig/c", "RolledBack")["status"]["live"]["weights"],
        json!({"old": 100, "new": 0})
    );
    assert_all_go_to(&ns, "old");

    ns.install(&[answering("new")]);
    ns.without_a_failed_call("/split", || {
        ns.apply(&[canary("c", json!({"weightincrement": 100}))]);
        wait_for(&ns, "c", "succeeded");
    });
    assert_all_go_to(&ns, "new");
}

#[test]
fn a_rollback_outlasts_a_restore_and_a_route_that_is_made_again() {
    let ns = Namespace::new("restored");
    let failing = function(
        "new",
        json!({"code": "def main():\n    return 'no', 500\n", "requestsPerPod": 8}),
    );
    let route = weighted(&ns, json!({"old": 50, "new": 50}));
    ns.install(&[python(2), answering("old"), failing, route.clone()]);
    ns.under_load("/split", || {
        ns.apply(&[canary("c", json!({"duration": "10m"}))]);
        wait_for(&ns, "c", "failed");
    });
    let [saved_route, saved_canary] = ["httptrigger/split", "canaryconfig/c"].map(|name| {
        let noted =
            |it: &Value| it["metadata"]["annotations"]["fissile.io/canary-outcome"].is_string();
        let mut saved = ns.wait(name, "has the outcome noted", noted);
        saved["metadata"] =
            json!({"name": saved.name(), "annotations": saved["metadata"]["annotations"]});
        saved
    });
    ns.kubectl(&["delete", "httptrigger/split", "canaryconfig/c"]);
    ns.install(&[saved_route]);
    assert!((0..20).all(|_| ns.call("/split").text() == "old"));
    ns.apply(&[saved_canary]);
    assert_eq!(
        wait_for(&ns, "c", "failed").condition("Ready")["reason"],
        "RolledBack"
    );
    assert!((0..20).all(|_| ns.call("/split").text() == "old"));

    ns.kubectl(&["delete", "httptrigger/split"]);
    ns.install(&[route]);
    assert_all_go_to(&ns, "old");
    ns.install(&[weighted(&ns, json!({"new": 1}))]);
    until(
        "an edit ends it",
        || ns.call("/split").status,
        |status| *status == 500,
    );
}

#[test]
fn the_sample_moves_a_plain_route_until_it_is_deleted_or_the_route_is_edited() {
    let ns = Namespace::new("canary-sample");
    ns.install_hello();
    let begin = || {
        ns.apply(&sample("canary"));
        ns.wait("httptrigger/hello", "is shifted", |it| {
            it["status"]["canary"]["weights"] == json!({"hello": 75, "hello-next": 25})
        })
    };
    begin();
    until(
        "the new function answers",
        || (0..20).any(|_| ns.call("/hello").text() == "Hello again!\n"),
        |some| *some,
    );
    ns.kubectl(&["delete", "canaryconfig/hello"]);
    ns.wait("httptrigger/hello", "is as its spec says", |it| {
        it["status"]["canary"].is_null()
    });
    begin();
    let edit = |spec: Value| {
        ns.kubectl(&[
            "patch",
            "canaryconfig/hello",
            "--type=merge",
            "--patch",
            &json!({"spec": spec}).to_string(),
        ])
    };
    edit(json!({"duration": "300"}));
    ns.wait_problem("canaryconfig/hello", "InvalidDuration");
    ns.wait("httptrigger/hello", "is as its spec says", |it| {
        it["status"]["canary"].is_null()
    });
    begin();
    ns.install(&[function(
        "third",
        json!({"code": "def main():\n    return 'third'\n"}),
    )]);
    edit(json!({"newfunction": "third"}));
    ns.wait(
        "httptrigger/hello",
        "has left the abandoned function",
        |it| it["status"]["canary"]["weights"] == json!({"hello": 75, "third": 25}),
    );
    begin();
    ns.kubectl(&[
        "patch",
        "httptrigger/hello",
        "--type=merge",
        "--patch",
        r#"{"spec": {"functionref": {"name": "hello-next"}}}"#,
    ]);
    wait_for(&ns, "hello", "aborted");
}
