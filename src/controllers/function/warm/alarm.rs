//! Waiting for a time of day.

use std::time::Duration;

use jiff::Timestamp;

use crate::{controllers::function::effect::Step, support::clock::age};

/// The wall clock may be corrected while a step waits.
const LONGEST_SLEEP: Duration = Duration::from_secs(600);

/// Whether `time` is at most `lead` away. If not, looks again when it is.
pub fn is_near(step: &mut Step, time: Timestamp, lead: Duration, now: Timestamp) -> bool {
    let left = age(now, time).saturating_sub(lead);
    if !left.is_zero() {
        step.again_in(left.min(LONGEST_SLEEP));
    }
    left.is_zero()
}

pub fn look_again_at(step: &mut Step, time: Timestamp, now: Timestamp) {
    step.again_in(age(now, time).min(LONGEST_SLEEP));
}
