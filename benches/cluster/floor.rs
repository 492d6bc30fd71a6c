//! The least that a cold start could cost: specialize and a first call, with the code already in
//! place and no network in between. Like a cold call, it opens one new connection, with the same
//! client.

use std::{
    env,
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use crate::{
    harness::*,
    process::Process,
    subject::{code, prepare_client},
};

pub const CODE_PATH: &str = "/userfunc/deployarchive";

/// The pod is of the Environment `floor`.
pub fn place(ns: &Namespace, pod: &Value, code: &str) {
    let script = format!(r#"printf %s "$0" > {CODE_PATH}"#);
    let exec = ["exec", pod.name(), "--container=floor", "--"];
    ns.kubectl(&[&exec[..], &["sh", "-c", &script, code]].concat());
}

/// The runtime accepts specialize from loopback only, so this program runs again in the pod's
/// network namespace.
pub fn time(ns: &Namespace, pod: &Value) -> Duration {
    place(ns, pod, &code("floor"));
    let output = Process::of(pod)
        .beside(env::current_exe().unwrap())
        .arg("--time-floor")
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "timing the floor failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Duration::from_nanos(
        String::from_utf8_lossy(&output.stdout)
            .trim()
            .parse()
            .unwrap(),
    )
}

/// Prints the nanoseconds.
pub fn print() {
    let runtime = SocketAddr::from((Ipv4Addr::LOCALHOST, 8888));
    let connection = client();
    let specialize = Call::new("POST", runtime, "/v2/specialize")
        .header("content-type", "application/json")
        .body(json!({"filepath": CODE_PATH, "functionName": ""}).to_string())
        .via(&connection);
    let call = Call::new("GET", runtime, "/").via(&connection);
    prepare_client();
    let specialized = specialize.send();
    let reply = call.send();
    assert_eq!(specialized.status, 200, "{specialized:?}");
    assert_eq!(reply.text(), "floor");
    println!("{}", (specialized.elapsed + reply.elapsed).as_nanos());
}
