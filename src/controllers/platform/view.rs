//! All that the platform's step may read.

use std::sync::Arc;

use k8s_openapi::{
    api::{
        apps::v1::Deployment,
        core::v1::{ConfigMap, Namespace, PersistentVolumeClaim, Pod, Service},
        networking::v1::NetworkPolicy,
        policy::v1::PodDisruptionBudget,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::core::PartialObjectMeta;

use crate::{
    api::Platform,
    engine::{Cache, Selection},
    queries::{
        Settings, Shared,
        store::{Store, own_objects},
        watched,
    },
    support::kubernetes::Key,
    workload::platform::store::CLAIM_OWNER,
};

pub struct View {
    pub platforms: Cache<Platform>,
    pub deployments: Cache<Deployment>,
    pub services: Cache<Service>,
    pub config_maps: Cache<ConfigMap>,
    pub claims: Cache<PersistentVolumeClaim>,
    pub budgets: Cache<PodDisruptionBudget>,
    pub network_policies: Cache<NetworkPolicy>,
    pub router_pods: Cache<Pod>,
    /// Only that of Packages.
    pub definitions: Cache<PartialObjectMeta<CustomResourceDefinition>>,
    pub namespaces: Cache<PartialObjectMeta<Namespace>>,
    pub store: Store,
    pub settings: Arc<Settings>,
}

impl View {
    pub fn new(shared: &Shared) -> Self {
        let caches = &shared.caches;
        Self {
            platforms: watched::platforms(caches),
            deployments: caches.of(own_objects()),
            services: caches.of(own_objects()),
            config_maps: caches.of(own_objects()),
            claims: caches.of(own_objects()),
            budgets: caches.of(own_objects()),
            network_policies: caches.of(own_objects()),
            router_pods: watched::router_pods(caches),
            definitions: caches.metadata(Selection::cluster().named(CLAIM_OWNER)),
            namespaces: caches.metadata(Selection::cluster()),
            store: Store::new(shared),
            settings: shared.settings.clone(),
        }
    }

    /// Of an object in Fissile's own namespace.
    pub fn key(&self, name: &str) -> Key {
        Key::new(&self.settings.namespace, name)
    }
}
