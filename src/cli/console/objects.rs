//! Streams a namespace's objects to the page, and then their changes.

use std::time::Duration;

use futures::{StreamExt, future::join_all};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api,
    api::{ApiResource, DynamicObject},
};
use kube_runtime::watcher::{self, Event};
use serde_json::{Map, Value, json};
use tokio::time::{sleep, timeout};

use super::{
    manager::manager_of,
    reply::{self, Lines, Reply},
};
use crate::{
    api::{labels, route_auth::Auth},
    cli::{
        cluster::Cluster,
        exit::{Code, refusal},
        object::{is_route_check, items},
    },
};

const RETRY_PAUSE: Duration = Duration::from_secs(2);
const PROBE_PERIOD: Duration = Duration::from_secs(8);
const DENIED_PAUSE: Duration = Duration::from_secs(30);

/// Each kind, with the fields of its spec that the page gets. Code is large, and variables, pod
/// templates and a broker's settings may hold passwords.
const KINDS: [(&str, &[&str]); 12] = [
    (
        "Function",
        &[
            "environment",
            "idletimeout",
            "functionTimeout",
            "invocation",
        ],
    ),
    ("FunctionServiceRecord", &["functionName", "version"]),
    ("HTTPTrigger", &["functionref"]),
    ("TimeTrigger", &["functionref", "cron", "suspend"]),
    ("KubernetesWatchTrigger", &["functionref", "type"]),
    (
        "MessageQueueTrigger",
        &["functionref", "messageQueueType", "topic"],
    ),
    ("Environment", &[]),
    ("Workflow", &["startAt", "states"]),
    ("CanaryConfig", &["trigger", "newfunction", "oldfunction"]),
    ("FunctionAlias", &["functionName"]),
    ("FunctionRelease", &[]),
    (POD, &["nodeName"]),
];
const POD: &str = "Pod";

pub fn watch(cluster: Cluster) -> Reply {
    reply::stream(|lines| async move {
        let following =
            join_all(KINDS.map(|(kind, fields)| follow(&cluster, kind, fields, &lines)));
        tokio::select! {
            _ = following => {}
            () = silence(&cluster) => {
                let error = Code::Cluster.because("the cluster does not answer");
                let _ = lines.send(json!({"kind": "Function", "failure": reply::failure_line(&error)})).await;
            }
        }
    })
}

/// A watch whose network has gone is only quiet. The page opens a new stream when this one has ended.
async fn silence(cluster: &Cluster) {
    while timeout(PROBE_PERIOD, cluster.client.apiserver_version())
        .await
        .is_ok()
    {
        sleep(PROBE_PERIOD).await;
    }
}

async fn follow(cluster: &Cluster, kind: &str, fields: &[&str], lines: &Lines) {
    let mut api = cluster.api(kind, &cluster.namespace);
    let mut config = watcher::Config::default();
    if kind == POD {
        api = Api::namespaced_with(
            cluster.client.clone(),
            &cluster.namespace,
            &ApiResource::erase::<Pod>(&()),
        );
        config = config.labels(labels::EXECUTOR_TYPE);
    }
    loop {
        let mut events = watcher::watcher(api.clone(), config.clone()).boxed();
        let error = loop {
            match events.next().await {
                Some(Ok(event)) => {
                    if let Some(line) = line_of(kind, fields, event) {
                        let _ = lines.send(line).await;
                    }
                }
                Some(Err(error)) => break cause_of(error),
                None => return,
            }
        };
        // With 410 the watch has only grown too old.
        if refusal(&error) == Some(410) {
            continue;
        }
        let _ = lines
            .send(json!({"kind": kind, "failure": reply::failure_line(&error)}))
            .await;
        sleep(if refusal(&error) == Some(403) {
            DENIED_PAUSE
        } else {
            RETRY_PAUSE
        })
        .await;
    }
}

fn cause_of(error: watcher::Error) -> anyhow::Error {
    use watcher::Error::*;
    match error {
        InitialListFailed(cause) | WatchStartFailed(cause) | WatchFailed(cause) => cause.into(),
        WatchError(status) => kube::Error::Api(status).into(),
        other => other.into(),
    }
}

fn line_of(kind: &str, fields: &[&str], event: Event<DynamicObject>) -> Option<Value> {
    Some(match event {
        Event::Init => json!({"kind": kind, "listing": true}),
        Event::InitDone => json!({"kind": kind, "listing": false}),
        Event::Delete(object) => json!({"kind": kind, "gone": object.metadata.name}),
        Event::InitApply(object) | Event::Apply(object) => {
            let object = json!(object);
            if is_route_check(&object) {
                return None;
            }
            json!({"kind": kind, "object": shown(kind, fields, &object)})
        }
    })
}

fn shown(kind: &str, fields: &[&str], object: &Value) -> Value {
    let metadata = &object["metadata"];
    let spec = &object["spec"];
    let mut shown = json!({
        "name": metadata["name"],
        "created": metadata["creationTimestamp"],
        "manager": manager_of(object),
        "spec": Map::from_iter(fields.iter().map(|it| ((*it).to_owned(), spec[it].clone()))),
        "status": object.get("status").cloned().unwrap_or(json!({})),
    });
    match kind {
        POD => {
            let containers = items(object, "/status/containerStatuses");
            shown["labels"] = metadata["labels"].clone();
            shown["status"] = json!({
                "leaving": !metadata["deletionTimestamp"].is_null(),
                "ready": !containers.is_empty() && containers.iter().all(|it| it["ready"] == true),
                "waiting": containers.iter().find_map(|it| it.pointer("/state/waiting/reason")),
            });
        }
        "Environment" => shown["spec"]["image"] = spec["runtime"]["image"].clone(),
        "HTTPTrigger" => {
            let auth = serde_json::from_value::<Auth>(spec["auth"].clone());
            shown["spec"]["open"] = (!auth.is_ok_and(|it| it.is_closed())).into();
        }
        _ => {}
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_kind_shows_a_field_that_may_hold_a_password() {
        let object = json!({
            "metadata": {"name": "a", "annotations": {"last-applied": "hidden"}},
            "spec": {
                "code": "hidden", "env": [{"value": "hidden"}], "metadata": {"host": "hidden"},
                "podspec": "hidden", "containers": ["hidden"], "runtime": {"container": "hidden"},
            },
        });
        for (kind, fields) in KINDS {
            let shown = shown(kind, fields, &object);
            assert!(
                shown["name"] == "a" && !shown.to_string().contains("hidden"),
                "{shown}"
            );
        }
    }
}
