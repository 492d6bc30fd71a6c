//! When a function, or one of its pods, counts as idle.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    engine::Step,
    protocol::router::REPORT_PERIOD,
    scheduler::FunctionView,
    support::{clock::age, seconds},
};

/// Whether every router has reported a quiet `timeout` since `last_used`. If not, looks again when
/// one might have.
pub fn is_idle<Effect>(
    step: &mut Step<Effect>,
    state: &FunctionView,
    last_used: Timestamp,
    timeout: u32,
) -> bool {
    let left = match state.heard_until {
        Some(heard) if !state.in_demand => seconds(timeout).checked_sub(age(last_used, heard)),
        _ => Some(Duration::ZERO),
    };
    if let Some(left) = left {
        step.again_in(left.max(REPORT_PERIOD));
    }
    left.is_none()
}
