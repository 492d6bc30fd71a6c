//! The size of each pool, as its Environment's status has it.

use prometheus::{IntGaugeVec, Registry, opts};

use crate::{
    api::Environment,
    engine::Cache,
    support::{admin::register, kubernetes::Key},
};

pub struct Metrics {
    ready: IntGaugeVec,
    wanted: IntGaugeVec,
    primed: IntGaugeVec,
    primed_bytes: IntGaugeVec,
}

impl Metrics {
    pub fn new(registry: &Registry) -> prometheus::Result<Self> {
        let labels = ["environment_namespace", "environment_name"];
        let ready = opts!(
            "fissile_pool_ready_pods",
            "Generic pods that can be claimed."
        );
        let wanted = opts!(
            "fissile_pool_wanted_pods",
            "The size that the pool is heading for."
        );
        let primed = opts!("fissile_pool_primed_pods", "Primed pods that are ready.");
        let primed_bytes = opts!(
            "fissile_pool_primed_bytes",
            "The memory that their runtimes hold."
        );
        Ok(Self {
            primed: register(registry, IntGaugeVec::new(primed, &labels)?)?,
            primed_bytes: register(registry, IntGaugeVec::new(primed_bytes, &labels)?)?,
            ready: register(registry, IntGaugeVec::new(ready, &labels)?)?,
            wanted: register(registry, IntGaugeVec::new(wanted, &labels)?)?,
        })
    }

    pub fn refresh(&self, environments: &Cache<Environment>) {
        self.ready.reset();
        self.wanted.reset();
        self.primed.reset();
        self.primed_bytes.reset();
        for environment in environments.all() {
            let Some(status) = &environment.status else {
                continue;
            };
            let key = Key::of(&environment.metadata);
            let labels = [&key.namespace, &key.name];
            self.ready
                .with_label_values(&labels)
                .set(status.ready_pods.into());
            self.wanted
                .with_label_values(&labels)
                .set(status.wanted_pods.into());
            self.primed
                .with_label_values(&labels)
                .set(status.primed_pods.into());
            let bytes = status
                .primed
                .iter()
                .map(|it| i64::from(it.memory_mebibytes) << 20);
            self.primed_bytes
                .with_label_values(&labels)
                .set(bytes.sum());
        }
    }
}
