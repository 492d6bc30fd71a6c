//! Whether the durable role is needed, and whether it runs.

use std::sync::{Arc, atomic::Ordering};

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{PersistentVolumeClaim, Pod},
};

use super::{
    Settings, Shared,
    store::{is_bound, on_object_of, own_objects},
    watched,
};
use crate::{
    api::{
        Function, HTTPTrigger, Platform, Workflow, common::Problem,
        durable_settings::DurableSettings, labels, reason::Reason,
    },
    engine::{Cache, Selection, term},
    protocol::durable::DURABLE,
    scheduler::PodFacts,
    support::kubernetes::{Key, Watched},
};

/// An index term.
const USES: &str = "uses the durable role";
const UNBOUND: &str = "its volume claim is not bound; with no default storage class, set the Platform's \
    durable.storageClassName or durable.postgresSecret";

#[derive(Clone)]
pub struct Durable {
    key: Key,
    platforms: Cache<Platform>,
    deployments: Cache<Deployment>,
    claims: Cache<PersistentVolumeClaim>,
    pods: Cache<Pod>,
}

impl Durable {
    pub fn new(shared: &Shared) -> Self {
        let caches = &shared.caches;
        Self {
            key: Key::new(&shared.settings.namespace, DURABLE),
            platforms: watched::platforms(caches),
            deployments: caches.of(own_objects()),
            claims: caches.of(own_objects()),
            pods: caches.of(Selection::home().labelled(labels::ROLE, DURABLE)),
        }
    }

    fn settings(&self) -> DurableSettings {
        watched::platform(&self.platforms)
            .map(|it| it.spec.durable.clone())
            .unwrap_or_default()
    }

    /// Whether it may have work from earlier, which it must go on with.
    pub fn has_been_used(&self) -> bool {
        self.deployments.get(&self.key).is_some()
            || self.claims.get(&self.key).is_some()
            || !self.settings().has_volume()
    }

    /// Why it takes no work now.
    pub fn problem(&self) -> Option<Problem> {
        let settings = self.settings();
        let deployment = self.deployments.get(&self.key);
        let is_unbound = self.claims.get(&self.key).is_some_and(|it| !is_bound(&it));
        let stuck = self
            .pods
            .all()
            .iter()
            .find_map(|pod| PodFacts::of(pod).start_problem);
        let (reason, cause) = match &stuck {
            _ if settings.disabled => (
                Reason::DurableUnavailable,
                "the Platform has durable.disabled",
            ),
            _ if deployment.and_then(|it| it.status.as_ref()?.ready_replicas) > Some(0) => {
                return None;
            }
            // A volume may be bound only once its pod has a node, so this is often a moment's state.
            _ if is_unbound && settings.has_volume() => (Reason::DurableStarting, UNBOUND),
            Some(problem) => (Reason::DurableUnavailable, &*problem.message),
            None => (Reason::DurableStarting, "it is starting"),
        };
        Some(Problem::new(
            reason,
            format!("the durable role is not ready: {cause}"),
        ))
    }

    /// Tells when [`Self::problem`] may have changed.
    pub fn on_change(&self, listener: impl Fn() + Send + Sync + 'static) {
        let listener = Arc::new(listener);
        on_object_of(DURABLE, &self.deployments, listener.clone());
        on_object_of(DURABLE, &self.claims, listener.clone());
        on_object_of(DURABLE, &self.pods, listener.clone());
        self.platforms.on_change(move |delta| {
            if delta.changes(|it| &it.spec.durable) {
                listener();
            }
        });
    }
}

/// What starts the role before its first call, and what starts it with that call.
pub struct Demand {
    functions: Cache<Function>,
    routes: Cache<HTTPTrigger>,
    workflows: Cache<Workflow>,
    settings: Arc<Settings>,
}

fn opts_in(function: &Function) -> bool {
    function.spec.invocation.is_some()
}

fn is_async(route: &HTTPTrigger) -> bool {
    route.spec.is_async()
}

fn is_valid(workflow: &Workflow) -> bool {
    workflow.spec.check().is_ok()
}

fn index<K: Watched>(cache: Cache<K>, uses: fn(&K) -> bool) -> Cache<K> {
    cache.indexed(move |object: &K| {
        if uses(object) {
            vec![USES.to_owned()]
        } else {
            Vec::new()
        }
    })
}

fn on_use<K: Watched>(
    cache: &Cache<K>,
    uses: fn(&K) -> bool,
    listener: impl Fn() + Send + Sync + 'static,
) {
    cache.on_change(move |delta| {
        if delta.changes(uses) && delta.both().any(uses) {
            listener();
        }
    });
}

impl Demand {
    pub fn new(shared: &Shared) -> Self {
        let caches = &shared.caches;
        Self {
            functions: index(watched::functions(caches), opts_in),
            routes: index(watched::routes(caches), is_async),
            workflows: index(watched::workflows(caches), is_valid),
            settings: shared.settings.clone(),
        }
    }

    pub fn exists(&self) -> bool {
        self.settings.durable_is_asked_for.load(Ordering::Relaxed)
            || self.functions.any(USES)
            || self.routes.any(USES)
            || self.workflows.any(USES)
    }

    pub fn on_change(&self, listener: impl Fn() + Clone + Send + Sync + 'static) {
        on_use(&self.functions, opts_in, listener.clone());
        on_use(&self.routes, is_async, listener.clone());
        on_use(&self.workflows, is_valid, listener.clone());
        self.settings.durable_asks.subscribe(move |()| listener());
    }
}

/// Those of its Tasks.
pub fn targets(workflow: &Workflow) -> Vec<Key> {
    let key = Key::of(&workflow.metadata);
    workflow
        .spec
        .targets()
        .iter()
        .map(|it| key.sibling(it))
        .collect()
}

/// An index of Workflows, by their targets.
pub fn calling(workflow: &Workflow) -> Vec<String> {
    targets(workflow)
        .iter()
        .map(|it| term("Function", it))
        .collect()
}
