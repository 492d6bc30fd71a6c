//! A release that does not load, and what must reach the one that goes on serving.

use crate::harness::*;

const BROKEN: &str = "raise RuntimeError('not today')";

#[test]
fn an_idle_function_answers_with_its_last_good_code_from_new_pods_and_a_rotation_reaches_that() {
    let ns = Namespace::new("last-good");
    let spec = json!({"idletimeout": 1, "secrets": [{"name": "login", "mountPath": "login"}]});
    let pooled = function("pooled", merged(from_package("code"), spec.clone()));
    let deployed = newdeploy("deployed", json!({}), merged(from_package("code"), spec));
    let names = ["pooled", "deployed"];
    ns.deploy(&[
        python(2),
        package("code", literal(PROBE)),
        secret("login", json!({"key": "old"})),
        pooled,
        deployed,
    ]);
    let read = |name: &str| {
        ns.call(&format!("/{name}/read?path=/secrets/login/key"))
            .text()
    };
    let wait_idle = || {
        until(
            "both are idle",
            || ns.pods("functionName"),
            |pods| pods.is_empty(),
        )
    };
    assert_eq!(names.map(read), ["old"; 2]);
    wait_idle();

    ns.apply(&[package("code", literal(BROKEN))]);
    for name in names {
        let failed = ns.wait_problem(&format!("function/{name}"), "LoadFailed");
        ns.wait(&format!("fsr/{name}"), "has the trace", |record| {
            let mut failures = record.list("/status/failures").iter();
            failures.any(|it| {
                it["revision"] == failed["status"]["revision"]
                    && it.text("/logTail").contains("not today")
            })
        });
    }
    assert_eq!(names.map(read), ["old"; 2]);

    ns.apply(&[secret("login", json!({"key": "new"}))]);
    until(
        "the last good code has the new value",
        || names.map(read),
        |values| *values == ["new"; 2],
    );
    for name in names {
        ns.wait_problem(&format!("function/{name}"), "LoadFailed");
    }

    ns.apply(&[package("code", literal(probe_with("VERSION = 'mended'")))]);
    for name in names {
        ns.wait_ready(&format!("function/{name}"));
        assert_eq!(ns.call(&format!("/{name}")).json()["version"], "mended");
    }
}

#[test]
fn a_verified_function_is_ready_only_once_it_has_loaded_and_says_when_its_calls_fail() {
    let ns = Namespace::new("verify");
    let verified = |code: &str| {
        merged(
            function("probe", json!({"code": code})),
            json!({"metadata": {"annotations": {"fissile.io/verify": "true"}}}),
        )
    };
    ns.apply(&[python(2), verified(BROKEN), ns.route("probe")]);
    ns.wait_problem("function/probe", "LoadFailed");
    ns.install(&[verified(PROBE)]);
    let status = ns.get("function/probe")["status"].take();
    assert_eq!(
        (&status["loadedRevision"], ns.wait_serving("probe", 1).len()),
        (&status["revision"], 1)
    );

    assert_eq!(ns.call("/probe/fail").status, 500);
    ns.wait("function/probe", "says so", |it| {
        it.condition("Answering")["reason"] == "CallsFailing"
    });
    ns.call("/probe").pod();
    ns.wait("function/probe", "no longer does", |it| {
        it.is_ready() && it.condition("Answering").is_null()
    });
}

#[test]
fn replacing_an_environment_fails_no_call() {
    let ns = Namespace::new("replace");
    ns.deploy(&[python(1), function("probe", json!({"requestsPerPod": 8}))]);
    let old = ns.call("/probe").pod();
    until(
        "its pod has left the pool",
        || ns.pods_of("probe").len(),
        |count| *count == 1,
    );
    ns.without_a_failed_call("/probe", || {
        try_kubectl(
            &ns.name,
            &["replace", "--force", "--filename=-"],
            &python(1).to_string(),
        )
        .unwrap();
        until(
            "a pod of the new pool has taken over",
            || ns.is_live(&old),
            |live| !live,
        );
    });
}
