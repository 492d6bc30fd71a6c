//! Manifests. Each builder merges its argument over defaults, so a test states only what it is about.

use serde_json::{Value, json};

pub const PYTHON_IMAGE: &str = "fissile.local/python:dev";
pub const NODE_IMAGE: &str = "fissile.local/node:dev";

/// The source of a function that does what the request's path names.
pub const PROBE: &str = include_str!("probe.py");

/// The probe, with one more statement to run as it loads.
pub fn probe_with(statement: &str) -> String {
    format!("{PROBE}\n{statement}\n")
}

/// An object of `fission.io/v1`, with no defaults.
pub fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "fission.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// By default one Python pod, with a grace period that keeps stuck handlers from outliving their test for long.
pub fn environment(name: &str, spec: Value) -> Value {
    let defaults = json!({"runtime": {"image": PYTHON_IMAGE}, "poolsize": 1, "terminationGracePeriod": 15});
    object("Environment", name, merged(defaults, spec))
}

/// The Environment that functions use by default.
pub fn python(poolsize: u32) -> Value {
    environment("python", json!({"poolsize": poolsize}))
}

pub fn node(poolsize: u32) -> Value {
    environment("node", json!({"runtime": {"image": NODE_IMAGE}, "poolsize": poolsize}))
}

/// By default the probe, unless the spec names a Package.
pub fn function(name: &str, spec: Value) -> Value {
    let mut defaults = json!({"environment": {"name": "python"}});
    if spec["package"]["packageref"].is_null() {
        defaults["code"] = PROBE.into();
    }
    object("Function", name, merged(defaults, spec))
}

pub fn package(name: &str, deployment: Value) -> Value {
    object("Package", name, json!({"environment": {"name": "python"}, "deployment": deployment}))
}

/// The spec of a Function that runs this Package.
pub fn from_package(name: &str) -> Value {
    json!({"package": {"packageref": {"name": name}}})
}

pub fn secret(name: &str, strings: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": strings})
}

pub fn config_map(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
}

/// Objects merge field by field; anything else replaces.
pub fn merged(base: Value, changes: Value) -> Value {
    match (base, changes) {
        (Value::Object(mut base), Value::Object(changes)) => {
            for (key, change) in changes {
                let old = base.remove(&key).unwrap_or_default();
                base.insert(key, merged(old, change));
            }
            base.into()
        }
        (_, changes) => changes,
    }
}
