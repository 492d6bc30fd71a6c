//! What the Python runtime costs for a warm call, beside the same Flask handler on granian, with one
//! worker and one thread for calls. Both are in a pod's network, and are called with no router but
//! with a router's headers. granian needs an app around the handler, so the runtime serves that too.

use std::{env, fs, net::SocketAddr};

use ring::digest::{SHA256, digest};

use crate::{
    floor,
    harness::{replicas::*, *},
    load::wrk_with,
    measure::{Series, in_turn, wait_for_quiet},
    process::Process,
    report::Report,
    subject::{Subject, code},
};

const ROUNDS: usize = 5;
const SECONDS: u32 = 2;
const GRANIAN_PORT: u16 = 8899;
const TOKEN: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
const HEADERS: &str = r#"
from flask import request

def main():
    return "\n".join(f"{name}: {value}" for name, value in request.headers)
"#;
const APP: &str = r#"
import flask

app = flask.Flask(__name__)
app.add_url_rule("/", view_func=main)
"#;

/// Those that a function sees, and those that its runtime keeps from it.
fn routers_headers(fissile: &Subject) -> Vec<String> {
    let [function, route] = fissile.function("headers", "headers", json!({}));
    let package = fissile.package("headers", literal(HEADERS));
    fissile.ns.apply(&[package, function, route]);
    fissile.wait_for_route("headers");
    let mut headers = Vec::from_iter(fissile.get("headers").text().lines().map(String::from));
    headers.extend([
        format!("X-Fissile-Call-Token: {TOKEN}"),
        "X-Fissile-Max-Calls: 1".into(),
        "X-Fissile-Timeout-Ms: 60000".into(),
    ]);
    headers
}

/// As a fetcher would, but with a token that is known here.
fn specialize(ns: &Namespace, pod: &Value, code: &str, entry_point: &str) {
    floor::place(ns, pod, code);
    let token = hex::encode(digest(&SHA256, TOKEN.as_bytes()));
    let order = json!({"filepath": floor::CODE_PATH, "functionName": entry_point});
    let status = Process::of(pod)
        .beside("curl")
        .args(["--silent", "--fail", "--data", &order.to_string()])
        .args(["--header", &format!("X-Fissile-Call-Token-Sha256: {token}")])
        .arg("http://127.0.0.1:8888/v2/specialize")
        .status();
    assert!(status.unwrap().success(), "{entry_point} does not load");
}

pub fn run(subjects: &[Subject]) -> Report {
    let fissile = &subjects[0];
    let ns = &fissile.ns;
    fissile.fill(2, json!({}));
    fissile.add(&["warm".into()], &json!({"concurrency": 1}));
    fissile.call("warm");
    let headers = routers_headers(fissile);
    let spec = json!({"poolsize": 2, "terminationGracePeriod": 2});
    ns.install(&[environment("floor", spec)]);
    fissile.wait_for_pool("floor", 2);
    let pods = ns.list("pods", "environmentName=floor");
    let app = code("warm") + APP;
    specialize(ns, &pods[0], &code("warm"), "main");
    specialize(ns, &pods[1], &app, "app");

    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("handler.py"), app).unwrap();
    let beside = address(&pods[0], GRANIAN_PORT);
    let cache = env::var("FISSILE_CACHE_DIR").unwrap();
    // Its worker ends with it.
    let mut command = Process::of(&pods[0]).beside("unshare");
    command
        .args(["--pid", "--fork", "--kill-child"])
        .arg(format!("{cache}/bench-packages/peers/bin/granian"))
        .args(["--interface=wsgi", "--blocking-threads=1", "handler:app"])
        .arg(format!("--host={}", beside.ip()))
        .arg(format!("--port={GRANIAN_PORT}"))
        .current_dir(folder.path());
    let granian = Daemon::start(&mut command, beside);

    let direct = |pod| (Process::of(pod), address(pod, 8888), "", &headers[..]);
    let routed = Process::of(&ns.part_of("warm", "pods"));
    let ways: [(Process, SocketAddr, &str, &[String]); 4] = [
        (Process::with_id(granian.id()), beside, "", &headers),
        direct(&pods[0]),
        direct(&pods[1]),
        (routed, fissile.router, "warm", &[]),
    ];
    let mut series = [
        "granian",
        "Fissile's runtime",
        "with the app",
        "behind a router",
    ]
    .map(|it| Series::new(format!("calls per CPU-second: {it}")));
    for round in 0..ROUNDS {
        for turn in in_turn(round, ways.len()) {
            let (server, address, path, headers) = &ways[turn];
            wait_for_quiet();
            let before = server.family_seconds();
            let calls = wrk_with(headers, *address, path, 1, SECONDS).calls;
            series[turn]
                .samples
                .push(calls / (server.family_seconds() - before));
        }
    }
    let [granian, handler, app, routed] = series.each_ref().map(Series::median);
    let mut report = Report::default();
    report.at_least("calls per CPU-second / granian's", handler / granian, 0.8);
    report.note("the same with the app", app / granian);
    report.note("the same behind a router", routed / granian);
    report.series = series.into();
    report
}
