//! What the simulation's users write.

use serde_json::{Value, json};

use super::api_server::NAMESPACE;

pub const FUNCTIONS: [&str; 2] = ["f", "g"];
pub const CONCURRENCY: usize = 2;
/// A memory limit that the API server will not resize a pod to.
pub const FORBIDDEN_SIZE: &str = "3Gi";
/// One that the node will not.
pub const INFEASIBLE_SIZE: &str = "4Gi";

/// An executor, and then any of: `flight`, a variable's value, and a memory limit.
pub const STYLES: [&str; 12] = [
    "poolmgr",
    "poolmgr",
    "poolmgr",
    "newdeploy",
    "newdeploy flight",
    "hybrid",
    "hybrid flight",
    "hybrid x 2Gi",
    "poolmgr y",
    "poolmgr 2Gi",
    "poolmgr z 3Gi",
    "poolmgr 4Gi",
];

pub fn environment(image: &str, poolsize: u32) -> Value {
    json!({
        "runtime": {"image": image},
        "poolsize": poolsize,
        "resources": {"limits": {"memory": "1Gi"}},
    })
}

pub fn self_sizing(image: &str, min: u32) -> Value {
    let mut spec = environment(image, 0);
    let pool = json!({"poolsize": null, "pool": {"min": min, "max": 4}});
    json_patch::merge(&mut spec, &pool);
    spec
}

/// The code names the variable and the limit of its style, which its pod must have.
pub fn function(code: &str, style: &str) -> Value {
    let mut words = style.split(' ');
    let mut strategy = json!({"ExecutorType": words.next()});
    let mut spec = json!({
        "environment": {"name": "env"},
        "concurrency": CONCURRENCY,
        "idletimeout": 3,
    });
    let mut text = code.to_owned();
    for word in words {
        if word == "flight" {
            strategy["TargetInFlight"] = 1.into();
            strategy["MaxScale"] = 3.into();
            continue;
        }
        if word.ends_with("Gi") {
            spec["resources"] = json!({"limits": {"memory": word}});
        } else {
            spec["env"] = json!([{"name": "V", "value": word}]);
        }
        if code != "bad" {
            text = format!("{text} {word}");
        }
    }
    spec["code"] = text.into();
    spec["InvokeStrategy"] = json!({"ExecutionStrategy": strategy});
    spec
}

pub struct Manifest {
    pub kind: &'static str,
    pub name: &'static str,
    pub spec: Value,
}

/// An object of each other kind. Version 0 is right; 1 is another that is right; 2 names something
/// that is missing.
pub fn other_kinds(version: usize) -> [Manifest; 11] {
    let function = json!({"name": (["f", "g", "missing"][version])});
    let manifest = |kind, name, spec| Manifest { kind, name, spec };
    [
        manifest(
            "HTTPTrigger",
            "route",
            json!({"relativeurl": "/a", "methods": ["GET"], "functionref": function}),
        ),
        manifest(
            "TimeTrigger",
            "timer",
            json!({"cron": "0 0 1 1 *", "functionref": function}),
        ),
        manifest(
            "KubernetesWatchTrigger",
            "watch",
            json!({"type": "service", "namespace": NAMESPACE, "functionref": function}),
        ),
        manifest(
            "MessageQueueTrigger",
            "queue",
            json!({
                "messageQueueType": "nats-jetstream",
                "topic": "orders",
                "metadata": {"natsServer": "nats://nats:4222"},
                "functionref": function,
            }),
        ),
        manifest(
            "CanaryConfig",
            "canary",
            json!({
                "trigger": (["route", "route", "missing"][version]),
                "oldfunction": "f",
                "newfunction": "g",
                "weightincrement": 10 + version,
                "duration": "1m",
                "failurethreshold": 5,
            }),
        ),
        manifest(
            "Package",
            "package",
            json!({
                "environment": {"name": (["env", "env", "missing"][version])},
                "deployment": {"type": "literal", "literal": (["YQ==", "Yg==", "Yw=="][version])},
            }),
        ),
        manifest(
            "FunctionVersion",
            "f-v1",
            json!({"functionName": "f", "snapshot": self::function("pinned", "poolmgr")}),
        ),
        manifest(
            "FunctionAlias",
            "alias",
            json!({"functionName": "f", "version": (["f-v1", "f-v1", "missing"][version])}),
        ),
        manifest(
            "FunctionRelease",
            "release",
            [
                json!({"versions": {"g": "g-v1"}, "unpinned": ["g"]}),
                json!({"versions": {"f": "f-v1"}}),
                json!({"versions": {"f": "missing"}}),
            ][version]
                .clone(),
        ),
        manifest(
            "Workflow",
            "flow",
            json!({"startAt": "a", "states": {"a": {"type": "Task", "function": {"name": "f", "alias": (["alias", "missing", "alias"][version])}, "end": true}}}),
        ),
        manifest(
            "Platform",
            "default",
            json!({"router": {"replicas": 1 + version}}),
        ),
    ]
}

/// What an install has before the operator starts.
pub fn installation() -> [Value; 2] {
    let metadata = |name: &str| {
        let labels = json!({crate::api::labels::ROLE: name});
        json!({"namespace": "system", "name": name, "labels": labels})
    };
    let ready = json!({"podIP": "10.0.0.2", "conditions": [{"type": "Ready", "status": "True"}]});
    [
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata("router"), "status": ready}),
        json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": metadata("operator"),
            "spec": {"selector": {}, "template": {}},
        }),
    ]
}
