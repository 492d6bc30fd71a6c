//! All that the step of a Function or a version reads.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::{
    apps::v1::Deployment,
    autoscaling::v2::HorizontalPodAutoscaler,
    core::v1::{ConfigMap, Service},
    networking::v1::NetworkPolicy,
};

use super::{
    memo::Memo, package_edits::PackageEdits, per_function::PerFunction, references,
    release::Untried,
};
use crate::{
    api::{
        Environment, Function, FunctionServiceRecord, FunctionVersion, HTTPTrigger, Package,
        Platform, TimeTrigger, Workflow,
    },
    engine::{Cache, Selection, by_namespace, by_owner},
    queries::{
        Settings, Shared, Sites, Sources, durable, package_supply::Packages, pools::Pools, routes,
        versions::Versions, watched,
    },
    scheduler::Scheduler,
    support::clock::Clock,
};

pub struct View {
    pub settings: Arc<Settings>,
    pub scheduler: Scheduler,
    clock: Clock,
    pub sites: Sites,
    pub sources: Sources,
    pub pools: Pools,
    pub package_supply: Packages,

    pub lineage: Versions,
    pub functions: Cache<Function>,
    pub versions: Cache<FunctionVersion>,
    pub records: Cache<FunctionServiceRecord>,
    pub environments: Cache<Environment>,
    pub packages: Cache<Package>,
    pub routes: Cache<HTTPTrigger>,
    pub timers: Cache<TimeTrigger>,
    pub workflows: Cache<Workflow>,
    pub platforms: Cache<Platform>,

    pub deployments: Cache<Deployment>,
    pub services: Cache<Service>,
    pub autoscalers: Cache<HorizontalPodAutoscaler>,
    pub config_maps: Cache<ConfigMap>,
    pub network_policies: Cache<NetworkPolicy>,

    pub package_edits: PackageEdits,
    pub untried: PerFunction<Option<Arc<Untried>>>,
    /// Hashes of code and Secrets.
    pub hashes: Memo<String>,
    /// The ConfigMaps with code in them that have been found to be as they should.
    pub settled: Memo<()>,
}

impl View {
    pub fn new(shared: &Shared) -> Self {
        let caches = &shared.caches;
        let functions = watched::functions(caches)
            .indexed(references::terms)
            .indexed(by_namespace);
        let versions = watched::versions(caches);
        let packages = watched::packages(caches);
        shared.sources.used_by(&functions, references::sources);
        // It listens before anything that wakes a function, so that the step sees the edit.
        let package_edits = PackageEdits::new(&packages, &functions, shared.clock.clone());
        Self {
            settings: shared.settings.clone(),
            scheduler: shared.scheduler.clone(),
            clock: shared.clock.clone(),
            sites: shared.sites.clone(),
            sources: shared.sources.clone(),
            pools: Pools::new(shared),
            package_supply: Packages::new(shared),
            records: watched::records(caches),
            environments: watched::environments(caches),
            routes: watched::routes(caches).indexed(routes::calling),
            timers: watched::timers(caches),
            workflows: watched::workflows(caches).indexed(durable::calling),
            platforms: watched::platforms(caches),
            deployments: watched::deployments(caches),
            services: watched::services(caches),
            autoscalers: caches.of(Selection::made()).indexed(by_owner),
            config_maps: watched::config_maps(caches),
            network_policies: watched::network_policies(caches),
            package_edits,
            untried: PerFunction::new(&functions, &versions),
            hashes: Memo::new(&functions, &versions),
            settled: Memo::new(&functions, &versions),
            lineage: Versions::new(&shared.caches),
            functions,
            versions,
            packages,
        }
    }

    /// A step's time never jumps, so it differs from the time of day by every correction of that.
    pub fn time_of_day(&self, now: Timestamp) -> Timestamp {
        let correction = self.clock.time_of_day().duration_since(self.clock.now());
        now.checked_add(correction).unwrap_or(now)
    }
}
