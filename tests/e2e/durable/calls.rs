use std::{collections::BTreeSet, time::SystemTime};

use super::fixtures::*;
use crate::harness::*;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

#[test]
fn the_page_on_asynchronous_calls_works() {
    let ns = Namespace::new("async-page");
    ns.install(&[python(2)]);
    assert_eq!(Workspace::of_editor(&ns).follow_page("async", ""), 2);
}

#[test]
fn a_call_arrives_whole_and_only_its_caller_and_its_namespace_read_the_result() {
    let ns = Namespace::new("async");
    let always =
        json!({"relativeurl": "/always/{id}", "methods": ["PUT"], "invocationMode": "async"});
    ns.deploy(&[
        python(2),
        noter("f", json!({})),
        function("plain", json!({})),
        ns.trigger("always", "f", always),
    ]);
    asynchronous(&ns, "/plain").send().pod();

    let call = asynchronous(&ns, "/f/a%20b?x=1")
        .header("authorization", "Basic c2VjcmV0")
        .header("traceparent", &format!("00-{TRACE}-00f067aa0ba902b7-01"))
        .header("x-fission-caller", "forged")
        .header("x-fission-invocation-id", "forged")
        .header("x-fission-durable-load", "true");
    let receipt = accepted(call.body(*b"\xff\0"));
    let id = receipt.text("/invocationId");
    assert_has(
        &outcome(&ns, &receipt),
        json!({"id": id, "state": "succeeded", "response": {"statusCode": 200, "bodyBase64": "/wA="}}),
    );
    outcome(&ns, &accepted(ns.request("PUT", "/always/7")));
    let seen = notes(&ns, "f");
    assert_has(
        &seen[0],
        json!({
            "method": "POST", "target": "/a b?x=1", "body": "\u{ff}\0", "authorization": "Basic c2VjcmV0",
            "host": ns.name, "x-fission-prefix": "/f", "x-fission-invocation-id": id,
            "x-fission-invocation-attempt": "1", "x-fission-invocation-depth": "0",
            "x-fission-caller": null, "x-fission-durable": null, "x-fission-invoke-mode": null,
        }),
    );
    assert_mentions(seen[0].text("/traceparent"), TRACE);
    assert_has(
        &seen[1],
        json!({"method": "PUT", "x-fission-params-id": "7"}),
    );

    let (unsigned, _) = receipt.text("/result").rsplit_once('.').unwrap();
    for guess in [unsigned.to_owned(), format!("{unsigned}.00")] {
        ns.call(&guess).assert_error(404, "durable_refused");
    }
    let show = format!("calls show {id}");
    assert_mentions(Workspace::of_editor(&ns).fissile(&show).ok(), "succeeded");
    let other = ns.second("async-other");
    Workspace::of_editor(&other)
        .fissile(&show)
        .assert_failed(2, "no such call");
    assert_ne!(
        Workspace::of_role(&ns, "view", "viewer")
            .fissile(&show)
            .code,
        Some(0)
    );

    let large = asynchronous(&ns, "/f").body(vec![0; (256 << 10) + 1]);
    large.send().assert_error(413, "durable_refused");
    let vague = asynchronous(&ns, "/f").header("x-fission-delay", "soon");
    vague.send().assert_error(400, "durable_refused");
}

#[test]
fn a_key_admits_one_of_many_and_a_delayed_call_waits_or_is_cancelled() {
    let ns = Namespace::new("async-keys");
    ns.deploy(&[python(2), noter("f", json!({})), noter("g", json!({}))]);
    let keyed = |path| asynchronous(&ns, path).header("x-fission-dedup-key", "k");
    let receipts = in_parallel(16, |_| accepted(keyed("/f")));
    assert_eq!(
        BTreeSet::from_iter(receipts.iter().map(Value::to_string)).len(),
        1
    );
    outcome(&ns, &receipts[0]);
    assert_has(
        &accepted(keyed("/f").header("cookie", "user=other")),
        json!({"invocationId": receipts[0]["invocationId"], "result": null}),
    );
    assert_ne!(
        accepted(keyed("/g"))["invocationId"],
        receipts[0]["invocationId"]
    );

    let delayed = |delay| accepted(asynchronous(&ns, "/f").header("x-fission-delay", delay));
    let never = delayed("1h");
    assert_eq!(ns.call(never.text("/result")).status, 202);
    let began = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    outcome(&ns, &delayed("2s"));
    let seen = notes(&ns, "f");
    assert!(
        seen.len() == 2 && seen[1]["at"].as_f64().unwrap() >= began + 1.99,
        "{seen:?}"
    );
    Workspace::of_editor(&ns)
        .fissile(&format!("calls cancel {}", never.text("/invocationId")))
        .ok();
    assert_eq!(outcome(&ns, &never)["state"], "cancelled");
}

#[test]
fn a_failure_is_retried_told_to_its_destination_and_runs_when_it_is_redriven() {
    let ns = Namespace::new("async-dead");
    let told = json!({"function": {"name": "told"}});
    let retry = json!({"maxAttempts": 2, "backoffBase": "100ms"});
    let invocation = json!({"retry": retry, "onFailure": told, "onSuccess": told});
    ns.deploy(&[python(2), noter("f", json!({"invocation": invocation}))]);
    let receipt = accepted(asynchronous(&ns, "/f?status=500").body("x"));
    let id = receipt.text("/invocationId");
    assert_has(
        &outcome(&ns, &receipt),
        json!({"state": "failed", "reason": "retries exhausted"}),
    );

    // Its call has been waiting for it.
    ns.deploy(&[noter("told", json!({}))]);
    let envelope = |index: usize| {
        let seen = until(
            "the destination is called",
            || notes(&ns, "told"),
            |it| it.len() > index,
        );
        assert_eq!(seen[index]["x-fission-invocation-depth"], "1");
        serde_json::from_str::<Value>(seen[index].text("/body")).unwrap()
    };
    assert_has(
        &envelope(0),
        json!({
            "requestContext": {"invocationId": id, "condition": "RetriesExhausted", "attempts": 2},
            "requestPayload": "eA==", "responseContext": {"statusCode": 500},
        }),
    );

    // As Fission's CLI does.
    let (_tunnel, direct) = forward("deployment/router", 8889);
    let list = format!("/v1/async/dlq/list?namespace={}", ns.name);
    let dead = Call::new("GET", direct, &list).send().json();
    assert_has(
        &dead["messages"][0],
        json!({"id": id, "function": "f", "attempts": 2}),
    );
    ns.call(&list).assert_error(404, "route_not_found");
    ns.call("/f/mend").text();
    let redrive =
        Call::new("POST", direct, "/v1/async/dlq/redrive").body(json!({"ids": [id]}).to_string());
    assert_eq!(redrive.send().json()["count"], 1);
    assert_eq!(outcome(&ns, &receipt)["state"], "succeeded");
    assert_eq!(envelope(1)["requestContext"]["condition"], "Success");
    assert_eq!(notes(&ns, "f").len(), 3);
}

#[test]
fn waiting_for_a_slot_uses_no_attempt_and_a_slow_call_holds_up_no_other() {
    let ns = Namespace::new("async-slow");
    let once = json!({"retry": {"maxAttempts": 1}});
    let narrow = json!({"requestsPerPod": 1, "functionTimeout": 3, "invocation": once});
    ns.deploy(&[
        python(2),
        noter("narrow", narrow),
        noter("wide", json!({"functionTimeout": 3600})),
    ]);
    let slow = accepted(asynchronous(&ns, "/wide?seconds=3000"));
    let queued = in_parallel(10, |_| accepted(asynchronous(&ns, "/narrow?seconds=0.5")));
    assert_eq!(
        outcome(&ns, &accepted(asynchronous(&ns, "/wide")))["state"],
        "succeeded"
    );
    for receipt in &queued {
        assert_eq!(outcome(&ns, receipt)["state"], "succeeded");
    }
    assert_eq!(notes(&ns, "narrow").len(), 10);
    let running = shown(
        &Workspace::of_editor(&ns),
        "calls list wide --state running",
    );
    assert_eq!(running[0]["id"], slow["invocationId"]);
}
