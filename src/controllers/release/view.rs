//! What a release's step reads.

use crate::{
    api::{Function, FunctionRelease},
    engine::Cache,
    queries::{Samples, Shared, publication::Publication, versions::Versions, watched},
    scheduler::{Scheduler, Topic},
};

pub struct View {
    pub releases: Cache<FunctionRelease>,
    pub functions: Cache<Function>,
    pub versions: Versions,
    pub publication: Publication,
    pub samples: Samples,
    pub scheduler: Scheduler,
}

impl View {
    pub fn new(shared: &Shared) -> Self {
        Self {
            releases: watched::releases(&shared.caches),
            functions: watched::functions(&shared.caches),
            versions: Versions::new(&shared.caches),
            publication: Publication::new(shared, Topic::Release),
            samples: shared.samples.clone(),
            scheduler: shared.scheduler.clone(),
        }
    }
}
