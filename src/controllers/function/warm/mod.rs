//! The pods that a function has with no call asking: provisioned ones ([`provision`]), those for a
//! timer's tick ([`ticks`]), and one for a call that its history expects ([`learned`]).
//!
//! All follows from the time and from what is cached, so nothing is written as a pod is loaded
//! ahead, and a new leader goes on from there.

mod alarm;
mod learned;
mod provision;
mod ticks;

use std::time::Duration;

use jiff::Timestamp;

pub use self::provision::Provision;
use super::{effect::Step, view::View};
use crate::{
    api::{Function, FunctionServiceRecord},
    scheduler::{FunctionView, StartTimes, Warmth},
    support::kubernetes::Key,
};

/// The time to start a function, until one start has been measured.
const FIRST_GUESS: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Warming {
    pub warmth: Warmth,
    pub provision: Provision,
    /// For `status.decisions.idle`.
    pub explanation: String,
}

/// `targets` are the names by which calls reach it.
pub fn decide(
    step: &mut Step,
    function: &Function,
    targets: &[Key],
    state: &FunctionView,
    record: Option<&FunctionServiceRecord>,
    view: &View,
    now: Timestamp,
) -> Warming {
    // A pod that was started ahead is a new measurement. If that were to say that it came too
    // early, it would be dropped again.
    let times = state.warmth.times;
    let times = times.unwrap_or_else(|| measured(state, record));
    let time_of_day = view.time_of_day(now);
    let provision = provision::at(step, function, times, time_of_day);
    let ticks = ticks::near(step, function, targets, view, times, time_of_day);
    let learns = function.spec.learns_idle_time();
    let history = state.history.as_ref().filter(|_| learns);
    let is_held = history.is_some_and(|history| learned::holds(step, history, times, now));

    let expected = provision.coming.max(is_held.into());
    let keep = expected.max(ticks.keep);
    Warming {
        warmth: Warmth {
            start: expected.max(ticks.start),
            keep,
            single_use_for: ticks.single_use_for,
            learns,
            times: (keep > 0).then_some(times),
        },
        provision,
        explanation: if learns {
            learned::explain(history)
        } else {
            String::new()
        },
    }
}

fn measured(state: &FunctionView, record: Option<&FunctionServiceRecord>) -> StartTimes {
    let stored = record.and_then(|record| record.status.as_ref()?.last_start.as_ref());
    let last = state.last_start.as_ref().or(stored);
    let start = last.map_or(FIRST_GUESS, |last| {
        let stages = [last.pod_micros, last.fetch_micros, last.load_micros];
        Duration::from_micros(stages.into_iter().map(u64::from).sum())
    });
    StartTimes {
        start,
        pod: state.pod_time,
    }
}
