//! The operator's metrics. Names are Fission's where the meaning is the same.

use prometheus::{
    HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Registry, exponential_buckets,
    histogram_opts, opts,
};

use super::{action::MachineId, trigger::metrics::TriggerMetrics, world::World};
use crate::{
    protocol::router::Stages,
    support::{admin::register, kubernetes::Key},
};

pub struct Metrics {
    pub registry: Registry,
    pub writes: IntCounterVec,
    pub triggers: TriggerMetrics,
    reconciles: IntCounterVec,
    cold_starts: IntCounterVec,
    cold_start_errors: IntCounterVec,
    cuts: IntCounterVec,
    stages: HistogramVec,
    leader: IntGauge,
    pool_ready: IntGaugeVec,
    pool_wanted: IntGaugeVec,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        let counter = |name, help, labels: &[&str]| {
            register(&registry, IntCounterVec::new(opts!(name, help), labels)?)
        };
        let pool = ["environment_namespace", "environment_name"];
        let gauge = |name, help| register(&registry, IntGaugeVec::new(opts!(name, help), &pool)?);
        let function = ["function_namespace", "function_name"];
        let buckets = exponential_buckets(0.00025, 2.0, 20)?;
        let stages = histogram_opts!(
            "fissile_cold_start_seconds",
            "Cold starts, by stage.",
            buckets
        );
        Ok(Self {
            writes: counter(
                "fissile_api_writes_total",
                "Writes by the state machines.",
                &["kind"],
            )?,
            reconciles: counter(
                "fissile_reconciles_total",
                "Steps of the state machines.",
                &["machine", "result"],
            )?,
            cold_starts: counter(
                "fission_function_cold_starts_total",
                "Pods that loaded a function.",
                &function,
            )?,
            cold_start_errors: counter(
                "fission_function_cold_start_errors_total",
                "Pods that failed to.",
                &function,
            )?,
            cuts: counter(
                "fissile_background_work_cut_total",
                "Pods that ended with work running.",
                &function,
            )?,
            stages: register(&registry, HistogramVec::new(stages, &["stage"])?)?,
            leader: register(
                &registry,
                IntGauge::new("fissile_operator_leader", "1 on the replica that acts.")?,
            )?,
            pool_ready: gauge(
                "fissile_pool_ready_pods",
                "Generic pods that can be claimed.",
            )?,
            pool_wanted: gauge(
                "fissile_pool_wanted_pods",
                "The size that the pool is heading for.",
            )?,
            triggers: TriggerMetrics::new(&registry)?,
            registry,
        })
    }

    pub fn reconciled(&self, machine: MachineId, succeeded: bool) {
        self.reconciles
            .with_label_values(&[
                format!("{machine:?}").as_str(),
                if succeeded { "ok" } else { "retry" },
            ])
            .inc();
    }

    /// `stages` is `None` if the load failed.
    pub fn cold_start(&self, function: &Key, stages: Option<Stages>) {
        let counter = if stages.is_some() {
            &self.cold_starts
        } else {
            &self.cold_start_errors
        };
        counter
            .with_label_values(&[&function.namespace, &function.name])
            .inc();
        for (stage, took) in stages.into_iter().flat_map(Stages::named) {
            self.stages
                .with_label_values(&[stage])
                .observe(took.as_secs_f64());
        }
    }

    pub fn background_work_cut(&self, function: &Key) {
        self.cuts
            .with_label_values(&[&function.namespace, &function.name])
            .inc();
    }

    pub fn forget(&self, function: &Key) {
        for counter in [&self.cold_starts, &self.cold_start_errors, &self.cuts] {
            let _ = counter.remove_label_values(&[&function.namespace, &function.name]);
        }
    }

    pub fn refresh(&self, world: &World, now: jiff::Timestamp) {
        self.triggers.refresh(world, now);
        self.leader.set(world.ledger.lock().is_active().into());
        self.pool_ready.reset();
        self.pool_wanted.reset();
        for environment in world.environments.all() {
            let (key, Some(status)) = (Key::of(&environment.metadata), &environment.status) else {
                continue;
            };
            self.pool_ready
                .with_label_values(&[&key.namespace, &key.name])
                .set(status.ready_pods.into());
            self.pool_wanted
                .with_label_values(&[&key.namespace, &key.name])
                .set(status.wanted_pods.into());
        }
    }
}
