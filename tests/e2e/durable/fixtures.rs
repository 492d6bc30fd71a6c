//! A function that notes its calls, and the parts of workflows.

use crate::harness::*;

/// It has opted in to asynchronous calls.
pub fn noter(name: &str, spec: Value) -> Value {
    let code = include_str!("noter.py");
    let defaults = json!({"code": code, "concurrency": 1, "requestsPerPod": 16, "invocation": {}});
    function(name, merged(defaults, spec))
}

pub fn notes(ns: &Namespace, function: &str) -> Vec<Value> {
    ns.call(&format!("/{function}/log"))
        .json()
        .list("")
        .to_vec()
}

pub fn asynchronous(ns: &Namespace, path: &str) -> Call {
    ns.request("POST", path)
        .header("x-fission-invoke-mode", "Async")
}

/// The body of the 202.
#[track_caller]
pub fn accepted(call: Call) -> Value {
    let reply = call.send();
    assert_eq!(reply.status, 202, "{reply:?}");
    serde_json::from_slice(&reply.body).unwrap()
}

/// Waits until the call or run has ended.
#[track_caller]
pub fn outcome(ns: &Namespace, receipt: &Value) -> Value {
    ns.call(&format!("{}&wait=60", receipt.text("/result")))
        .json()
}

pub fn task(function: &str, more: Value) -> Value {
    merged(
        json!({"type": "Task", "function": {"name": function}}),
        more,
    )
}

pub fn workflow(name: &str, start: &str, states: Value) -> Value {
    object(
        "Workflow",
        name,
        json!({"startAt": start, "states": states}),
    )
}

pub fn starting(workflow: &str) -> Value {
    json!({"functionref": {"type": "workflow", "name": workflow}})
}

/// What a command of the CLI prints with `-o json`.
#[track_caller]
pub fn shown(user: &Workspace, words: &str) -> Value {
    serde_json::from_str(user.fissile(&format!("{words} -o json")).ok()).unwrap()
}
