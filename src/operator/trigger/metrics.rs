//! The triggers' metrics. Consumers report theirs to the operator, so that no tenant's namespace need be scraped.

use prometheus::{IntCounterVec, IntGaugeVec, Registry, opts};

use super::queue::SILENCE;
use crate::{
    operator::{
        action::{MachineId, age},
        world::World,
    },
    protocol::trigger::Progress,
    support::{
        admin::register,
        kubernetes::{Key, uid},
    },
};

const TRIGGER: [&str; 2] = ["trigger_namespace", "trigger_name"];
const RESULTS: [&str; 2] = ["succeeded", "failed"];

pub struct TriggerMetrics {
    deliveries: IntCounterVec,
    processed: IntCounterVec,
    lag: IntGaugeVec,
    in_flight: IntGaugeVec,
    subscribed: IntGaugeVec,
    missed: IntGaugeVec,
    canaries: IntGaugeVec,
}

impl TriggerMetrics {
    pub fn new(registry: &Registry) -> prometheus::Result<Self> {
        let labels = |more: &[&'static str]| [&TRIGGER[..], more].concat();
        let counter = |name, help, more| {
            register(
                registry,
                IntCounterVec::new(opts!(name, help), &labels(more))?,
            )
        };
        let gauge = |name, help, more| {
            register(
                registry,
                IntGaugeVec::new(opts!(name, help), &labels(more))?,
            )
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
            canaries: gauge(
                "fissile_canary_percent",
                "The new function's share.",
                &["canary", "status"],
            )?,
        })
    }

    pub fn count(&self, machine: MachineId, trigger: &Key, progress: &Progress) {
        let (kind, Key { namespace, name }) = (format!("{machine:?}"), trigger);
        for (result, count) in RESULTS
            .into_iter()
            .zip([progress.succeeded, progress.failed])
        {
            self.deliveries
                .with_label_values(&[namespace, name, &kind, result])
                .inc_by(count);
            if machine == MachineId::Queue {
                self.processed
                    .with_label_values(&[namespace, name])
                    .inc_by(count);
            }
        }
    }

    pub fn forget(&self, machine: MachineId, Key { namespace, name }: &Key) {
        for result in RESULTS {
            let _ = self.deliveries.remove_label_values(&[
                namespace,
                name,
                &format!("{machine:?}"),
                result,
            ]);
        }
        if machine == MachineId::Queue {
            let _ = self.processed.remove_label_values(&[namespace, name]);
        }
    }

    /// A standby has none of these.
    pub fn refresh(&self, world: &World, now: jiff::Timestamp) {
        [
            &self.lag,
            &self.in_flight,
            &self.subscribed,
            &self.missed,
            &self.canaries,
        ]
        .into_iter()
        .for_each(IntGaugeVec::reset);
        if !world.ledger.lock().is_active() {
            return;
        }
        for trigger in world.queues.all() {
            let (Key { namespace, name }, runs) = (Key::of(&trigger.metadata), world.runs.lock());
            let run = runs
                .get(uid(&trigger.metadata))
                .filter(|run| run.heard.is_some_and(|at| age(at, now) < SILENCE));
            let subscribed = run.is_some_and(|run| run.progress.source == Some(Ok(())));
            self.subscribed
                .with_label_values(&[&namespace, &name])
                .set(subscribed.into());
            let Some(progress) = run.map(|run| &run.progress) else {
                continue;
            };
            self.in_flight
                .with_label_values(&[&namespace, &name])
                .set(progress.in_flight.into());
            for (partition, lag) in &progress.lag {
                let labels = [
                    &namespace,
                    &name,
                    &trigger.spec.topic,
                    &partition.to_string(),
                ];
                self.lag
                    .with_label_values(&labels)
                    .set(i64::try_from(*lag).unwrap_or(i64::MAX));
            }
        }
        for timer in world.timers.all() {
            let (Key { namespace, name }, Some(status)) = (Key::of(&timer.metadata), &timer.status)
            else {
                continue;
            };
            self.missed
                .with_label_values(&[namespace, name])
                .set(status.missed_runs);
        }
        for canary in world.canaries.all() {
            let (Key { namespace, name }, Some(status)) =
                (Key::of(&canary.metadata), &canary.status)
            else {
                continue;
            };
            let labels = [
                namespace,
                canary.spec.trigger.clone(),
                name,
                format!("{:?}", status.status).to_lowercase(),
            ];
            self.canaries
                .with_label_values(&labels)
                .set(status.percent.into());
        }
    }
}
