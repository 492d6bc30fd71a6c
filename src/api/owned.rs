//! The metadata of the objects that Fissile makes.

use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::labels;
use crate::support::kubernetes::Watched;

pub fn hash(value: &Value) -> String {
    labels::short_hash(value.to_string().as_bytes())
}

/// Metadata for an object that `owner` controls, and that goes when it does.
pub fn owned_metadata<K: Watched>(owner: &K, name: &str, mut labels: Value) -> Value {
    labels[labels::MANAGED_BY] = labels::FISSILE.into();
    json!({
        "name": name,
        "namespace": owner.meta().namespace,
        "labels": labels,
        "ownerReferences": [owner_reference(owner)],
    })
}

pub fn owner_reference<K: Watched>(owner: &K) -> Value {
    let ObjectMeta { name, uid, .. } = owner.meta();
    json!({
        "apiVersion": K::api_version(&()),
        "kind": K::kind(&()),
        "name": name,
        "uid": uid,
        "controller": true,
    })
}
