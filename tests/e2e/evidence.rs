//! What is left to read after a call: logs, traces, and the failures in the record.

use crate::harness::*;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const CALLER_SPAN: &str = "b7ad6b7169203331";

fn traceparent(span: &str) -> String {
    format!("00-{TRACE}-{span}-01")
}

/// The router's log lines about this reply. Every line of the log must be JSON.
fn logged(reply: &Reply) -> Vec<Value> {
    let id = reply.header("x-fission-request-id");
    assert_ne!(id, "");
    let log = kubectl(
        SYSTEM,
        &[
            "logs",
            "--selector=fissile.io/role=router",
            "--tail=-1",
            "--since=2m",
        ],
    );
    let lines = log
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).expect(line));
    lines.filter(|line| line["request_id"] == id).collect()
}

#[track_caller]
fn assert_logged(reply: &Reply, fields: Value) {
    let lines = within(
        seconds(10),
        "the call is logged once",
        || logged(reply),
        |lines| lines.len() == 1,
    );
    assert_has(&lines[0], fields);
}

#[test]
fn the_caller_the_function_and_the_log_share_a_request_id_and_trace_context_passes_untouched() {
    let ns = Namespace::new("request-id");
    let code = probe_with("def refuse(): return describe(), 503\nACTIONS.append(refuse)");
    ns.deploy(&[python(1), function("probe", json!({"code": code}))]);
    let name = format!("{}/probe", ns.name);

    let context = json!({"traceparent": traceparent(CALLER_SPAN), "tracestate": "vendor=1"});
    let request = ns
        .request("GET", "/probe")
        .header("traceparent", context.text("/traceparent"));
    let good = request
        .header("tracestate", context.text("/tracestate"))
        .send();
    assert_has(&good.json()["headers"], context);

    let refused = ns.call("/probe/refuse");
    let seen: Value = serde_json::from_slice(&refused.body).unwrap();
    let id = refused.header("x-fission-request-id");
    assert_has(
        &seen["headers"],
        json!({"x-fission-request-id": id, "traceparent": null}),
    );
    assert_logged(
        &refused,
        json!({"function": name, "status": 503, "source": "function", "reason": "status_5xx"}),
    );

    let died = ns.call("/probe/die");
    assert_logged(
        &died,
        json!({"function": name, "status": 502, "source": "function", "reason": "function_error"}),
    );

    let homeless = json!({"environment": {"name": "absent"}, "functionTimeout": 1});
    ns.apply(&[function("homeless", homeless), ns.route("homeless")]);
    let absent = until(
        "the route is served",
        || ns.call("/homeless"),
        |reply| reply.status != 404,
    );
    assert_logged(
        &absent,
        json!({"status": 503, "source": "platform", "reason": "function_unavailable"}),
    );
    assert_eq!(logged(&good), [] as [Value; 0]);
}

/// Needs a cold function `cold`, a warm one `probe`, the access log, and export to `receiver` at 0
/// percent. Changing those rolls the router, so the test of the Platform's settings calls this
/// while it has them in force.
pub fn assert_a_cold_call_is_logged_and_traced(ns: &Namespace, receiver: &TraceReceiver) {
    // This caller has decided to trace, which overrides the percentage.
    let cold = ns
        .request("GET", "/cold")
        .header("traceparent", &traceparent(CALLER_SPAN))
        .send();
    ns.call("/probe").text();
    assert_logged(
        &cold,
        json!({"function": format!("{}/cold", ns.name), "status": 200}),
    );

    let is_call = |span: &Span| span.name == "GET /cold";
    let spans = within(
        seconds(20),
        "the call's span arrives",
        || receiver.spans(),
        |spans| spans.iter().any(is_call),
    );
    assert!(spans.iter().all(|span| span.trace == TRACE), "{spans:?}");
    let call = spans.iter().find(|span| is_call(span)).unwrap();
    assert_eq!(call.parent, CALLER_SPAN);
    assert_eq!(cold.json()["headers"]["traceparent"], traceparent(&call.id));
    let mut stages: Vec<_> = spans
        .iter()
        .filter(|span| span.parent == call.id)
        .map(|span| &span.name)
        .collect();
    stages.sort();
    assert_eq!(
        stages,
        ["cold start: fetch", "cold start: load", "cold start: pod"]
    );
}

#[test]
fn a_load_failure_and_a_newdeploy_exit_leave_their_log_tails_after_the_pod_has_gone() {
    let ns = Namespace::new("evidence");
    let noisy =
        "print('x' * 5000)\nprint('about to fail', flush=True)\nraise ValueError('private detail')";
    ns.deploy(&[
        python(1),
        function("broken", json!({"code": noisy})),
        newdeploy("deployed", json!({"MinScale": 1}), json!({})),
    ]);
    let first_failure =
        |function: &str| ns.get(&format!("fsr/{function}"))["status"]["failures"][0].clone();
    let recorded = |function| {
        within(
            seconds(20),
            "the failure is recorded",
            || first_failure(function),
            |found| !found.is_null(),
        )
    };

    ns.call("/broken")
        .assert_error(500, "specialization_failed");
    let pod = ns.call("/deployed").pod();
    ns.call("/deployed/die").assert_error(502, "function_error");
    assert_has(
        &recorded("deployed"),
        json!({"pod": pod, "reason": "RuntimeExited", "exitCode": 3}),
    );
    assert_has(&recorded("broken"), json!({"reason": "LoadFailed"}));
    ns.kubectl(&["delete", "pod", &pod, "--wait=false"]);

    for (function, words) in [("broken", "about to fail"), ("deployed", "last words")] {
        let pod = format!("pod/{}", first_failure(function).text("/pod"));
        ns.wait(&pod, "has gone", Value::is_null);
        let failure = first_failure(function);
        assert_eq!(
            failure["revision"],
            ns.get(&format!("fsr/{function}"))["spec"]["revision"]
        );
        assert_mentions(failure.text("/logTail"), words);
        assert!(failure.text("/logTail").len() <= 2048, "{failure}");
    }
}
