//! Where a source notes its progress, for whoever passes it on to the trigger's state machine.

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    api::{
        common::Problem,
        reason::Reason,
        trigger::{Delivery, DeliveryResult},
    },
    protocol::trigger::Progress,
    support::clock::stamp,
};

#[derive(Clone)]
pub struct Reporter {
    progress: Arc<Mutex<Progress>>,
    changed: Arc<Notify>,
}

impl Reporter {
    pub fn new(id: &str) -> Self {
        let progress = Progress {
            id: id.into(),
            ..Default::default()
        };
        Self {
            progress: Arc::new(Mutex::new(progress)),
            changed: Arc::default(),
        }
    }

    pub fn note(&self, change: impl FnOnce(&mut Progress)) {
        change(&mut self.progress.lock());
        self.report_soon();
    }

    /// Counts as news, though nothing may have changed.
    pub fn report_soon(&self) {
        self.changed.notify_one();
    }

    pub fn source(&self, state: Result<(), Problem>) {
        self.note(|progress| progress.source = Some(state));
    }

    /// `Ok` and `Err` hold what is to be said of it.
    pub fn delivered(&self, outcome: Result<String, String>) {
        let (result, message) = match outcome {
            Ok(message) => (DeliveryResult::Succeeded, message),
            Err(message) => (DeliveryResult::Failed, message),
        };
        let delivery = Delivery {
            time: Some(stamp(Timestamp::now())),
            result,
            message: Problem::new(Reason::default(), message).message,
        };
        self.note(|progress| {
            if result == DeliveryResult::Succeeded {
                progress.succeeded += 1;
            } else {
                progress.failed += 1;
                progress.last_failure = Some(delivery.clone());
            }
            progress.last = Some(delivery);
            progress.stall = None;
        });
    }

    pub async fn news(&self) {
        self.changed.notified().await;
    }

    /// The progress so far. Its counts start again.
    pub fn take(&self) -> Progress {
        let mut progress = self.progress.lock();
        let taken = progress.clone();
        progress.succeeded = 0;
        progress.failed = 0;
        taken
    }
}
