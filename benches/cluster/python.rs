//! What the Python runtime costs for a warm call, beside the same Flask handler on granian, with one
//! worker and one thread for calls. Both get the same headers, and the router's CPU is not counted.

use std::{env, fs, process::Command};

use crate::{
    harness::*,
    load::wrk_with,
    measure::{Series, in_turn, wait_for_quiet},
    process::Process,
    report::Report,
    subject::{Subject, code},
};

const ROUNDS: usize = 5;
const SECONDS: u32 = 2;
const HEADERS: &str = r#"
from flask import request

def main():
    return "\n".join(f"{name}: {value}" for name, value in request.headers)
"#;
const APP: &str = r#"
import flask

app = flask.Flask(__name__)
app.add_url_rule("/warm", view_func=main)
"#;

pub fn run(subjects: &[Subject]) -> Report {
    let fissile = &subjects[0];
    fissile.fill(2, json!({}));
    fissile.add(&["warm".into()], &json!({"concurrency": 1}));
    fissile.call("warm");
    fissile
        .ns
        .apply(&[fissile.package("headers", literal(HEADERS))]);
    fissile
        .ns
        .apply(&fissile.function("headers", "headers", json!({})));
    fissile.wait_for_route("headers");
    let headers = Vec::from_iter(fissile.get("headers").text().lines().map(String::from));

    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("handler.py"), code("warm") + APP).unwrap();
    let address = unused_address();
    let cache = env::var("FISSILE_CACHE_DIR").unwrap();
    // Its worker ends with it.
    let mut command = Command::new("unshare");
    command
        .args(["--pid", "--fork", "--kill-child"])
        .arg(format!("{cache}/bench-packages/peers/bin/granian"))
        .args(["--interface=wsgi", "--blocking-threads=1", "handler:app"])
        .arg(format!("--host={}", address.ip()))
        .arg(format!("--port={}", address.port()))
        .current_dir(folder.path());
    let granian = Daemon::start(&mut command, address);

    let runtime = Process::of(&fissile.ns.part_of("warm", "pods"));
    let ways = [
        (runtime, fissile.router, &[][..]),
        (Process::with_id(granian.id()), address, &headers[..]),
    ];
    let mut series = ["Fissile's runtime", "granian"]
        .map(|it| Series::new(format!("calls per CPU-second: {it}")));
    for round in 0..ROUNDS {
        for turn in in_turn(round, ways.len()) {
            let (server, address, headers) = &ways[turn];
            wait_for_quiet();
            let before = server.family_seconds();
            let calls = wrk_with(headers, *address, "warm", 1, SECONDS).calls;
            series[turn]
                .samples
                .push(calls / (server.family_seconds() - before));
        }
    }
    let mut report = Report::default();
    report.at_least(
        "calls per CPU-second / granian's",
        series[0].median() / series[1].median(),
        0.8,
    );
    report.series = series.into();
    report
}
