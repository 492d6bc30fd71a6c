//! The terms under which a cache finds objects.

use kube::api::ObjectMeta;

use crate::support::kubernetes::{Key, Watched, uid};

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
