//! All that a step may look at. It holds no client and no clock.

use std::collections::HashMap;

use k8s_openapi::api::{
    apps::v1::{Deployment, ReplicaSet},
    autoscaling::v2::HorizontalPodAutoscaler,
    core::v1::{ConfigMap, Namespace, Pod, Secret, Service},
    networking::v1::NetworkPolicy,
};
use kube::{api::ObjectMeta, core::PartialObjectMeta};
use parking_lot::Mutex;
use ring::hmac;

use super::{cache::Cache, function, ledger::Ledger, route, sources::Sources};
use crate::{
    api::{Environment, Function, FunctionServiceRecord, HTTPTrigger, Package, common::Problem},
    support::kubernetes::{Key, Watched, label, uid},
};

pub struct Settings {
    /// Where Fissile is installed.
    pub namespace: String,
    pub image: String,
    /// The operator's CA, in PEM.
    pub ca: String,
    pub route_via_service: bool,
    pub revision_key: hmac::Key,
}

pub struct World {
    pub settings: Settings,
    pub environments: Cache<Environment>,
    pub functions: Cache<Function>,
    pub packages: Cache<Package>,
    pub triggers: Cache<HTTPTrigger>,
    pub records: Cache<FunctionServiceRecord>,
    // What the operator made, by owner.
    pub replica_sets: Cache<ReplicaSet>,
    pub deployments: Cache<Deployment>,
    pub services: Cache<Service>,
    pub autoscalers: Cache<HorizontalPodAutoscaler>,
    pub own_config_maps: Cache<ConfigMap>,
    pub network_policies: Cache<NetworkPolicy>,
    /// Steps read pods from the ledger, which joins them with what their fetchers say.
    pub pods: Cache<Pod>,
    pub router_pods: Cache<Pod>,
    pub namespaces: Cache<PartialObjectMeta<Namespace>>,
    pub secrets: Cache<PartialObjectMeta<Secret>>,
    pub config_maps: Cache<PartialObjectMeta<ConfigMap>>,
    pub sources: Sources,
    pub ledger: Mutex<Ledger>,
    /// By UID: a write that the API server refused on an object's behalf, and at which of its generations.
    pub refusals: Mutex<HashMap<String, (Option<i64>, Problem)>>,
}

fn unindexed<K>(_: &K) -> Vec<String> {
    Vec::new()
}

fn by_owner<K: Watched>(object: &K) -> Vec<String> {
    let meta = object.meta();
    meta.owner_references.iter().flatten().map(|owner| term("owner", &Key::of(meta).sibling(&owner.uid))).collect()
}

/// An index term for "refers to this object". It includes the namespace, so no tenant can pose as another.
pub fn term(kind: &str, key: &Key) -> String {
    format!("{kind}/{key}")
}

/// The term that finds what this object owns.
pub fn owned_by(owner: &ObjectMeta) -> String {
    term("owner", &Key::of(owner).sibling(uid(owner)))
}

impl World {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            environments: Cache::new(|environment| vec![Key::of(&environment.metadata).namespace]),
            functions: Cache::new(function::references),
            packages: Cache::new(unindexed),
            triggers: Cache::new(route::terms),
            records: Cache::new(unindexed),
            replica_sets: Cache::new(by_owner),
            deployments: Cache::new(by_owner),
            services: Cache::new(by_owner),
            autoscalers: Cache::new(by_owner),
            own_config_maps: Cache::new(by_owner),
            network_policies: Cache::new(by_owner),
            pods: Cache::new(unindexed),
            router_pods: Cache::new(unindexed),
            namespaces: Cache::new(unindexed),
            secrets: Cache::new(unindexed),
            config_maps: Cache::new(unindexed),
            sources: Sources::default(),
            ledger: Mutex::default(),
            refusals: Mutex::default(),
        }
    }

    /// Whether the namespace admits only pods that promise not to run as root.
    pub fn is_restricted(&self, namespace: &str) -> bool {
        let found = self.namespaces.get(&Key::new("", namespace));
        found.is_some_and(|found| label(&found.metadata, "pod-security.kubernetes.io/enforce") == "restricted")
    }

    /// Whether the namespace is being deleted, and so takes nothing new.
    pub fn is_ending(&self, namespace: &str) -> bool {
        self.namespaces.get(&Key::new("", namespace)).is_some_and(|found| found.metadata.deletion_timestamp.is_some())
    }

    pub fn refusal(&self, meta: &ObjectMeta) -> Option<Problem> {
        let refusals = self.refusals.lock();
        refusals.get(uid(meta)).filter(|(generation, _)| *generation == meta.generation).map(|(_, why)| why.clone())
    }
}
