//! What an alias's step reads.

use crate::{
    api::{Function, FunctionAlias},
    engine::{Cache, by_namespace},
    queries::{Shared, canaries::Canaries, publication::Publication, versions::Versions, watched},
    scheduler::Topic,
};

pub struct View {
    pub aliases: Cache<FunctionAlias>,
    pub functions: Cache<Function>,
    pub versions: Versions,
    pub canaries: Canaries,
    pub publication: Publication,
}

impl View {
    pub fn new(shared: &Shared) -> Self {
        Self {
            aliases: watched::aliases(&shared.caches).indexed(by_namespace),
            functions: watched::functions(&shared.caches),
            versions: Versions::new(&shared.caches),
            canaries: Canaries::new(shared),
            publication: Publication::new(shared, Topic::Alias),
        }
    }
}
