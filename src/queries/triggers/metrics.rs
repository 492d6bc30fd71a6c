//! The triggers' metrics. Consumers report theirs to the operator, so that no tenant's namespace
//! need be scraped.

use prometheus::{IntCounterVec, IntGaugeVec, Registry, opts};

use crate::{
    protocol::trigger::Progress,
    support::{admin::register, kubernetes::Key},
};

const TRIGGER: [&str; 2] = ["trigger_namespace", "trigger_name"];
const SUCCEEDED: &str = "succeeded";
const FAILED: &str = "failed";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TriggerKind {
    Timer,
    Watch,
    Queue,
}

impl TriggerKind {
    fn label(self) -> &'static str {
        match self {
            Self::Timer => "Timer",
            Self::Watch => "Watch",
            Self::Queue => "Queue",
        }
    }
}

#[derive(Clone)]
pub struct TriggerMetrics {
    deliveries: IntCounterVec,
    processed: IntCounterVec,
    lag: IntGaugeVec,
    in_flight: IntGaugeVec,
    subscribed: IntGaugeVec,
    missed: IntGaugeVec,
}

impl TriggerMetrics {
    pub fn new(registry: &Registry) -> prometheus::Result<Self> {
        let labels = |more: &[&'static str]| [&TRIGGER[..], more].concat();
        let counter = |name, help, more| {
            let counter = IntCounterVec::new(opts!(name, help), &labels(more))?;
            register(registry, counter)
        };
        let gauge = |name, help, more| {
            let gauge = IntGaugeVec::new(opts!(name, help), &labels(more))?;
            register(registry, gauge)
        };
        Ok(Self {
            deliveries: counter(
                "fissile_trigger_deliveries_total",
                "Events, by how they ended.",
                &["kind", "result"],
            )?,
            processed: counter(
                "fission_mqt_messages_processed_total",
                "Messages that were settled.",
                &[],
            )?,
            lag: gauge(
                "fission_mqt_message_lag",
                "Messages yet to be settled.",
                &["topic", "partition"],
            )?,
            in_flight: gauge("fission_mqt_inprocess", "Messages being worked on.", &[])?,
            subscribed: gauge(
                "fission_mqt_status",
                "1 while the consumer reaches its broker.",
                &[],
            )?,
            missed: gauge(
                "fissile_timer_missed_runs",
                "Ticks that were left out.",
                &[],
            )?,
        })
    }

    pub(super) fn count(&self, kind: TriggerKind, trigger: &Key, progress: &Progress) {
        let Key { namespace, name } = trigger;
        for (result, count) in [(SUCCEEDED, progress.succeeded), (FAILED, progress.failed)] {
            let labels = [namespace.as_str(), name, kind.label(), result];
            self.deliveries.with_label_values(&labels).inc_by(count);
            if kind == TriggerKind::Queue {
                self.processed
                    .with_label_values(&[namespace, name])
                    .inc_by(count);
            }
        }
    }

    pub(super) fn forget(&self, kind: TriggerKind, Key { namespace, name }: &Key) {
        for result in [SUCCEEDED, FAILED] {
            let labels = [namespace.as_str(), name, kind.label(), result];
            let _ = self.deliveries.remove_label_values(&labels);
        }
        if kind == TriggerKind::Queue {
            let _ = self.processed.remove_label_values(&[namespace, name]);
        }
    }

    pub fn reset_timers(&self) {
        self.missed.reset();
    }

    pub fn set_timer(&self, Key { namespace, name }: &Key, missed_runs: i64) {
        self.missed
            .with_label_values(&[namespace, name])
            .set(missed_runs);
    }

    pub fn reset_queues(&self) {
        self.lag.reset();
        self.in_flight.reset();
        self.subscribed.reset();
    }

    /// `progress` is `None` if the consumer is silent.
    pub fn set_queue(&self, trigger: &Key, topic: &str, progress: Option<&Progress>) {
        let Key { namespace, name } = trigger;
        let labels = [namespace, name];
        let is_subscribed = progress.is_some_and(|it| it.source == Some(Ok(())));
        self.subscribed
            .with_label_values(&labels)
            .set(is_subscribed.into());
        let Some(progress) = progress else { return };
        self.in_flight
            .with_label_values(&labels)
            .set(progress.in_flight.into());
        for (partition, lag) in &progress.lag {
            let labels = [namespace.as_str(), name, topic, &partition.to_string()];
            let lag = i64::try_from(*lag).unwrap_or(i64::MAX);
            self.lag.with_label_values(&labels).set(lag);
        }
    }
}
