//! What a canary's step reads.

use crate::{
    api::{CanaryConfig, HTTPTrigger},
    engine::{Cache, term},
    queries::{Samples, Shared, canaries::Canaries, readiness::Readiness, watched},
    scheduler::Scheduler,
    support::kubernetes::Key,
};

pub struct View {
    pub configs: Cache<CanaryConfig>,
    pub canaries: Canaries,
    pub routes: Cache<HTTPTrigger>,
    pub readiness: Readiness,
    pub samples: Samples,
    pub scheduler: Scheduler,
}

impl View {
    pub fn new(shared: &Shared) -> Self {
        Self {
            configs: watched::canaries(&shared.caches).indexed(by_new_function),
            canaries: Canaries::new(shared),
            routes: watched::routes(&shared.caches),
            readiness: Readiness::new(shared),
            samples: shared.samples.clone(),
            scheduler: shared.scheduler.clone(),
        }
    }
}

pub fn new_function(canary: &CanaryConfig) -> Key {
    Key::of(&canary.metadata).sibling(&canary.spec.newfunction)
}

fn by_new_function(canary: &CanaryConfig) -> Vec<String> {
    vec![term("Function", &new_function(canary))]
}
