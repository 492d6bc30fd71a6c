//! Pods that are loaded ahead of their calls.

use jiff::{SignedDuration, Timestamp};

use crate::harness::*;

/// A timer's call fails unless the code was loaded before the tick.
const PUNCTUAL: &str = r#"
from datetime import UTC, datetime
from flask import request

LOADED = datetime.now(UTC)

def main():
    tick = datetime.fromisoformat(request.headers["X-Fission-Timer-Time"])
    return f"loaded at {LOADED}", 200 if LOADED < tick else 500
"#;

/// A whole second that is about this far away, and a daily schedule for it.
fn daily_in(seconds: i64) -> (Timestamp, String) {
    let tick = Timestamp::from_second(Timestamp::now().as_second() + seconds).unwrap();
    (tick, tick.strftime("%S %M %H * * *").to_string())
}

#[test]
fn a_tick_finds_its_function_loaded_even_with_no_idle_time() {
    let ns = Namespace::new("ahead");
    let spec = json!({"code": PUNCTUAL, "idletimeout": 0});
    ns.deploy(&[python(1), function("job", spec)]);
    let (_, cron) = daily_in(6);
    let timer = json!({"cron": cron, "functionref": {"name": "job"}});
    ns.apply(&[object("TimeTrigger", "timer", timer)]);
    let timer = ns.wait("timetrigger/timer", "has run", |timer| {
        !["", "Running"].contains(&timer.text("/status/lastRun/result"))
    });
    assert_has(&timer["status"]["lastRun"], json!({"result": "Succeeded"}));
    ns.wait_serving("job", 0);
}

#[test]
fn a_window_has_its_pods_before_it_opens_and_gives_them_up_when_it_closes() {
    let ns = Namespace::new("window");
    ns.deploy(&[python(2), function("shop", json!({}))]);
    let (opens, start) = daily_in(7);
    let window = json!({"name": "sale", "start": start, "duration": "3s", "target": 2});
    let asked = json!({"target": 1, "windows": [window]});
    let spec = json!({"idletimeout": 0, "provisionedConcurrency": asked});
    ns.apply(&[function("shop", spec)]);
    let pods = ns.wait_serving("shop", 2);
    assert!(Timestamp::now() < opens, "they came after {opens}");

    let shop = ns.wait("function/shop", "has its window open", |shop| {
        shop["status"]["provisionedReady"] == 2
    });
    assert_mentions(shop.text("/status/decisions/provisioned"), "sale");
    assert!(ns.wait_serving("shop", 1).is_subset(&pods));
    assert!(Timestamp::now() >= opens + SignedDuration::from_secs(3));
}
