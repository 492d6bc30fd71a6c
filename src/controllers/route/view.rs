//! What a route's step reads.

use std::sync::Arc;

use k8s_openapi::api::{
    core::v1::{Namespace, Pod, Service},
    discovery::v1::EndpointSlice,
    networking::v1::Ingress,
};
use kube::core::PartialObjectMeta;

use super::{
    gateway::Gateway, isolation::Isolation, jwks::KeySets, neighbours,
    service_owners::ServiceOwners,
};
use crate::{
    api::{HTTPTrigger, Platform, http_trigger::Reservations},
    engine::{Cache, Selection, by_owner, term},
    queries::{
        Settings, Shared, Sites, Sources, canaries::Canaries, readiness::Readiness, routes,
        sources::Source, watched,
    },
    scheduler::Scheduler,
    support::kubernetes::Key,
    workload::platform::volume::is_on_openshift,
};

/// The index term of the routes that use a JWKS.
pub const USES_JWKS: &str = "jwks";

/// The kind of index term by which routes name their authorizers.
pub const AUTHORIZER: &str = "authorizer";

pub struct View {
    pub settings: Arc<Settings>,
    pub routes: Cache<HTTPTrigger>,
    pub platforms: Cache<Platform>,
    pub ingresses: Cache<Ingress>,
    pub services: Cache<Service>,
    pub endpoint_slices: Cache<EndpointSlice>,
    pub router_pods: Cache<Pod>,
    pub namespaces: Cache<PartialObjectMeta<Namespace>>,
    pub sites: Sites,
    pub scheduler: Scheduler,
    pub sources: Sources,
    pub readiness: Readiness,
    pub canaries: Canaries,
    pub service_owners: ServiceOwners,
    pub gateway: Gateway,
    pub isolation: Isolation,
    pub key_sets: Arc<KeySets>,
}

impl View {
    pub fn new(shared: &Shared) -> Self {
        let caches = &shared.caches;
        let routes = watched::routes(caches)
            .indexed(neighbours::terms)
            .indexed(routes::calling)
            .indexed(by_jwks)
            .indexed(by_authorizer);
        shared
            .sources
            .used_by(&routes, |route| secret(route).into_iter().collect());
        Self {
            settings: shared.settings.clone(),
            platforms: watched::platforms(caches),
            ingresses: caches.of(Selection::made()).indexed(by_owner),
            services: watched::services(caches),
            endpoint_slices: caches.of(Selection::made()).indexed(by_owner),
            router_pods: watched::router_pods(caches),
            namespaces: caches.metadata(Selection::cluster()),
            sites: shared.sites.clone(),
            scheduler: shared.scheduler.clone(),
            sources: shared.sources.clone(),
            readiness: Readiness::new(shared),
            canaries: Canaries::new(shared),
            service_owners: ServiceOwners::new(&routes),
            gateway: Gateway::new(caches, &routes),
            isolation: Isolation::new(shared),
            key_sets: Arc::new(KeySets::new()),
            routes,
        }
    }

    pub fn platform(&self) -> Option<Arc<Platform>> {
        watched::platform(&self.platforms)
    }

    pub fn allowed_key_urls(&self) -> Vec<String> {
        self.platform()
            .and_then(|it| it.spec.jwks_urls.clone())
            .unwrap_or_default()
    }

    /// Every namespace there is marked before it can have a pod, so this never changes.
    pub fn is_on_openshift(&self) -> bool {
        let home = self.namespaces.get(&Key::new("", &self.settings.namespace));
        home.is_some_and(|home| is_on_openshift(&home.metadata))
    }

    pub fn reservations(&self) -> Reservations {
        Reservations::of(self.platform().as_deref())
    }
}

/// The Secret that has the route's keys. A route that is only a check reads none.
pub fn secret(route: &HTTPTrigger) -> Option<Source> {
    if route.checks().is_some() {
        return None;
    }
    Source::secret(&route.metadata, route.spec.auth.as_ref()?.secret())
}

fn by_jwks(route: &HTTPTrigger) -> Vec<String> {
    let uses_jwks = route.spec.jwt().is_some_and(|jwt| jwt.secret.is_empty());
    if uses_jwks && route.checks().is_none() {
        vec![USES_JWKS.to_owned()]
    } else {
        Vec::new()
    }
}

pub fn authorizer(route: &HTTPTrigger) -> Option<Key> {
    let function = &route.spec.auth.as_ref()?.authorizer.as_ref()?.function;
    Some(Key::of(&route.metadata).sibling(function))
}

fn by_authorizer(route: &HTTPTrigger) -> Vec<String> {
    Vec::from_iter(authorizer(route).map(|key| term(AUTHORIZER, &key)))
}
