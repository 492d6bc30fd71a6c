//! All that the platform's step may read.

use std::sync::Arc;

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Namespace, PersistentVolumeClaim, Pod, Service},
    discovery::v1::EndpointSlice,
    networking::v1::NetworkPolicy,
    policy::v1::PodDisruptionBudget,
};
use kube::core::PartialObjectMeta;

use crate::{
    api::{Platform, labels},
    engine::{Cache, Selection},
    queries::{
        Settings, Shared, Sites,
        durable::{Demand, Durable},
        store::{Store, own_objects},
        watched,
    },
    support::kubernetes::Key,
    workload::platform::volume::is_on_openshift,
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
    /// Other Services that are to lead to the routers.
    pub aliases: Cache<Service>,
    pub endpoint_slices: Cache<EndpointSlice>,
    pub sites: Sites,
    pub namespaces: Cache<PartialObjectMeta<Namespace>>,
    pub store: Store,
    pub durable: Durable,
    pub demand: Demand,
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
            aliases: caches.of(Selection::served().labelled(labels::LEADS_TO_ROUTERS, "true")),
            endpoint_slices: caches.of(Selection::made()),
            sites: shared.sites.clone(),
            namespaces: caches.metadata(Selection::cluster()),
            store: Store::new(shared),
            durable: Durable::new(shared),
            demand: Demand::new(shared),
            settings: shared.settings.clone(),
        }
    }

    pub fn is_group_assigned(&self) -> bool {
        let home = self.namespaces.get(&Key::new("", &self.settings.namespace));
        home.is_some_and(|home| is_on_openshift(&home.metadata))
    }

    /// Of an object in Fissile's own namespace.
    pub fn key(&self, name: &str) -> Key {
        Key::new(&self.settings.namespace, name)
    }
}
