//! Where a source notes its progress, for whoever passes it on to the trigger's state machine.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    api::{
        common::Problem,
        trigger::{Delivery, DeliveryResult},
    },
    protocol::trigger::Progress,
};

#[derive(Clone)]
pub struct Reporter(Arc<(Mutex<Progress>, Notify)>);

/// The API keeps whole seconds.
pub fn now() -> Option<Time> {
    Timestamp::from_second(Timestamp::now().as_second())
        .ok()
        .map(Time)
}

impl Reporter {
    pub fn new(id: &str) -> Self {
        Self(Arc::new((
            Mutex::new(Progress {
                id: id.into(),
                ..Default::default()
            }),
            Notify::new(),
        )))
    }

    pub fn note(&self, change: impl FnOnce(&mut Progress)) {
        change(&mut self.0.0.lock());
        self.0.1.notify_one();
    }

    pub fn source(&self, state: Result<(), Problem>) {
        self.note(|progress| progress.source = Some(state));
    }

    /// `Ok` and `Err` hold what is to be said of it.
    pub fn delivered(&self, outcome: Result<String, String>) {
        let result = if outcome.is_ok() {
            DeliveryResult::Succeeded
        } else {
            DeliveryResult::Failed
        };
        let (Ok(message) | Err(message)) = outcome;
        let delivery = Delivery {
            time: now(),
            result,
            message: Problem::new("", message).message,
        };
        self.note(|progress| {
            if result == DeliveryResult::Succeeded {
                progress.succeeded += 1;
            } else {
                progress.failed += 1;
                progress.last_failure = Some(delivery.clone());
            }
            (progress.last, progress.stall) = (Some(delivery), None);
        });
    }

    pub async fn news(&self) {
        self.0.1.notified().await;
    }

    /// The progress so far. Its counts start again.
    pub fn take(&self) -> Progress {
        let mut progress = self.0.0.lock();
        let taken = progress.clone();
        (progress.succeeded, progress.failed) = (0, 0);
        taken
    }
}
