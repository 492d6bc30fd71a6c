//! The terms under which a cache finds objects.

use std::{collections::BTreeSet, sync::Arc};

use kube::api::ObjectMeta;
use ring::digest::{SHA256, digest};

use crate::support::kubernetes::{Key, Watched, uid};

/// Half of a term's SHA-256: too much for a tenant to match another's, and a quarter of the room
/// that the text would take. An idle function and its route have a dozen terms.
type Mark = [u8; 16];

fn mark(term: &str) -> Mark {
    let hash = digest(&SHA256, term.as_bytes());
    hash.as_ref().first_chunk().copied().unwrap_or_default()
}

/// One set for all terms, since most have one object, and a set of their own would be large.
#[derive(Default)]
pub(super) struct Index(BTreeSet<(Mark, Arc<Key>)>);

impl Index {
    pub fn add(&mut self, term: &str, key: &Arc<Key>) {
        self.0.insert((mark(term), key.clone()));
    }

    pub fn remove(&mut self, term: &str, key: &Arc<Key>) {
        self.0.remove(&(mark(term), key.clone()));
    }

    /// By namespace and name.
    pub fn under(&self, term: &str) -> impl Iterator<Item = &Key> {
        let wanted = mark(term);
        let from_there = self.0.range((wanted, Arc::default())..);
        from_there
            .take_while(move |(found, _)| *found == wanted)
            .map(|(_, key)| &**key)
    }
}

/// "Refers to this object". It includes the namespace, so no tenant can pose as another.
pub fn term(kind: &str, key: &Key) -> String {
    format!("{kind}/{key}")
}

/// Finds what this object owns, in a cache that is indexed [`by_owner`].
pub fn owned_by(owner: &ObjectMeta) -> String {
    term("owner", &Key::of(owner).sibling(uid(owner)))
}

pub fn by_owner<K: Watched>(object: &K) -> Vec<String> {
    let key = Key::of(object.meta());
    let owners = object.meta().owner_references.iter().flatten();
    owners
        .map(|owner| term("owner", &key.sibling(&owner.uid)))
        .collect()
}

/// Finds a namespace's objects, in a cache that is indexed [`by_namespace`].
pub fn in_namespace(namespace: &str) -> String {
    term("Namespace", &Key::new("", namespace))
}

pub fn by_namespace<K: Watched>(object: &K) -> Vec<String> {
    vec![in_namespace(&Key::of(object.meta()).namespace)]
}
