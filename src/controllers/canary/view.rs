//! What a canary's step reads.

use crate::{
    api::{CanaryConfig, HTTPTrigger},
    engine::Cache,
    queries::{
        Samples, Shared, canaries::Canaries, readiness::Readiness, versions::Versions, watched,
    },
    scheduler::Scheduler,
};

pub struct View {
    pub configs: Cache<CanaryConfig>,
    pub canaries: Canaries,
    pub routes: Cache<HTTPTrigger>,
    pub readiness: Readiness,
    pub versions: Versions,
    pub samples: Samples,
    pub scheduler: Scheduler,
}

impl View {
    pub fn new(shared: &Shared) -> Self {
        Self {
            configs: watched::canaries(&shared.caches),
            canaries: Canaries::new(shared),
            routes: watched::routes(&shared.caches),
            readiness: Readiness::new(shared),
            versions: Versions::new(&shared.caches),
            samples: shared.samples.clone(),
            scheduler: shared.scheduler.clone(),
        }
    }
}
