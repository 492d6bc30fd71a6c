//! The bounds on a function's time and memory.

use std::{net::TcpListener, time::Instant};

use crate::{harness::*, replicas::*};

/// Holds a connection to the test open for as long as its process lives, and never returns.
const ENDLESS: &str = "import socket, time
from flask import request
def main():
    with socket.create_connection((request.args['host'], int(request.args['port']))):
        time.sleep(600)
";

#[test]
fn work_past_its_deadline_ends_within_five_seconds_however_long_the_grace_period() {
    let ns = Namespace::new("deadline");
    let patient = environment("python", json!({"terminationGracePeriod": 90}));
    ns.deploy(&[
        patient,
        function("job", json!({"code": ENDLESS, "functionTimeout": 2})),
    ]);
    let listener = TcpListener::bind((*NODE, 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    ns.call(&format!("/job?host={}&port={port}", *NODE))
        .assert_error(504, "function_timeout");
    let deadline = Instant::now();
    let (witness, _) = listener.accept().unwrap();
    witness.set_read_timeout(Some(seconds(5))).unwrap();
    assert!(
        matches!(witness.peek(&mut [0]), Ok(0)),
        "the handler still runs"
    );
    println!("it ended {:?} after its deadline", deadline.elapsed());
}

#[test]
fn work_after_the_reply_that_outlasts_its_bound_is_counted_and_recorded() {
    let ns = Namespace::new("background");
    let code = "import threading, time\ndef main():\n    threading.Thread(target=time.sleep, args=[600]).start()\n    return ''";
    let brief = environment("python", json!({"terminationGracePeriod": 12}));
    ns.deploy(&[
        brief,
        function("job", json!({"code": code, "idletimeout": 0})),
    ]);
    assert_eq!(ns.call("/job").status, 200);
    ns.wait("fsr/job", "has the cut", |record| {
        record["status"]["failures"][0]["reason"] == "BackgroundWorkCut"
    });
    let cuts = |pod: &Value| metric(pod, "fissile_background_work_cut_total", &ns.name).unwrap();
    assert_eq!(role_pods("operator").iter().map(cuts).sum::<f64>(), 1.0);
}

#[test]
fn a_new_environment_has_limits_and_a_functions_own_is_in_force_before_its_code_loads() {
    let ns = Namespace::new("limits");
    let code = probe_with(super::fitting::LIMIT_AT_LOAD);
    let asking = |name, resources| function(name, json!({"code": code, "resources": resources}));
    ns.deploy(&[
        python(3),
        asking("default", json!({})),
        asking("lower", json!({"limits": {"memory": "128Mi"}})),
        asking("higher", json!({"limits": {"memory": "3Gi"}})),
    ]);
    let pool = ns.list("pods", "managed=true");
    assert_eq!(
        pool[0]["spec"]["containers"][0]["resources"]["limits"]["ephemeral-storage"],
        "4Gi"
    );
    for (name, mebibytes) in [("default", 2048), ("lower", 128), ("higher", 3072)] {
        assert_eq!(ns.call(&format!("/{name}")).json()["version"], mebibytes);
    }
    assert_eq!(ns.call("/lower/allocate?mebibytes=400").status, 502);
}
