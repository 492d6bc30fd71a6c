//! Whether a live object still matches the manifest that it was made from, and how to restore it.

use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    api::{
        labels::{FISSILE, MANAGED_BY, NAME},
        owned::hash,
    },
    support::kubernetes::{Watched, annotation},
};

/// On a made object: the hash of the manifest that it was made from.
pub const DESIRED: &str = "fissile.io/desired";
/// On a made object: the hash of what the API server stored, defaults included. If it differs,
/// someone has edited it.
pub const STORED: &str = "fissile.io/stored";
/// On a made object: the names of the annotations that its manifest has, so that one which it loses
/// can be removed.
pub const OWN_ANNOTATIONS: &str = "fissile.io/annotations";
/// Where `kubectl rollout restart` leaves its mark. Undoing it would restart the pods twice.
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

/// The parts of an object that its manifest decides, apart from metadata.
pub const BODY: [&str; 3] = ["spec", "data", "binaryData"];
/// An EndpointSlice has these in their place.
const SLICE_BODY: [&str; 3] = ["addressType", "endpoints", "ports"];

pub fn body_hash(object: &Value) -> String {
    let parts = if object["addressType"].is_null() {
        BODY
    } else {
        SLICE_BODY
    };
    let mut body = parts.map(|part| object[part].clone());
    if let Some(spec) = body[0].as_object_mut() {
        spec.remove("replicas");
    }
    hash(&json!(body))
}

/// Whether the object has the manifest's labels and owner, and a body that nobody else has edited.
pub fn is_untouched<K: Watched + Serialize>(live: &K, manifest: &Value) -> bool {
    let stored = json!(live);
    let metadata = &manifest["metadata"];
    if stored["metadata"]["ownerReferences"] != metadata["ownerReferences"] {
        return false;
    }
    let mut labels = metadata["labels"].as_object().into_iter().flatten();
    if !labels.all(|(name, value)| stored["metadata"]["labels"][name] == *value) {
        return false;
    }
    let body = body_hash(&stored);
    body == annotation(live.meta(), STORED) || body == body_hash(manifest)
}

pub fn is_ours(live: &Value, manifest: &Value) -> bool {
    let owner = "/metadata/ownerReferences/0/uid";
    let labels = &live["metadata"]["labels"];
    live.pointer(owner) == manifest.pointer(owner)
        || labels[MANAGED_BY] == FISSILE
        || labels[NAME] == FISSILE
}

/// The live object with the manifest's body. Others' labels and annotations stay, and so does the
/// replica count.
pub fn overlay(live: &Value, manifest: &Value) -> Value {
    let mut object = live.clone();
    for part in BODY.into_iter().chain(SLICE_BODY) {
        object[part] = manifest[part].clone();
    }
    // An Ingress is given the default class only as it is created.
    for kept in ["replicas", "ingressClassName"] {
        if let Some(value) = live["spec"].get(kept) {
            object["spec"][kept] = value.clone();
        }
    }
    if let Some(at) = live["spec"]["template"]["metadata"]["annotations"].get(RESTARTED_AT) {
        object["spec"]["template"]["metadata"]["annotations"][RESTARTED_AT] = at.clone();
    }
    if let Some(own) = live["metadata"]["annotations"][OWN_ANNOTATIONS].as_str()
        && let Some(annotations) = object["metadata"]["annotations"].as_object_mut()
    {
        for name in own.split(',') {
            annotations.remove(name);
        }
    }
    for part in ["labels", "annotations"] {
        for (name, value) in manifest["metadata"][part].as_object().into_iter().flatten() {
            object["metadata"][part][name] = value.clone();
        }
    }
    object["metadata"]["ownerReferences"] = manifest["metadata"]["ownerReferences"].clone();
    if let Some(parts) = object.as_object_mut() {
        parts.retain(|_, part| !part.is_null());
    }
    object
}
