//! An Environment's pools, and which of them functions claim from.

use std::sync::Arc;

use k8s_openapi::api::apps::v1::ReplicaSet;

use super::{shared::Shared, watched};
use crate::{
    api::Environment,
    engine::{Cache, owned_by},
    support::kubernetes::{Key, annotation},
};

/// The annotation that orders an Environment's pools. Creation times are too coarse.
pub const SEQUENCE: &str = "fissile.io/sequence";

pub fn sequence(set: &ReplicaSet) -> u64 {
    annotation(&set.metadata, SEQUENCE).parse().unwrap_or(0)
}

#[derive(Clone)]
pub struct Pools {
    replica_sets: Cache<ReplicaSet>,
}

impl Pools {
    pub fn new(shared: &Shared) -> Self {
        Self {
            replica_sets: watched::replica_sets(&shared.caches),
        }
    }

    /// Oldest first, without those that are being deleted.
    pub fn all(&self, environment: &Environment) -> Vec<Arc<ReplicaSet>> {
        let mut sets = self.replica_sets.find(&owned_by(&environment.metadata));
        sets.retain(|set| set.metadata.deletion_timestamp.is_none());
        sets.sort_by_key(|set| sequence(set));
        sets
    }

    /// The pool that functions claim from.
    pub fn active(&self, environment: &Environment) -> Option<Arc<ReplicaSet>> {
        self.all(environment).into_iter().next()
    }

    /// Tells of each Environment whose active pool may now be another, or have other pods. A pool's
    /// size and status change with every cold start, and are left out.
    pub fn on_change(&self, listener: impl Fn(&Key) + Send + Sync + 'static) {
        self.replica_sets.on_change(move |delta| {
            let is_news = delta.changes(|set| set.metadata.deletion_timestamp.is_some())
                || delta.changes(sequence)
                || delta.changes(|set| &set.metadata.owner_references)
                || delta.changes(|set| &set.metadata.labels)
                || delta.changes(|set| set.spec.as_ref().map(|spec| &spec.template));
            if is_news {
                for environment in delta.owners("Environment") {
                    listener(&environment);
                }
            }
        });
    }
}
