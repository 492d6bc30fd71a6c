//! The metadata of the objects that Fissile makes, and what else their builders share.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::ObjectMeta;
use serde::Serialize;
use serde_json::{Value, json};

use super::labels;
use crate::support::kubernetes::Watched;

pub fn hash(value: &Value) -> String {
    labels::short_hash(value.to_string().as_bytes())
}

/// A spec as a person would write it: without the fields that have their type's default.
pub fn sparse<T: Serialize + Default>(spec: &T) -> Value {
    let mut sparse = json!(spec);
    drop_equal(&mut sparse, &json!(T::default()));
    sparse
}

fn drop_equal(value: &mut Value, default: &Value) {
    let (Value::Object(fields), Value::Object(defaults)) = (value, default) else {
        return;
    };
    fields.retain(|name, field| {
        let Some(default) = defaults.get(name) else {
            return true;
        };
        let differs = field != default;
        drop_equal(field, default);
        differs
    });
}

/// Labels, annotations or a ConfigMap's data.
pub fn string_map(entries: &[(&str, &str)]) -> BTreeMap<String, String> {
    entries
        .iter()
        .map(|&(name, value)| (name.to_owned(), value.to_owned()))
        .collect()
}

/// The labels or annotations of a pod template, which holds them as JSON.
pub fn string_map_of(object: &Value) -> BTreeMap<String, String> {
    let mut entries = BTreeMap::new();
    for (name, value) in object.as_object().into_iter().flatten() {
        if let Some(text) = value.as_str() {
            entries.insert(name.clone(), text.to_owned());
        }
    }
    entries
}

/// Metadata for an object that `owner` controls, and that goes when it does.
pub fn owned_meta<K: Watched>(
    owner: &K,
    name: &str,
    mut labels: BTreeMap<String, String>,
) -> ObjectMeta {
    labels.insert(labels::MANAGED_BY.into(), labels::FISSILE.into());
    ObjectMeta {
        name: Some(name.to_owned()),
        namespace: owner.meta().namespace.clone(),
        labels: Some(labels),
        owner_references: Some(vec![controller_reference(owner)]),
        ..Default::default()
    }
}

pub fn controller_reference<K: Watched>(owner: &K) -> OwnerReference {
    let meta = owner.meta();
    OwnerReference {
        api_version: K::api_version(&()).into_owned(),
        kind: K::kind(&()).into_owned(),
        name: meta.name.clone().unwrap_or_default(),
        uid: meta.uid.clone().unwrap_or_default(),
        controller: Some(true),
        block_owner_deletion: None,
    }
}

/// A count as Kubernetes' types hold it. One that is too large becomes the largest.
pub fn int32(count: u32) -> i32 {
    i32::try_from(count).unwrap_or(i32::MAX)
}

/// [`owned_meta`] for a manifest that is JSON.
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
