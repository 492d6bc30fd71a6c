//! Scales a Deployment that runs on its calls in flight, in the place of an HPA.

use jiff::Timestamp;

use super::effect::Step;
use crate::{
    api::function::ExecutionStrategy,
    protocol::router::REPORT_PERIOD,
    scheduler::{FALL, FunctionView},
};

pub fn pods_for(calls: u32, strategy: &ExecutionStrategy) -> u32 {
    calls
        .div_ceil(strategy.target_in_flight.max(1))
        .clamp(strategy.fewest_running(), strategy.most())
}

/// Up at once. Down only on what every router has reported for all of [`FALL`].
pub fn wanted(
    step: &mut Step,
    current: u32,
    strategy: &ExecutionStrategy,
    state: &FunctionView,
    now: Timestamp,
) -> u32 {
    let (steady, peak) = state.load.range(now);
    if peak > 0 || current > strategy.fewest_running() {
        step.again_in(REPORT_PERIOD / 2);
    }
    let informed = state
        .all_heard_since
        .is_some_and(|since| step.elapsed(since, FALL, now));
    let most = if informed {
        pods_for(peak, strategy)
    } else {
        strategy.most()
    };
    current.min(most).max(pods_for(steady, strategy))
}

pub fn explain(replicas: u32, strategy: &ExecutionStrategy) -> String {
    let target = u64::from(strategy.target_in_flight);
    let span = FALL.as_secs();
    match replicas {
        0 => "0, until a call comes".into(),
        _ if replicas <= strategy.fewest_running() => {
            let limit = if replicas < strategy.most() {
                "the fewest"
            } else {
                "MaxScale"
            };
            format!(
                "{replicas}, {limit}, for a load in flight of up to {}",
                u64::from(replicas) * target
            )
        }
        _ => {
            let limit = if replicas < strategy.most() {
                ""
            } else {
                ", MaxScale"
            };
            format!(
                "{replicas}{limit}: the load in flight was over {} within {span} s",
                u64::from(replicas - 1) * target
            )
        }
    }
}
