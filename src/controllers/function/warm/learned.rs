//! `idlePolicy: learned`: whether the function's history wants a pod now, and that in words.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    controllers::function::effect::Step,
    scheduler::{History, StartTimes},
    support::clock::clock_seconds,
};

/// Keeps a step from coming back a rounding error too early, again and again.
const ROUNDING: Duration = Duration::from_millis(1);
/// The status names no more of the times at which calls are expected.
const MOST_NAMED: usize = 3;

/// Looks again when the answer changes. After the last hold, only a call can change it.
pub fn holds(step: &mut Step, history: &History, times: StartTimes, now: Timestamp) -> bool {
    let now = clock_seconds(now);
    let holds = history.pauses.holds(times.lead(1).as_secs_f64());
    let Some(hold) = holds.into_iter().flatten().find(|hold| now < hold.end) else {
        return false;
    };
    let is_held = hold.start <= now;
    let change = if is_held { hold.end } else { hold.start };
    let left = Duration::try_from_secs_f64(change - now).unwrap_or_default();
    step.again_in(left + ROUNDING);
    is_held
}

pub fn explain(history: Option<&History>) -> String {
    let summary = history.and_then(|history| history.summary.split_first());
    let Some((kept, later)) = summary else {
        return "by idletimeout, until it has seen enough pauses between calls".into();
    };
    let kept = format!("its last pod stays for about {}", roughly(kept.end));
    if later.is_empty() {
        return format!("{kept}, since its longer pauses are too rare or irregular to wait out");
    }
    let mut times: Vec<_> = later
        .iter()
        .map(|likely| roughly(likely.start.midpoint(likely.end)))
        .collect();
    times.dedup();
    if times.len() > MOST_NAMED {
        times.truncate(MOST_NAMED);
        times.push("more".into());
    }
    let times = times.join(" or ");
    format!("{kept}, and one is loaded ahead, since calls often come after about {times}")
}

/// So coarse that a steady rhythm keeps its words.
fn roughly(seconds: f64) -> String {
    let minutes = seconds / 60.0;
    if seconds < 55.0 {
        format!("{} s", (seconds / 10.0).round() * 10.0)
    } else if minutes < 120.0 {
        format!("{} min", minutes.round())
    } else {
        format!("{} h", (minutes / 60.0).round())
    }
}
