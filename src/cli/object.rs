//! Reads parts of a Kubernetes object that is held as JSON.

use anyhow::Context;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::api::{labels::CHECK_ROUTE, package::UPLOAD};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Empty if the field is missing or is not a string.
pub fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object
        .pointer(pointer)
        .and_then(Value::as_str)
        .unwrap_or_default()
}

/// Empty if the field is missing or is not a list.
pub fn items<'a>(object: &'a Value, pointer: &str) -> &'a [Value] {
    object
        .pointer(pointer)
        .and_then(Value::as_array)
        .map_or(&[], Vec::as_slice)
}

pub fn typed<K: DeserializeOwned>(object: &Value) -> anyhow::Result<K> {
    let (kind, name) = (text(object, "/kind"), text(object, "/metadata/name"));
    K::deserialize(object).with_context(|| format!("reading {kind} {name:?}"))
}

/// The labels and annotations of a stored object that belong in a manifest of it.
pub fn own_metadata(object: &Value) -> Value {
    let mut metadata = json!({});
    for part in ["labels", "annotations"] {
        let mut entries = object["metadata"][part]
            .as_object()
            .cloned()
            .unwrap_or_default();
        entries.retain(|key, _| key != UPLOAD && key != LAST_APPLIED);
        if !entries.is_empty() {
            metadata[part] = entries.into();
        }
    }
    metadata
}

/// Whether this HTTPTrigger only asks if a route would be served.
pub fn is_route_check(object: &Value) -> bool {
    !object["metadata"]["annotations"][CHECK_ROUTE].is_null()
}

/// A reference that makes a stored object the owner of another object.
pub fn owner_reference(owner: &Value) -> Value {
    json!({
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": owner["metadata"]["name"],
        "uid": owner["metadata"]["uid"],
    })
}
