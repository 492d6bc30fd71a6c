//! Whether the archive store runs. Only builds and uploads wait for it, so a cluster with no
//! storage class works.

use std::sync::Arc;

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{PersistentVolumeClaim, Pod},
};

use super::{shared::Shared, watched};
use crate::{
    api::{Platform, common::Problem, labels, platform::StoreSettings, reason::Reason},
    engine::{Cache, Selection},
    protocol::store::STORE,
    scheduler::PodFacts,
    support::kubernetes::{Key, Watched, label},
};

const UNBOUND: &str = "its volume claim is not bound; with no default storage class, set the \
                       Platform's store.storageClassName or store.s3";

/// Fissile's own objects. They are watched apart, because its namespace need not be one that it
/// serves.
pub fn own_objects() -> Selection {
    Selection::home().with_label(labels::ROLE)
}

pub fn is_bound(claim: &PersistentVolumeClaim) -> bool {
    let volume = claim
        .spec
        .as_ref()
        .and_then(|spec| spec.volume_name.as_ref());
    volume.is_some_and(|name| !name.is_empty())
}

#[derive(Clone)]
pub struct Store {
    key: Key,
    platforms: Cache<Platform>,
    deployments: Cache<Deployment>,
    claims: Cache<PersistentVolumeClaim>,
    pods: Cache<Pod>,
}

impl Store {
    pub fn new(shared: &Shared) -> Self {
        let caches = &shared.caches;
        Self {
            key: Key::new(&shared.settings.namespace, STORE),
            platforms: watched::platforms(caches),
            deployments: caches.of(own_objects()),
            claims: caches.of(own_objects()),
            pods: caches.of(Selection::home().labelled(labels::ROLE, STORE)),
        }
    }

    pub fn settings(&self) -> StoreSettings {
        let platform = watched::platform(&self.platforms);
        platform.map(|it| it.spec.store.clone()).unwrap_or_default()
    }

    /// Why the store cannot be used now.
    pub fn problem(&self) -> Option<Problem> {
        let settings = self.settings();
        if settings.disabled {
            return Some(not_ready(
                Reason::StoreUnavailable,
                "the Platform has store.disabled",
            ));
        }
        let deployment = self.deployments.get(&self.key);
        if deployment.and_then(|it| it.status.as_ref()?.ready_replicas) > Some(0) {
            return None;
        }
        let is_unbound = self.claims.get(&self.key).is_some_and(|it| !is_bound(&it));
        if is_unbound && settings.s3.is_none() {
            return Some(not_ready(Reason::StoreUnavailable, UNBOUND));
        }
        let pods = self.pods.all();
        Some(
            match pods.iter().find_map(|pod| PodFacts::of(pod).start_problem) {
                Some(problem) => not_ready(Reason::StoreUnavailable, &problem.message),
                None => not_ready(Reason::StoreStarting, "it is starting"),
            },
        )
    }

    /// Tells when [`Self::problem`] may have changed.
    pub fn on_change(&self, listener: impl Fn() + Send + Sync + 'static) {
        let listener = Arc::new(listener);
        on_object_of(STORE, &self.deployments, listener.clone());
        on_object_of(STORE, &self.claims, listener.clone());
        on_object_of(STORE, &self.pods, listener.clone());
        self.platforms.on_change(move |delta| {
            if delta.changes(|it| it.spec.store.disabled)
                || delta.changes(|it| it.spec.store.s3.is_some())
            {
                listener();
            }
        });
    }
}

pub fn on_object_of<K: Watched>(
    role: &'static str,
    cache: &Cache<K>,
    listener: Arc<impl Fn() + Send + Sync + 'static>,
) {
    cache.on_change(move |delta| {
        if delta
            .both()
            .any(|it| label(it.meta(), labels::ROLE) == role)
        {
            listener();
        }
    });
}

fn not_ready(reason: Reason, cause: &str) -> Problem {
    Problem::new(reason, format!("the archive store is not ready: {cause}"))
}
