//! The pods that a function's TimeTriggers are about to need.

use std::time::Duration;

use jiff::Timestamp;

use super::alarm::{is_near, look_again_at};
use crate::{
    api::{
        Function, TimeTrigger,
        time_trigger::{LATENESS, TimeTriggerStatus, TimerRun},
    },
    controllers::function::{effect::Step, view::View},
    engine::term,
    scheduler::StartTimes,
    support::{clock::age, count, kubernetes::Key},
};

/// As in [`crate::scheduler::Warmth`].
pub struct Ticks {
    pub start: u32,
    pub keep: u32,
    pub single_use_for: Option<Timestamp>,
}

pub fn near(
    step: &mut Step,
    function: &Function,
    targets: &[Key],
    view: &View,
    times: StartTimes,
    now: Timestamp,
) -> Ticks {
    let spec = &function.spec;
    let calls_per_pod = spec.slots_per_pod().max(spec.shared_slots_per_pod());
    let pods_for = |calls: usize| count(calls).div_ceil(calls_per_pod).min(spec.max_pods());
    let calling = |target| view.timers.find(&term("Function", target));
    let timers = Vec::from_iter(targets.iter().flat_map(calling));
    // Their ticks may all fall together.
    let lead = times.lead(pods_for(timers.len()));

    let mut coming = Vec::new();
    let mut running = 0;
    for status in timers.iter().filter_map(|timer| scheduled(timer)) {
        if let Some(tick) = coming_tick(step, status, lead, now) {
            coming.push(tick);
        } else if is_running(status, &view.settings.instance) {
            running += 1;
        }
    }
    // A run's call asks for a pod by itself, but may leave no room on it for the next tick's.
    let keep = pods_for(coming.len() + running);
    let start = if spec.once_only || coming.is_empty() {
        pods_for(coming.len())
    } else {
        keep
    };
    Ticks {
        start,
        keep,
        single_use_for: coming.into_iter().max().filter(|_| spec.once_only),
    }
}

/// The status of a timer that is going to tick as it says. One that is refused or suspended has
/// no next run.
fn scheduled(timer: &TimeTrigger) -> Option<&TimeTriggerStatus> {
    let status = timer.status.as_ref()?;
    let is_current =
        status.cron == timer.spec.cron && timer.spec.functionref.check_single().is_ok();
    (is_current && timer.metadata.deletion_timestamp.is_none()).then_some(status)
}

/// The next tick, from when its pod must start until it has been taken up.
fn coming_tick(
    step: &mut Step,
    status: &TimeTriggerStatus,
    mut lead: Duration,
    now: Timestamp,
) -> Option<Timestamp> {
    let next = status.next_run.as_ref()?.0;
    // However frequent the timer, `idletimeout` has half of each pause to itself.
    if let Some(last) = status.last_run.as_ref().and_then(|run| run.time.as_ref()) {
        lead = lead.min(age(last.0, next) / 2);
    }
    let too_late = next.checked_add(LATENESS).ok()?;
    if !is_near(step, next, lead, now) || now >= too_late {
        return None;
    }
    look_again_at(step, too_late, now);
    Some(next)
}

/// A run that an earlier leader took up makes no call, and neither does one that waits for a retry.
fn is_running(status: &TimeTriggerStatus, instance: &str) -> bool {
    let run = status.last_run.as_ref();
    status.runner == instance && run.is_some_and(TimerRun::is_calling)
}
