//! The caches that more than one controller reads.

use std::sync::Arc;

use k8s_openapi::api::{
    apps::v1::{Deployment, ReplicaSet},
    batch::v1::Job,
    core::v1::{ConfigMap, Pod, Service},
    networking::v1::NetworkPolicy,
};

use crate::{
    api::{
        CanaryConfig, Environment, Function, FunctionAlias, FunctionRelease, FunctionServiceRecord,
        FunctionVersion, HTTPTrigger, Package, Platform, TimeTrigger, Workflow, labels, platform,
    },
    engine::{Cache, Caches, Selection, by_owner, term},
    support::kubernetes::{Key, uid},
    workload::ROUTER,
};

pub fn environments(caches: &Caches) -> Cache<Environment> {
    caches.of(Selection::served())
}

pub fn functions(caches: &Caches) -> Cache<Function> {
    caches.of(Selection::served()).packed()
}

/// Indexed by their Function, and by their own UID.
pub fn versions(caches: &Caches) -> Cache<FunctionVersion> {
    caches
        .of(Selection::served())
        .packed()
        .indexed(|version: &FunctionVersion| {
            let own = uid(&version.metadata).to_owned();
            vec![term("Function", &version.function()), own]
        })
}

/// Indexed by their Function.
pub fn aliases(caches: &Caches) -> Cache<FunctionAlias> {
    caches
        .of(Selection::served())
        .indexed(|alias: &FunctionAlias| vec![term("Function", &alias.function())])
}

/// Indexed by each of their Functions.
pub fn releases(caches: &Caches) -> Cache<FunctionRelease> {
    caches
        .of(Selection::served())
        .packed()
        .indexed(|release: &FunctionRelease| {
            let functions = release.functions();
            functions.iter().map(|key| term("Function", key)).collect()
        })
}

pub fn packages(caches: &Caches) -> Cache<Package> {
    caches.of(Selection::served()).packed()
}

pub fn routes(caches: &Caches) -> Cache<HTTPTrigger> {
    caches.of(Selection::served()).packed()
}

/// Indexed by the target that each calls.
pub fn timers(caches: &Caches) -> Cache<TimeTrigger> {
    caches
        .of(Selection::served())
        .indexed(|timer: &TimeTrigger| {
            let function = Key::of(&timer.metadata).sibling(&timer.spec.functionref.target());
            vec![term("Function", &function)]
        })
}

pub fn workflows(caches: &Caches) -> Cache<Workflow> {
    caches.of(Selection::served())
}

pub fn canaries(caches: &Caches) -> Cache<CanaryConfig> {
    caches.of(Selection::served())
}

pub fn records(caches: &Caches) -> Cache<FunctionServiceRecord> {
    caches.of(Selection::served()).packed()
}

pub fn platforms(caches: &Caches) -> Cache<Platform> {
    caches.of(Selection::cluster())
}

/// The one that counts.
pub fn platform(platforms: &Cache<Platform>) -> Option<Arc<Platform>> {
    platforms.get(&Key::new("", platform::DEFAULT))
}

/// Those of pools and functions. Steps read them from the scheduler, which joins them with what
/// their fetchers say.
pub fn pods(caches: &Caches) -> Cache<Pod> {
    caches
        .of(Selection::made().with_label(labels::EXECUTOR_TYPE))
        .packed()
}

pub fn router_pods(caches: &Caches) -> Cache<Pod> {
    caches.of(Selection::home().labelled(labels::ROLE, ROUTER))
}

/// The pools.
pub fn replica_sets(caches: &Caches) -> Cache<ReplicaSet> {
    let pools = Selection::made().with_label(labels::POOL);
    caches.of(pools).indexed(by_owner)
}

pub fn deployments(caches: &Caches) -> Cache<Deployment> {
    caches.of(Selection::made()).indexed(by_owner)
}

pub fn services(caches: &Caches) -> Cache<Service> {
    caches.of(Selection::made()).indexed(by_owner)
}

/// Fissile's own. For users', see [`super::sources`].
pub fn config_maps(caches: &Caches) -> Cache<ConfigMap> {
    caches.of(Selection::made()).indexed(by_owner)
}

pub fn network_policies(caches: &Caches) -> Cache<NetworkPolicy> {
    caches.of(Selection::made()).indexed(by_owner)
}

pub fn jobs(caches: &Caches) -> Cache<Job> {
    let builds = Selection::made().with_label(labels::BUILD);
    caches.of(builds).indexed(by_owner)
}

pub fn build_pods(caches: &Caches) -> Cache<Pod> {
    let builds = Selection::made().with_label(labels::BUILD);
    caches.of(builds).indexed(by_owner)
}
