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
        Ok(Self {
            ready: register(registry, IntGaugeVec::new(ready, &labels)?)?,
            wanted: register(registry, IntGaugeVec::new(wanted, &labels)?)?,
        })
    }

    pub fn refresh(&self, environments: &Cache<Environment>) {
        self.ready.reset();
        self.wanted.reset();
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
        }
    }
}
