//! A trivial function, and ways to hand work to it.

use std::time::SystemTime;

use crate::harness::{replicas::run, *};

pub const ASYNC: (&str, &str) = ("x-fission-invoke-mode", "async");

/// The warm function `trivial`, in one pod.
pub fn deploy_trivial(ns: &Namespace) {
    let spec = json!({
        "environment": {"name": "bare"}, "invocation": {},
        "concurrency": 1, "requestsPerPod": 100, "idletimeout": 3600,
    });
    let container = json!({"name": "bare", "command": ["node", "-e", include_str!("trivial.js")]});
    let bare = environment(
        "bare",
        json!({"runtime": {"image": NODE_IMAGE, "container": container}}),
    );
    ns.deploy(&[bare, function("trivial", spec)]);
    ns.call("/trivial").text();
}

/// With the route `/NAME`.
pub fn deploy_workflow(ns: &Namespace, name: &str, states: Value) {
    let route = merged(
        ns.route(name),
        json!({"spec": {"functionref": {"type": "workflow"}}}),
    );
    ns.install(&[
        object("Workflow", name, json!({"startAt": "s0", "states": states})),
        route,
    ]);
}

pub fn unix_milliseconds() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64() * 1000.0
}

/// Hands off calls from 64 connections. Returns how many were answered, and whether any was refused.
pub fn flood(ns: &Namespace, path: &str, seconds: u32) -> (f64, bool) {
    let output = run(&[
        "wrk",
        "-t1",
        "-c64",
        &format!("-d{seconds}"),
        "--timeout=30",
        "-H",
        &format!("Host: {}", ns.name),
        "-H",
        &format!("{}: {}", ASYNC.0, ASYNC.1),
        &format!("http://{}{path}", *ROUTER),
    ]);
    assert!(!output.contains("Socket errors"), "{output}");
    let words: Vec<_> = output.split_whitespace().collect();
    let count = words[words.iter().position(|it| *it == "requests").unwrap() - 1];
    (count.parse().unwrap(), output.contains("Non-2xx"))
}
