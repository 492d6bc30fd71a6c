//! The objects of a function that has a Deployment.

use k8s_openapi::{
    ByteString,
    api::autoscaling::v2::{HorizontalPodAutoscalerBehavior, MetricSpec},
};
use serde_json::{Value, json};

use crate::{
    api::{Function, common::Problem, function::Executor, labels},
    operator::{
        action::owned_metadata,
        pod::{
            dedicated::MOUNTED_CODE,
            merge::{merge, parse},
            template::{self, Template},
        },
        world::World,
    },
    protocol::fetcher::Blob,
    support::kubernetes::{Key, uid},
};

pub const SERVICE_PORT: u16 = 80;

/// The name of the Deployment, Service and HPA. A Deployment's selector cannot change, so each executor has its own.
pub fn name(function: &Key, uid: &str, executor: Executor) -> String {
    format!(
        "{}-{}-{}",
        executor.as_str(),
        labels::dns_label(&function.name, 28),
        &labels::short_hash(uid.as_bytes())[..6]
    )
}

pub fn own_name(function: &Function) -> String {
    name(
        &Key::of(&function.metadata),
        uid(&function.metadata),
        function.spec.executor(),
    )
}

pub fn code_name(function: &Function, revision: &str) -> String {
    format!("{}-{revision}", own_name(function))
}

fn selector(function: &Function) -> Value {
    json!({labels::FUNCTION_UID: uid(&function.metadata), labels::EXECUTOR_TYPE: function.spec.executor()})
}

fn identity(function: &Function) -> Value {
    let (key, mut labels) = (Key::of(&function.metadata), selector(function));
    labels[labels::FUNCTION_NAME] = labels::label_value(&key.name).into();
    labels[labels::FUNCTION_NAMESPACE] = key.namespace.into();
    labels
}

fn metadata(function: &Function) -> Value {
    owned_metadata(function, &own_name(function), identity(function))
}

/// `replicas` counts only at creation.
pub fn deployment(
    function: &Function,
    template: &Template,
    revision: &str,
    replicas: u32,
) -> Value {
    let (mut metadata, mut labels) = (metadata(function), template.labels.clone());
    metadata["labels"][labels::REVISION] = revision.into();
    merge(&mut labels, &metadata["labels"]);
    json!({"metadata": metadata, "spec": {
        "replicas": replicas,
        "revisionHistoryLimit": 0,
        "selector": {"matchLabels": selector(function)},
        // No old pod goes until a new one is Ready, so a revision that cannot start takes nothing away.
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": "25%"}},
        "template": {"metadata": {"labels": labels, "annotations": template.annotations}, "spec": template.spec},
    }})
}

/// The port goes by name, so that during a rollout each pod is reached on its own.
pub fn service(function: &Function, template: &Template) -> Value {
    let port = json!({"name": "http", "port": SERVICE_PORT, "targetPort": template.spec["containers"][0]["ports"][0]["name"]});
    json!({"metadata": metadata(function), "spec": {"selector": selector(function), "ports": [port]}})
}

pub fn network_policy(function: &Function, world: &World) -> Value {
    let mut policy =
        template::network_policy(function, &own_name(function), selector(function), world);
    policy["metadata"] = metadata(function);
    policy
}

pub fn code(function: &Function, revision: &str, code: &Blob) -> Value {
    let mut metadata = owned_metadata(function, &code_name(function, revision), identity(function));
    metadata["labels"][labels::REVISION] = revision.into();
    json!({"metadata": metadata, "binaryData": {MOUNTED_CODE.1: ByteString(code.0.to_vec())}})
}

/// CPU and memory are measured on the function's container: the sidecar's would dilute them.
pub fn autoscaler(function: &Function, template: &Template) -> Result<Value, Problem> {
    let (strategy, container) = (
        function.spec.strategy(),
        &template.spec["containers"][0]["name"],
    );
    let invalid = |cause| Problem::new("InvalidAutoscaling", cause);
    let on_container = |mut source: Value| {
        source["container"] = container.clone();
        json!({"type": "ContainerResource", "containerResource": source})
    };
    let mut metrics = Vec::new();
    for (index, metric) in strategy.hpa_metrics.iter().flatten().enumerate() {
        let metric: MetricSpec =
            parse(&format!("hpaMetrics[{index}]"), &json!(metric)).map_err(invalid)?;
        metrics.push(
            metric
                .resource
                .as_ref()
                .map_or_else(|| json!(metric), |resource| on_container(json!(resource))),
        );
    }
    if strategy.target_cpu_percent > 0 || metrics.is_empty() {
        let percent = if strategy.target_cpu_percent > 0 {
            strategy.target_cpu_percent
        } else {
            80
        };
        metrics.insert(
            0,
            on_container(json!({"name": "cpu", "target": {"type": "Utilization", "averageUtilization": percent}})),
        );
    }
    let mut spec = json!({
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": own_name(function)},
        "minReplicas": strategy.fewest_running(),
        "maxReplicas": strategy.most(),
        "metrics": metrics,
    });
    if let Some(behavior) = &strategy.hpa_behavior {
        spec["behavior"] = json!(
            parse::<HorizontalPodAutoscalerBehavior>("hpaBehavior", &json!(behavior))
                .map_err(invalid)?
        );
    }
    Ok(json!({"metadata": metadata(function), "spec": spec}))
}
