//! Makes a tick's call.

use tokio::time::Instant;

use super::effect::Tick;
use crate::{
    api::TimeTrigger,
    delivery::{Event, Policy, headers},
    queries::triggers::Tasks,
};

pub fn start(tasks: &Tasks<TimeTrigger>, tick: Tick) {
    let event = Event {
        method: tick.method,
        target: tick.target,
        headers: headers([
            ("x-fission-timer-name", tick.trigger.key.name.as_bytes()),
            ("x-fission-timer-time", tick.time.as_bytes()),
        ]),
        body: Default::default(),
    };
    let policy = Policy {
        give_up: Some(Instant::now() + tick.patience),
        ..Default::default()
    };
    tasks.start(
        &tick.trigger,
        &tick.time,
        &tick.function,
        |courier| async move {
            courier.announce(&event, policy).await;
        },
    );
}
