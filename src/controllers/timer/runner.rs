//! Makes an attempt's call.

use tokio::time::Instant;

use super::effect::Attempt;
use crate::{
    api::TimeTrigger,
    delivery::{Event, Policy, cloud_event::CloudEvent, headers},
    queries::triggers::Tasks,
};

pub fn start(tasks: &Tasks<TimeTrigger>, attempt: Attempt) {
    let number = attempt.number.to_string();
    let mut pairs = vec![
        ("x-fission-timer-name", attempt.trigger.key.name.as_bytes()),
        ("x-fission-timer-time", attempt.time.as_bytes()),
        ("x-fission-timer-attempt", number.as_bytes()),
    ];
    if attempt.manual {
        pairs.push(("x-fission-timer-manual", b"true"));
    }
    let mut event = Event {
        method: attempt.method,
        target: attempt.target,
        headers: headers(pairs),
        body: Default::default(),
    };
    if attempt.cloud_events {
        let type_ = if attempt.manual {
            "timer.manual"
        } else {
            "timer.tick"
        };
        let described = CloudEvent {
            plural: "timetriggers",
            trigger: &attempt.trigger.key,
            type_,
            id: &format!("{type_}/{}", attempt.time),
            subject: "",
            time: &attempt.time,
        };
        described.describe(&mut event.headers);
    }
    let policy = Policy {
        give_up: Some(Instant::now() + attempt.patience),
        ..Default::default()
    };
    tasks.start(
        &attempt.trigger,
        &attempt.id,
        &attempt.function,
        |courier| async move {
            courier.announce(&event, policy).await;
        },
    );
}
