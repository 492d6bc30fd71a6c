//! The operator's metrics. Names are Fission's where the meaning is the same.

use std::time::Duration;

use prometheus::{Histogram, IntCounterVec, IntGaugeVec, Registry, exponential_buckets, histogram_opts, opts};

use super::{action::MachineId, world::World};
use crate::support::{admin::register, kubernetes::Key};

pub struct Metrics {
    pub registry: Registry,
    pub writes: IntCounterVec,
    reconciles: IntCounterVec,
    cold_starts: IntCounterVec,
    cold_start_errors: IntCounterVec,
    specialization: Histogram,
    pool_ready: IntGaugeVec,
    pool_wanted: IntGaugeVec,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        let counter = |name, help, labels: &[&str]| register(&registry, IntCounterVec::new(opts!(name, help), labels)?);
        let pool = ["environment_namespace", "environment_name"];
        let gauge = |name, help| register(&registry, IntGaugeVec::new(opts!(name, help), &pool)?);
        let function = ["function_namespace", "function_name"];
        let buckets = exponential_buckets(0.001, 2.0, 16)?;
        let specialization = histogram_opts!("fissile_specialization_seconds", "From claim to loaded.", buckets);
        Ok(Self {
            writes: counter("fissile_api_writes_total", "Writes by the state machines.", &["kind"])?,
            reconciles: counter("fissile_reconciles_total", "Steps of the state machines.", &["machine", "result"])?,
            cold_starts: counter("fission_function_cold_starts_total", "Pods that loaded a function.", &function)?,
            cold_start_errors: counter("fission_function_cold_start_errors_total", "Pods that failed to.", &function)?,
            specialization: register(&registry, Histogram::with_opts(specialization)?)?,
            pool_ready: gauge("fissile_pool_ready_pods", "Generic pods that can be claimed.")?,
            pool_wanted: gauge("fissile_pool_wanted_pods", "The size that the pool is heading for.")?,
            registry,
        })
    }

    pub fn reconciled(&self, machine: MachineId, succeeded: bool) {
        self.reconciles
            .with_label_values(&[format!("{machine:?}").as_str(), if succeeded { "ok" } else { "retry" }])
            .inc();
    }

    /// `took` is `None` if the load failed.
    pub fn cold_start(&self, function: &Key, took: Option<Duration>) {
        let counter = if took.is_some() { &self.cold_starts } else { &self.cold_start_errors };
        counter.with_label_values(&[&function.namespace, &function.name]).inc();
        took.inspect(|took| self.specialization.observe(took.as_secs_f64()));
    }

    pub fn forget(&self, function: &Key) {
        for counter in [&self.cold_starts, &self.cold_start_errors] {
            let _ = counter.remove_label_values(&[&function.namespace, &function.name]);
        }
    }

    pub fn refresh(&self, world: &World) {
        self.pool_ready.reset();
        self.pool_wanted.reset();
        for environment in world.environments.all() {
            let (key, Some(status)) = (Key::of(&environment.metadata), &environment.status) else { continue };
            self.pool_ready.with_label_values(&[&key.namespace, &key.name]).set(status.ready_pods.into());
            self.pool_wanted.with_label_values(&[&key.namespace, &key.name]).set(status.wanted_pods.into());
        }
    }
}
