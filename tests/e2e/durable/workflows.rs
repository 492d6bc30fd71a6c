use std::collections::BTreeSet;

use super::fixtures::*;
use crate::harness::*;

/// POSTs its body to the path in its query, as one function calls another.
const RELAY: &str = "
import os
from urllib.request import Request, urlopen
from flask import request

def main():
    url = os.environ['FISSILE_FUNCTIONS_URL'] + request.args['to']
    with urlopen(Request(url, request.get_data(), {'X-Fission-Invoke-Mode': 'async'})) as reply:
        return reply.read(), reply.status
";

fn route_to(ns: &Namespace, workflow: &str) -> Value {
    merged(ns.route(workflow), json!({"spec": starting(workflow)}))
}

fn run_of(workflow: &str, name: &str, input: Value) -> Value {
    object(
        "WorkflowRun",
        name,
        json!({"workflowRef": workflow, "input": input}),
    )
}

#[test]
fn the_order_pipeline_works_as_its_page_says() {
    let ns = Namespace::new("flow-page");
    ns.install(&[python(3)]);
    assert_eq!(Workspace::of_editor(&ns).follow_page("workflows", ""), 3);
}

#[test]
fn triggers_and_functions_start_runs_that_keep_their_digits_and_make_no_object() {
    let ns = Namespace::new("flow-triggers");
    let flow = |name: &str| workflow(name, name, json!({name: task("f", json!({"end": true}))}));
    let timer = merged(starting("timed"), json!({"cron": "@every 2s"}));
    let watch = merged(starting("watched"), json!({"type": "service"}));
    let gate = json!({"a": {"type": "Signal", "signal": "go", "end": true}});
    ns.apply(&[route_to(&ns, "routed")]);
    ns.wait_problem("httptrigger/routed", "WorkflowNotFound");
    ns.deploy(&[
        python(2),
        noter("f", json!({})),
        function("relay", json!({"code": RELAY})),
        flow("routed"),
        flow("timed"),
        flow("watched"),
        workflow("gate", "a", gate),
        route_to(&ns, "routed"),
        object("TimeTrigger", "t", timer),
        object("KubernetesWatchTrigger", "w", watch),
    ]);
    let large = r#"{"id":123456789012345678901234567890,"part":0.10000000000000000001}"#;
    let waiting = ns.request("POST", "/routed").header("prefer", "wait=60");
    assert_eq!(waiting.body(large).send().text(), large);
    ns.kubectl(&["create", "service", "clusterip", "seen", "--clusterip=None"]);
    let states = || {
        BTreeSet::from_iter(
            notes(&ns, "f")
                .iter()
                .map(|it| it.text("/x-fission-workflow-state").to_owned()),
        )
    };
    until("each trigger has started a run", states, |it| it.len() == 3);
    assert!(ns.list("workflowruns", "").is_empty());

    let user = Workspace::of_editor(&ns);
    let relay = |to: &str| ns.request("POST", &format!("/relay?to={to}")).body("7");
    let run = accepted(relay("/gate@workflow"))["runId"].take();
    let run = run.as_str().unwrap();
    relay(&format!("/@runs/{run}/signals/go")).send().text();
    assert_eq!(shown(&user, &format!("runs show {run}"))["output"], 7);
    accepted(relay("/f/later"));
    until(
        "the call names its caller",
        || notes(&ns, "f"),
        |seen| seen.iter().any(|it| it["x-fission-caller"] == "relay"),
    );
}

#[test]
fn a_run_keeps_its_versions_while_it_waits_with_no_pod_and_resumes_with_the_latest() {
    let ns = Namespace::new("flow-versions");
    let saying = |answer: &str| {
        let code = format!("def main(): return {answer}");
        function(
            "f",
            json!({"code": code, "idletimeout": 1, "versioning": {"mode": "auto", "retain": 1}}),
        )
    };
    let publish = |answer: &str, version: &str| {
        ns.install(&[saying(answer)]);
        ns.wait("function/f", version, |it| {
            it["status"]["version"] == version
        });
        ns.install(&[object(
            "FunctionAlias",
            "prod",
            json!({"functionName": "f", "version": version}),
        )]);
    };
    ns.install(&[python(2)]);
    publish("'one'", "f-v1");
    let states = json!({
        "a": task("f", json!({"resultPath": "$.a", "next": "b"})),
        "b": {"type": "Signal", "signal": "go", "resultPath": "$.b", "next": "c"},
        "c": task("f", json!({"resultPath": "$.c", "next": "d"})),
        "d": task("f", json!({"function": {"alias": "prod"}, "resultPath": "$.d", "end": true})),
    });
    ns.install(&[workflow("flow", "a", states)]);
    let user = Workspace::of_editor(&ns);
    let old = user.fissile("run flow --detach").ok().trim().to_owned();
    until(
        "it waits",
        || shown(&user, &format!("runs show {old}")),
        |it| it["state"] == "b",
    );
    until("no pod is left", || ns.pods_of("f"), BTreeSet::is_empty);

    publish("'two'", "f-v2");
    publish("'three'", "f-v3");
    publish("'broken', 400", "f-v4");
    ns.wait("functionversion/f-v2", "has gone", Value::is_null);
    user.fissile(&format!("runs signal {old} go -d 1")).ok();
    assert_eq!(
        shown(&user, &format!("runs show {old} --wait 1m"))["output"],
        json!({"a": "one", "b": 1, "c": "one", "d": "one"})
    );

    user.fissile("run flow").assert_failed(1, "is Failed at a");
    let failed = shown(&user, "runs list --phase Failed")[0]["name"].take();
    let failed = failed.as_str().unwrap();
    publish("'five'", "f-v5");
    user.fissile(&format!("runs resume {failed} --latest")).ok();
    user.fissile(&format!("runs signal {failed} go")).ok();
    assert_eq!(
        shown(&user, &format!("runs show {failed} --wait 1m"))["output"],
        json!({"a": "five", "b": null, "c": "five", "d": "five"})
    );
}

#[test]
fn a_step_that_waits_for_a_slot_keeps_its_version_through_an_edit_to_a_plain_function() {
    let ns = Namespace::new("flow-plain");
    let saying = |word: &str| {
        let code = format!(
            "import time\nfrom flask import request\n\
             def main(): time.sleep(int(request.args.get('seconds', 0))); return '{word}'"
        );
        function(
            "f",
            json!({"code": code, "concurrency": 1, "requestsPerPod": 1}),
        )
    };
    let states = json!({"a": task("f", json!({"end": true}))});
    ns.deploy(&[
        python(3),
        saying("one"),
        workflow("flow", "a", states),
        route_to(&ns, "flow"),
    ]);
    assert_eq!(
        outcome(&ns, &accepted(ns.request("POST", "/flow")))["output"],
        "one"
    );
    let _busy = ns.begin("GET", "/f?seconds=8", &[]);
    std::thread::sleep(seconds(1));
    let queued = accepted(ns.request("POST", "/flow"));
    ns.install(&[saying("two")]);
    let later = accepted(ns.request("POST", "/flow"));
    assert_eq!(
        [queued, later].map(|it| outcome(&ns, &it)["output"].take()),
        ["one", "two"]
    );
}

#[test]
fn steps_are_timed_retried_and_caught_and_a_failed_run_resumes_from_its_step() {
    let ns = Namespace::new("flow-errors");
    let catch = |error: &str, next: &str| json!([{"errorType": error, "next": next, "resultPath": format!("$.{next}")}]);
    let retry = json!({"maxAttempts": 3, "backoffBase": "50ms"});
    let states = json!({
        "slow": task("sleeper", json!({"timeout": "1s", "catch": catch("Fission.Timeout", "flaky"), "end": true})),
        "flaky": task("f", json!({"retry": retry, "catch": catch("Fission.FunctionError", "refused"), "end": true})),
        "refused": task("f", json!({"retry": retry, "end": true})),
    });
    ns.deploy(&[
        python(3),
        noter("f", json!({})),
        noter("sleeper", json!({})),
        workflow("flow", "slow", states),
    ]);
    let user = Workspace::of_editor(&ns);
    user.fissile("run flow")
        .assert_failed(1, "is Failed at refused");
    let run = shown(&user, "runs list")[0].take();
    assert_eq!(run["errorType"], "Fission.PermanentError");
    ns.call("/f/mend").text();
    user.fissile(&format!("runs resume {}", run.text("/name")))
        .ok();
    assert_has(
        &shown(&user, &format!("runs show {} --wait 1m", run.text("/name")))["output"],
        json!({"flaky": {"errorType": "Fission.Timeout"}, "refused": {"errorType": "Fission.FunctionError"}}),
    );
    let seen = notes(&ns, "f");
    let column = |header: &str| Vec::from_iter(seen.iter().map(|it| it[header].as_str().unwrap()));
    assert_eq!(
        column("x-fission-workflow-attempt"),
        ["1", "2", "3", "1", "1"]
    );
    let keys = column("idempotency-key");
    assert!(
        keys[..3] == [keys[0]; 3] && keys[3] == keys[4] && keys[0] != keys[3],
        "{keys:?}"
    );
}

#[test]
fn the_cli_shows_what_a_workflow_calls_and_why_its_run_waits_and_its_backup_applies() {
    let ns = Namespace::new("flow-cli");
    let states =
        json!({"a": task("f", json!({"next": "b"})), "b": task("missing", json!({"end": true}))});
    // As Fission's CLI writes it.
    let spelled = json!({"environment": {"namespace": ns.name}, "package": {"packageref": {"name": "p", "namespace": ns.name}}});
    ns.install(&[
        python(1),
        package("p", literal(PROBE)),
        function("f", spelled),
    ]);
    ns.apply(&[workflow("flow", "a", states)]);
    ns.wait("function/f", "has a version", |it| {
        it["status"]["version"] == "f-v1"
    });
    let user = Workspace::of_editor(&ns);
    let run = user.fissile("run flow --detach").ok().trim().to_owned();
    until(
        "it says why",
        || user.fissile(&format!("runs show {run}")).out,
        |it| it.contains(r#"no function "missing""#),
    );
    assert_eq!(user.fissile("runs list -o name").ok().lines().count(), 1);
    assert_mentions(user.fissile("list").ok(), "workflow flow");
    assert_mentions(&user.fissile("status f").out, "workflow/flow");
    assert_mentions(
        &user.fissile("delete f --dry-run").err,
        "workflow/flow stays",
    );
    user.fissile("backup saved").ok();
    user.fissile("apply saved --dry-run=server").ok();
}

#[test]
fn the_next_function_is_loaded_while_a_step_runs() {
    let ns = Namespace::new("flow-ahead");
    let stuck = function(
        "stuck",
        json!({"code": "import time\ndef main(): time.sleep(600)", "functionTimeout": 600}),
    );
    let states =
        json!({"a": task("stuck", json!({"next": "b"})), "b": task("f", json!({"end": true}))});
    ns.deploy(&[
        python(2),
        stuck,
        noter("f", json!({})),
        workflow("flow", "a", states),
        route_to(&ns, "flow"),
    ]);
    assert!(ns.pods_of("f").is_empty());
    accepted(ns.request("POST", "/flow"));
    ns.wait_serving("f", 1);
    assert!(notes(&ns, "f").is_empty());
}

#[test]
fn a_workflow_run_shows_its_run_has_a_history_is_cancelled_and_is_deleted_by_retention() {
    let ns = Namespace::new("flow-objects");
    let branch = |state: Value| json!({"startAt": "x", "states": {"x": state}});
    let branches = [
        task("f", json!({"end": true})),
        json!({"type": "Wait", "duration": "100ms", "end": true}),
    ];
    let both = json!({"a": {"type": "Parallel", "branches": branches.map(branch), "end": true}});
    let kept = json!({"spec": {"historyRetention": {"maxCount": 1}}});
    let long = json!({"a": {"type": "Wait", "duration": "1h", "end": true}});
    let brief = merged(
        workflow("brief", "a", long.clone()),
        json!({"spec": {"timeout": "1s"}}),
    );
    let choice = |next: &str| json!({"type": "Choice", "choices": [{"variable": "$", "isNull": true, "next": next}], "default": "c"});
    let spinning = json!({"a": choice("b"), "b": choice("a"), "c": {"type": "Succeed"}});
    // A run may come before its Workflow.
    ns.apply(&[
        run_of("both", "first", json!({"n": 1})),
        workflow("spinning", "a", spinning),
    ]);
    ns.deploy(&[python(1), noter("f", json!({}))]);
    ns.install(&[
        merged(workflow("both", "a", both), kept),
        workflow("long", "a", long),
        brief,
    ]);
    let invalid = ns.wait_problem("workflow/spinning", "GraphInvalid");
    assert_mentions(
        invalid.condition("Validated").text("/message"),
        r#"state "a": it is in a loop"#,
    );

    let reaches = |run: &str, phase: &str| {
        ns.wait(&format!("workflowrun/{run}"), phase, |it| {
            it.phase() == phase
        })
    };
    let first = reaches("first", "Succeeded");
    assert_eq!(first["status"]["output"], json!([{"n": 1}, {"n": 1}]));
    let marked = ns.wait("workflowrun/first", "is marked", |it| {
        it["metadata"]["annotations"]["fissile.io/started-as"].is_string()
    });
    let mark = json!({"fissile.io/started-as": marked["metadata"]["uid"]});
    ns.apply(&[merged(
        run_of("both", "restored", json!(1)),
        json!({"metadata": {"annotations": mark}}),
    )]);
    reaches("restored", "Cancelled");
    let (_tunnel, role) = forward("deployment/durable", 8892);
    let history = format!(
        "/history/{}/first?uid={}",
        ns.name,
        first.text("/metadata/uid")
    );
    let events = Call::new("GET", role, &history).send().json();
    assert_has(
        &events[0],
        json!({"type": "RunStarted", "input": {"n": 1}, "spec": {"startAt": "a"}}),
    );
    assert_eq!(events.list("").last().unwrap()["type"], "RunSucceeded");

    ns.apply(&["both", "long", "brief"].map(|name| run_of(name, name, json!("text"))));
    reaches("both", "Succeeded");
    ns.wait("workflowrun/first", "has gone", Value::is_null);
    assert_eq!(
        reaches("brief", "TimedOut")["status"]["errorType"],
        "Fission.Timeout"
    );
    assert_eq!(
        reaches("long", "Running")["status"]["activeStates"],
        json!(["a"])
    );
    ns.kubectl(&[
        "annotate",
        "workflowrun/long",
        "fission.io/cancel-requested=yes",
    ]);
    reaches("long", "Cancelled");
    let user = Workspace::of_editor(&ns);
    user.fissile("runs resume long").ok();
    reaches("long", "Running");
    throughout(
        seconds(2),
        "it stays resumed",
        || ns.get("workflowrun/long"),
        |it| it.phase() == "Running",
    );
    ns.kubectl(&["delete", "workflowrun/long"]);
    until(
        "its run has gone with it",
        || shown(&user, "runs list long"),
        |it| *it == json!([]),
    );
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn a_map_takes_ten_thousand_items_within_its_concurrency() {
    const COUNTING: &str = "
import time
from flask import request
running = []

def main():
    running.append(None)
    at_once = len(running)
    time.sleep(0.002)
    running.pop()
    return [request.json, at_once]
";
    let ns = Namespace::new("flow-map");
    let branch = json!({"startAt": "x", "states": {"x": task("f", json!({"end": true}))}});
    let map = json!({"type": "Map", "itemsPath": "$", "maxConcurrency": 5, "branches": [branch], "end": true});
    ns.install(&[
        python(1),
        noter("f", json!({"code": COUNTING})),
        workflow("flow", "a", json!({"a": map})),
        route_to(&ns, "flow"),
    ]);
    let start = |count: u64| {
        accepted(
            ns.request("POST", "/flow")
                .body(json!(Vec::from_iter(0..count)).to_string()),
        )
    };
    assert_eq!(
        outcome(&ns, &start(10_001))["reason"],
        "Fission.PermanentError"
    );
    let receipt = start(10_000);
    let ended = within(
        seconds(300),
        "the run ends",
        || ns.call(receipt.text("/result")),
        |it| it.status == 200,
    )
    .json();
    let column = |index: usize| {
        ended
            .list("/output")
            .iter()
            .map(move |it| it[index].as_u64().unwrap())
    };
    assert!(column(0).eq(0..10_000));
    assert!((2..=5).contains(&column(1).max().unwrap()));
}
