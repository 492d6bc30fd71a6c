//! Objects of every kind, as a user of the release would have made them.

use crate::harness::*;

pub const OLD_PYTHON: &str = "fissile.local/python:release";
pub const OLD_NODE: &str = "fissile.local/node:release";

/// Each answers at `/NAME`. All are called throughout the upgrade.
pub const BUSY: [&str; 9] = [
    "inline",
    "node",
    "uploaded",
    "built",
    "once",
    "deployed",
    "deployed-upload",
    "hybrid",
    "own-image",
];
/// These have no pod during the upgrade, and must load after it.
pub const IDLE: [&str; 5] = [
    "idle-literal",
    "idle-url",
    "idle-upload",
    "idle-built",
    "idle-deployed",
];

pub fn environments(python: &str, node: &str) -> [Value; 2] {
    [
        environment(
            "python",
            json!({"runtime": {"image": python}, "builder": {"image": OLD_PYTHON}, "poolsize": 3}),
        ),
        environment("node", json!({"runtime": {"image": node}})),
    ]
}

fn functions(server: &FileServer) -> Vec<Value> {
    let shared = |spec| merged(json!({"requestsPerPod": 4, "idletimeout": 900}), spec);
    let mounts = json!({"secrets": [{"name": "login"}], "configmaps": [{"name": "settings"}]});
    let variables =
        json!({"env": [{"name": "MODE", "value": "a"}], "resources": {"requests": {"cpu": "20m"}}});
    let in_node =
        "module.exports = async () => ({status: 200, body: {pod: process.env.HOSTNAME}});";
    // With no request it would get next to no CPU while the other pods roll.
    let container =
        probe_container(json!({"image": OLD_PYTHON, "resources": {"requests": {"cpu": "100m"}}}));
    let own_image = json!({"podspec": {"containers": [container]}});
    let running = || json!({"MinScale": 1});
    vec![
        secret("login", json!({"key": "value"})),
        config_map("settings", json!({"key": "value"})),
        package("literal", literal(zip(&[("main.py", PROBE)]))),
        package("url", server.archive()),
        source_package(
            "source",
            &[("main.py", PROBE), ("requirements.txt", "")],
            json!({}),
        ),
        function("inline", shared(merged(mounts, variables))),
        function(
            "node",
            shared(json!({"environment": {"name": "node"}, "code": in_node})),
        ),
        function("built", shared(from_package("source"))),
        function(
            "once",
            merged(from_package("uploaded"), json!({"onceOnly": true})),
        ),
        newdeploy("deployed", running(), json!({})),
        newdeploy("deployed-upload", running(), from_package("uploaded")),
        hybrid("hybrid", running(), shared(json!({}))),
        container_function("own-image", running(), own_image),
        function("idle-literal", from_package("literal")),
        function("idle-url", from_package("url")),
        function("idle-upload", from_package("uploaded")),
        function("idle-built", from_package("source")),
        newdeploy("idle-deployed", json!({}), from_package("uploaded")),
    ]
}

/// Those that are never Ready: a queue with no broker, a canary that waits for calls, and the kinds
/// that are only stored.
fn unready() -> Vec<Value> {
    let queue = json!({
        "functionref": {"name": "inline"}, "messageQueueType": "nats-jetstream", "topic": "in.jobs",
        "metadata": {"natsServer": format!("nats://{}", unused_address())},
    });
    let canary = json!({
        "trigger": "moving",
        "oldfunction": "inline",
        "newfunction": "built",
        "weightincrement": 10,
        "duration": "1h",
    });
    let stored = [
        "FunctionAlias",
        "FunctionVersion",
        "Workflow",
        "WorkflowRun",
    ];
    let stored = stored.map(|kind| object(kind, "stored", json!({"anything": [1, "two"]})));
    [
        &[
            object("MessageQueueTrigger", "queue", queue),
            object("CanaryConfig", "canary", canary),
        ],
        &stored[..],
    ]
    .concat()
}

/// `cli` is the release's.
pub fn fill(ns: &Namespace, cli: &str, server: &FileServer) {
    ns.install(&[object(
        "Platform",
        "default",
        json!({"limits": {"queuedCalls": 500}}),
    )]);
    ns.install(&environments(OLD_PYTHON, OLD_NODE));
    let user = Workspace::of_editor(ns);
    user.write("uploaded/main.py", PROBE);
    user.write_noise("uploaded/data", 1_000_000);
    user.shell(&format!(
        "'{cli}' deploy uploaded --env python --host {}",
        ns.name
    ))
    .ok();
    ns.deploy(&functions(server));

    let guarded = json!({"prefix": "/guarded", "auth": {"jwt": {"secret": "keys"}}});
    let watch = json!({
        "type": "configmap",
        "labelselector": {"audit": "true"},
        "functionref": {"name": "inline"},
    });
    ns.install(&[
        secret(
            "keys",
            json!({"secret": "a shared key of thirty-two bytes"}),
        ),
        ns.trigger("guarded", "inline", guarded),
        ns.trigger("moving", "inline", json!({"prefix": "/moving"})),
        ns.trigger(
            "hostless",
            "inline",
            json!({"host": "", "relativeurl": "/users/{id}"}),
        ),
        object(
            "TimeTrigger",
            "timer",
            json!({"cron": "@every 2s", "functionref": {"name": "inline"}}),
        ),
        object("KubernetesWatchTrigger", "watch", watch),
    ]);
    ns.apply(&unready());
}
