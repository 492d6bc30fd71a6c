//! Manifests. Each builder merges its argument over defaults, so a test states only what it is
//! about.

use serde_json::{Value, json};

pub const PYTHON_IMAGE: &str = "fissile.local/python:dev";
pub const NODE_IMAGE: &str = "fissile.local/node:dev";
pub const BUSYBOX_IMAGE: &str = "fissile.local/busybox:dev";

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

/// By default one Python pod, with a grace period that keeps stuck handlers from outliving their
/// test for long.
pub fn environment(name: &str, spec: Value) -> Value {
    let defaults =
        json!({"runtime": {"image": PYTHON_IMAGE}, "poolsize": 1, "terminationGracePeriod": 15});
    object("Environment", name, merged(defaults, spec))
}

/// The Environment that functions use by default.
pub fn python(poolsize: u32) -> Value {
    environment("python", json!({"poolsize": poolsize}))
}

pub fn node(poolsize: u32) -> Value {
    environment(
        "node",
        json!({"runtime": {"image": NODE_IMAGE}, "poolsize": poolsize}),
    )
}

/// By default the probe, unless the spec names a Package.
pub fn function(name: &str, spec: Value) -> Value {
    let mut defaults = json!({"environment": {"name": "python"}});
    if spec["package"]["packageref"].is_null() {
        defaults["code"] = PROBE.into();
    }
    object("Function", name, merged(defaults, spec))
}

fn executed_by(executor: &str, scale: Value, spec: Value) -> Value {
    merged(
        json!({
            "InvokeStrategy": {
                "ExecutionStrategy": merged(json!({"ExecutorType": executor}), scale),
            },
        }),
        spec,
    )
}

/// As [`function`]. `scale` is the rest of the ExecutionStrategy.
pub fn newdeploy(name: &str, scale: Value, spec: Value) -> Value {
    function(name, executed_by("newdeploy", scale, spec))
}

pub fn hybrid(name: &str, scale: Value, spec: Value) -> Value {
    function(name, executed_by("hybrid", scale, spec))
}

/// By default [`probe_container`], with a short timeout: a deleted pod lingers for that long.
pub fn container_function(name: &str, scale: Value, spec: Value) -> Value {
    let defaults =
        json!({"podspec": {"containers": [probe_container(json!({}))]}, "functionTimeout": 5});
    object(
        "Function",
        name,
        executed_by("container", scale, merged(defaults, spec)),
    )
}

/// The probe in a server of its own, on a port that no runtime uses.
pub fn probe_container(changes: Value) -> Value {
    let command = ["python3", "-c", include_str!("probe_server.py"), PROBE];
    let ports = json!([{"containerPort": 8080}]);
    merged(
        json!({"name": "server", "image": PYTHON_IMAGE, "command": command, "ports": ports}),
        changes,
    )
}

pub fn package(name: &str, deployment: Value) -> Value {
    object(
        "Package",
        name,
        json!({"environment": {"name": "python"}, "deployment": deployment}),
    )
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
