//! All that a Package's step may read.

use std::sync::Arc;

use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{ConfigMap, Pod},
};

use super::{index::by_build_inputs, users};
use crate::{
    api::{Environment, Function, Package},
    engine::{Cache, by_namespace},
    queries::{
        Archives, Settings, Shared, Sites, Sources,
        build_outcome::{Outcomes, by_build},
        package_supply::Packages,
        store::Store,
        watched,
    },
};

pub struct View {
    pub packages: Cache<Package>,
    pub environments: Cache<Environment>,
    pub functions: Cache<Function>,
    pub jobs: Cache<Job>,
    pub build_pods: Cache<Pod>,
    /// They hold the sources and the outcomes of builds, and last good releases.
    pub config_maps: Cache<ConfigMap>,
    pub outcomes: Outcomes,
    pub supply: Packages,
    pub archives: Archives,
    pub store: Store,
    pub sites: Sites,
    pub sources: Sources,
    pub settings: Arc<Settings>,
}

impl View {
    pub fn new(shared: &Shared) -> Self {
        let caches = &shared.caches;
        Self {
            packages: watched::packages(caches).indexed(by_build_inputs),
            environments: watched::environments(caches),
            functions: watched::functions(caches).indexed(users::by_named),
            jobs: watched::jobs(caches)
                .indexed(by_build)
                .indexed(by_namespace),
            build_pods: watched::build_pods(caches),
            config_maps: watched::config_maps(caches).indexed(users::by_kept),
            outcomes: Outcomes::new(shared),
            supply: Packages::new(shared),
            archives: shared.archives.clone(),
            store: Store::new(shared),
            sites: shared.sites.clone(),
            sources: shared.sources.clone(),
            settings: shared.settings.clone(),
        }
    }
}
