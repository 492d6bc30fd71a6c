//! Callers that leave work behind.

use std::{io::Write, thread, time::Instant};

use super::Tenant;
use crate::harness::*;

const POSTS: usize = 200;
const POST_BYTES: usize = 300_000;

pub fn manifests() -> Vec<Value> {
    let slow_to_stop = include_str!("../../harness/slow_to_stop.py");
    vec![
        function("busy", json!({"concurrency": 1})),
        function(
            "stream",
            json!({"code": slow_to_stop, "concurrency": 1, "functionTimeout": 3}),
        ),
    ]
}

/// If all were run they would take a minute.
pub fn abandoned_posts(tenant: &Tenant) {
    let ns = &tenant.ns;
    ns.call("/busy").text();
    let body = vec![b'x'; POST_BYTES];
    let length = format!("Content-Length: {POST_BYTES}");
    let post = |_| {
        let mut socket = ns.begin("POST", "/busy/sleep?seconds=0.3", &[&length]);
        socket.set_write_timeout(Some(seconds(10))).unwrap();
        socket.write_all(&body).unwrap();
        thread::sleep(seconds(1) / 200);
        socket
    };
    let posts: Vec<_> = (0..POSTS).map(post).collect();
    thread::sleep(seconds(1));
    drop(posts);
    let live = ns.call("/busy");
    println!("         the next live call took {:.1?}", live.elapsed);
    assert!(live.status == 200 && live.elapsed < seconds(2), "{live:?}");
}

/// With a limit of 1, generators do not pile up, and one that never ends costs its pod.
pub fn hang_ups(tenant: &Tenant) {
    let hang_up = |seconds: f64| {
        let first = tenant
            .ns
            .request("GET", &format!("/stream?seconds={seconds}"))
            .events()
            .next()
            .unwrap()
            .unwrap();
        serde_json::from_str::<Value>(&first).unwrap()
    };
    let first = hang_up(0.3);
    for _ in 0..7 {
        assert_eq!(hang_up(0.3), json!({"pod": first["pod"], "running": 1}));
    }
    tenant.ns.hang_up_on_a_stuck_handler("/stream");
    let began = Instant::now();
    within(
        seconds(10),
        "the stuck pod is deleted",
        || tenant.ns.is_live(first.text("/pod")),
        |live| !live,
    );
    println!(
        "         the stuck pod was deleted after {:.1?}",
        began.elapsed()
    );
    assert_ne!(hang_up(0.0)["pod"], first["pod"]);
}
