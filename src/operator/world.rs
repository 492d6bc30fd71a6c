//! All that a step may look at. It holds no client and no clock.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::api::{
    apps::v1::{Deployment, ReplicaSet},
    autoscaling::v2::HorizontalPodAutoscaler,
    batch::v1::Job,
    core::v1::{
        ConfigMap, LimitRange, Namespace, PersistentVolumeClaim, Pod, PodTemplateSpec, Secret,
        Service, ServiceAccount,
    },
    discovery::v1::EndpointSlice,
    networking::v1::{Ingress, NetworkPolicy},
    policy::v1::PodDisruptionBudget,
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{api::ObjectMeta, core::PartialObjectMeta};
use parking_lot::Mutex;
use ring::hmac;

use super::{
    archives::Archives,
    cache::Cache,
    canary, function, keys,
    ledger::Ledger,
    package,
    pod::limits::{self, Limits},
    route::{self, exposure::HTTPRoute, jwks::Fetched},
    sources::Sources,
    trigger::{self, Run, queue},
};
use crate::{
    api::{
        CanaryConfig, Environment, Function, FunctionServiceRecord, HTTPTrigger,
        KubernetesWatchTrigger, MessageQueueTrigger, Package, Platform, TimeTrigger,
        common::Problem, labels, platform,
    },
    support::kubernetes::{Key, Watched, annotation, label, uid},
};

pub struct Settings {
    /// Where Fissile is installed.
    pub namespace: String,
    pub image: String,
    /// Names this process, and no earlier one of its pod.
    pub instance: String,
    /// The operator's CAs, in PEM.
    pub ca: Mutex<String>,
    /// The one namespace that it serves, or `None` for all.
    pub watch_namespace: Option<String>,
    pub revision_key: hmac::Key,
    pub store_key: hmac::Key,
}

impl Settings {
    /// A hash that reveals nothing of the Secrets in what it names.
    pub fn sign(&self, identity: &serde_json::Value) -> String {
        hex::encode(&hmac::sign(&self.revision_key, identity.to_string().as_bytes()).as_ref()[..8])
    }

    pub fn routers_secret(&self) -> hmac::Tag {
        keys::routers_secret(&self.revision_key)
    }

    pub fn routers_key(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, self.routers_secret().as_ref())
    }
}

/// Fissile's own objects. They are watched apart, because its namespace need not be one that it serves.
pub struct Home {
    pub deployments: Cache<Deployment>,
    pub services: Cache<Service>,
    pub config_maps: Cache<ConfigMap>,
    pub claims: Cache<PersistentVolumeClaim>,
    pub budgets: Cache<PodDisruptionBudget>,
    pub network_policies: Cache<NetworkPolicy>,
}

pub struct World {
    pub settings: Settings,
    pub home: Home,
    pub platforms: Cache<Platform>,
    pub environments: Cache<Environment>,
    pub functions: Cache<Function>,
    pub packages: Cache<Package>,
    pub triggers: Cache<HTTPTrigger>,
    pub timers: Cache<TimeTrigger>,
    pub watches: Cache<KubernetesWatchTrigger>,
    pub queues: Cache<MessageQueueTrigger>,
    pub canaries: Cache<CanaryConfig>,
    pub records: Cache<FunctionServiceRecord>,
    // What the operator made, by owner.
    pub replica_sets: Cache<ReplicaSet>,
    pub deployments: Cache<Deployment>,
    pub services: Cache<Service>,
    pub autoscalers: Cache<HorizontalPodAutoscaler>,
    pub own_config_maps: Cache<ConfigMap>,
    pub network_policies: Cache<NetworkPolicy>,
    pub jobs: Cache<Job>,
    pub build_pods: Cache<Pod>,
    pub ingresses: Cache<Ingress>,
    pub endpoint_slices: Cache<EndpointSlice>,
    pub http_routes: Cache<HTTPRoute>,
    /// Whether the cluster serves HTTPRoutes, and they are watched. That is not known until a route asks for one.
    pub gateway_api: Mutex<Option<bool>>,
    /// Whether the cluster enforces NetworkPolicies. That is not tried until a route asks for a token.
    pub policies_enforced: Mutex<Option<bool>>,
    /// By their own UID, and by their trigger's.
    pub consumer_pods: Cache<Pod>,
    /// Steps read pods from the ledger, which joins them with what their fetchers say.
    pub pods: Cache<Pod>,
    pub router_pods: Cache<Pod>,
    pub store_pods: Cache<Pod>,
    /// Only that of Packages.
    pub definitions: Cache<PartialObjectMeta<CustomResourceDefinition>>,
    pub namespaces: Cache<PartialObjectMeta<Namespace>>,
    /// By namespace.
    pub limit_ranges: Cache<LimitRange>,
    /// Only those that are opted in for functions.
    pub accounts: Cache<PartialObjectMeta<ServiceAccount>>,
    pub secrets: Cache<PartialObjectMeta<Secret>>,
    pub config_maps: Cache<PartialObjectMeta<ConfigMap>>,
    pub sources: Sources,
    pub archives: Archives,
    /// When each Package's spec was last seen to change.
    pub package_edits: Mutex<HashMap<Key, jiff::Timestamp>>,
    pub ledger: Mutex<Ledger>,
    /// By the trigger's UID.
    pub runs: Mutex<HashMap<String, Run>>,
    /// By address.
    pub key_sets: Mutex<HashMap<String, Fetched>>,
    /// By UID: a write that the API server refused on an object's behalf, and at which of its generations.
    pub refusals: Mutex<HashMap<String, (Option<i64>, Problem)>>,
}

fn unindexed<K>(_: &K) -> Vec<String> {
    Vec::new()
}

fn by_owner<K: Watched>(object: &K) -> Vec<String> {
    let meta = object.meta();
    meta.owner_references
        .iter()
        .flatten()
        .map(|owner| term("owner", &Key::of(meta).sibling(&owner.uid)))
        .collect()
}

fn by_owner_and_build<K: Watched>(object: &K) -> Vec<String> {
    let (meta, mut terms) = (object.meta(), by_owner(object));
    let build = Some(label(meta, labels::BUILD)).filter(|build| !build.is_empty());
    terms.extend(build.map(|build| term("build", &Key::of(meta).sibling(build))));
    terms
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
            home: Home {
                deployments: Cache::new(unindexed),
                services: Cache::new(unindexed),
                config_maps: Cache::new(unindexed),
                claims: Cache::new(unindexed),
                budgets: Cache::new(unindexed),
                network_policies: Cache::new(unindexed),
            },
            platforms: Cache::new(unindexed),
            accounts: Cache::new(unindexed),
            limit_ranges: Cache::new(|range| vec![Key::of(&range.metadata).namespace]),
            environments: Cache::new(|environment| vec![Key::of(&environment.metadata).namespace]),
            functions: Cache::new(function::references),
            packages: Cache::new(package::references),
            triggers: Cache::new(route::terms),
            timers: Cache::new(|timer| trigger::calls(&timer.metadata, &timer.spec.functionref)),
            watches: Cache::new(|watch| trigger::calls(&watch.metadata, &watch.spec.functionref)),
            queues: Cache::new(queue::references),
            canaries: Cache::new(canary::references),
            ingresses: Cache::new(by_owner),
            endpoint_slices: Cache::new(by_owner),
            http_routes: Cache::new(by_owner),
            gateway_api: None.into(),
            policies_enforced: None.into(),
            consumer_pods: Cache::new(|Pod { metadata, .. }| {
                let trigger = queue::consumes_for(
                    &Key::of(metadata).namespace,
                    label(metadata, labels::CONSUMER),
                );
                vec![uid(metadata).to_owned(), trigger]
            }),
            runs: Mutex::default(),
            key_sets: Mutex::default(),
            records: Cache::new(unindexed),
            replica_sets: Cache::new(by_owner),
            deployments: Cache::new(by_owner),
            services: Cache::new(by_owner),
            autoscalers: Cache::new(by_owner),
            own_config_maps: Cache::new(by_owner_and_build),
            jobs: Cache::new(|job| {
                [
                    by_owner_and_build(job),
                    vec![Key::of(&job.metadata).namespace],
                ]
                .concat()
            }),
            build_pods: Cache::new(by_owner),
            store_pods: Cache::new(unindexed),
            definitions: Cache::new(unindexed),
            network_policies: Cache::new(by_owner),
            pods: Cache::new(unindexed),
            router_pods: Cache::new(unindexed),
            namespaces: Cache::new(unindexed),
            secrets: Cache::new(unindexed),
            config_maps: Cache::new(unindexed),
            sources: Sources::default(),
            archives: Archives::default(),
            package_edits: Mutex::default(),
            ledger: Mutex::default(),
            refusals: Mutex::default(),
        }
    }

    pub fn platform(&self) -> Option<Arc<Platform>> {
        self.platforms.get(&Key::new("", platform::DEFAULT))
    }

    pub fn default_limits(&self, environment: &Environment) -> Limits {
        limits::defaults(
            environment,
            &self
                .limit_ranges
                .find(&Key::of(&environment.metadata).namespace),
        )
    }

    /// Whether a timer, watch or queue of this name and UID exists.
    pub fn has_trigger(&self, key: &Key, wanted: &str) -> bool {
        fn has<K: Watched>(cache: &Cache<K>, key: &Key, wanted: &str) -> bool {
            cache.get(key).is_some_and(|found| {
                uid(found.meta()) == wanted && found.meta().deletion_timestamp.is_none()
            })
        }
        has(&self.timers, key, wanted)
            || has(&self.watches, key, wanted)
            || has(&self.queues, key, wanted)
    }

    /// Whether an administrator has let functions act as this ServiceAccount.
    pub fn is_opted_in(&self, namespace: &str, account: &str) -> bool {
        self.accounts.get(&Key::new(namespace, account)).is_some()
    }

    /// Pods that name no ServiceAccount run as `default`, with no token.
    pub fn may_use(&self, namespace: &str, account: &str) -> bool {
        account.is_empty() || self.is_opted_in(namespace, account)
    }

    pub fn allows(&self, namespace: &str, template: Option<&PodTemplateSpec>) -> bool {
        template
            .and_then(|template| template.metadata.as_ref())
            .is_none_or(|meta| self.may_use(namespace, annotation(meta, labels::ACCOUNT)))
    }

    /// Whether the namespace admits only pods that promise not to run as root.
    pub fn is_restricted(&self, namespace: &str) -> bool {
        let found = self.namespaces.get(&Key::new("", namespace));
        found.is_some_and(|found| {
            label(&found.metadata, "pod-security.kubernetes.io/enforce") == "restricted"
        })
    }

    /// Whether the namespace is being deleted, and so takes nothing new.
    pub fn is_ending(&self, namespace: &str) -> bool {
        self.namespaces
            .get(&Key::new("", namespace))
            .is_some_and(|found| found.metadata.deletion_timestamp.is_some())
    }

    pub fn refusal(&self, meta: &ObjectMeta) -> Option<Problem> {
        let refusals = self.refusals.lock();
        refusals
            .get(uid(meta))
            .filter(|(generation, _)| *generation == meta.generation)
            .map(|(_, why)| why.clone())
    }
}
