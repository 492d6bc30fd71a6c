//! How many asynchronous calls pass in a second, and how soon one starts.

use std::{thread::sleep, time::Duration};

use super::fixtures::*;
use crate::{
    harness::*,
    measure::{Series, wait_for_quiet},
};

const FLOOD_SECONDS: u32 = 10;
const ROUNDS: usize = 3;
const SINGLE_CALLS: usize = 200;

/// From the first request until the function has had the last.
pub fn throughput(ns: &Namespace, database: &str) -> Series {
    let mut series = Series::new(format!("calls accepted and delivered a second, {database}"));
    let count = || ns.call("/trivial/count").json();
    let calls = |count: &Value| count["calls"].as_f64().unwrap();
    for _ in 0..ROUNDS {
        wait_for_quiet();
        let before = calls(&count());
        let start = unix_milliseconds();
        let (accepted, was_refused) = flood(ns, "/trivial", FLOOD_SECONDS);
        assert!(!was_refused);
        let end = within(seconds(300), "all are delivered", count, |it| {
            calls(it) - before >= accepted
        });
        series
            .samples
            .push(accepted / (end["last"].as_f64().unwrap() - start) * 1000.0);
    }
    series
}

/// From the 202 to the handler's start, which is 0 if that comes first. And from the request.
pub fn start_delay(ns: &Namespace, when: &str) -> [Series; 2] {
    let mut from_answer = Series::new(format!("from 202 to the call's start, ms: {when}"));
    let mut from_request = Series::new(format!("from the request to its start, ms: {when}"));
    let client = client();
    for _ in 0..SINGLE_CALLS {
        sleep(Duration::from_millis(20));
        let sent = unix_milliseconds();
        let reply = ns
            .request("POST", "/trivial")
            .header(ASYNC.0, ASYNC.1)
            .via(&client)
            .send();
        let answered = unix_milliseconds();
        assert_eq!(reply.status, 202, "{reply:?}");
        // Asking at once would compete with the call.
        sleep(Duration::from_millis(10));
        let outcome = ns
            .call(&format!("{}&wait=60", reply.header("location")))
            .json();
        let started: f64 = outcome.text("/response/body").parse().unwrap();
        from_answer.samples.push((started - answered).max(0.0));
        from_request.samples.push(started - sent);
    }
    [from_answer, from_request]
}
