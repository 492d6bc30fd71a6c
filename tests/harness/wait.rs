//! Waiting on conditions.

use std::{
    fmt::Debug,
    thread,
    time::{Duration, Instant},
};

/// Observations compete with the cluster for the processor.
const POLL: Duration = Duration::from_millis(250);

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Returns the first observation that is accepted. Fails after a minute, showing the last one.
#[track_caller]
pub fn until<T: Debug>(what: &str, observe: impl FnMut() -> T, accept: impl Fn(&T) -> bool) -> T {
    within(seconds(60), what, observe, accept)
}

/// As [`until`], where the deadline is part of what is tested.
#[track_caller]
pub fn within<T: Debug>(
    limit: Duration,
    what: &str,
    mut observe: impl FnMut() -> T,
    accept: impl Fn(&T) -> bool,
) -> T {
    let start = Instant::now();
    loop {
        let seen = observe();
        if accept(&seen) {
            return seen;
        }
        assert!(
            start.elapsed() < limit,
            "waited {limit:?} until {what}; last saw {seen:?}"
        );
        thread::sleep(POLL);
    }
}

/// Fails unless every observation during `span` is accepted.
#[track_caller]
pub fn throughout<T: Debug>(
    span: Duration,
    what: &str,
    mut observe: impl FnMut() -> T,
    accept: impl Fn(&T) -> bool,
) {
    let start = Instant::now();
    while start.elapsed() < span {
        let seen = observe();
        assert!(
            accept(&seen),
            "expected that {what}, but after {:?} saw {seen:?}",
            start.elapsed()
        );
        thread::sleep(POLL);
    }
}
