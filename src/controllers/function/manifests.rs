//! The objects of a function that has a Deployment.

use k8s_openapi::{
    ByteString,
    api::autoscaling::v2::{HorizontalPodAutoscalerBehavior, MetricSpec},
};
use serde_json::{Value, json};

use super::scaling::Scaling;
use crate::{
    api::{Function, common::Problem, function::Executor, labels, owned::owned_metadata},
    protocol::fetcher::Blob,
    support::kubernetes::{Key, uid},
    workload::pod::{
        dedicated::MOUNTED_CODE,
        merge::{merge, parse},
        template::{self, Template},
    },
};

pub const SERVICE_PORT: u16 = 80;
/// The target of an HPA that is given no metric, as in Kubernetes itself.
const DEFAULT_CPU_PERCENT: u32 = 80;

/// The name of the Deployment, Service and HPA. A Deployment's selector cannot change, so each
/// executor has its own.
pub fn name(function: &Key, uid: &str, executor: Executor) -> String {
    format!(
        "{}-{}-{}",
        executor.as_str(),
        labels::dns_label(&function.name, 28),
        &labels::short_hash(uid.as_bytes())[..6]
    )
}

pub struct Manifests<'a> {
    function: &'a Function,
    scaling: &'a Scaling,
}

impl<'a> Manifests<'a> {
    pub fn new(function: &'a Function, scaling: &'a Scaling) -> Self {
        Self { function, scaling }
    }

    pub fn name(&self) -> String {
        let meta = &self.function.metadata;
        name(&Key::of(meta), uid(meta), self.scaling.executor)
    }

    pub fn code_name(&self, revision: &str) -> String {
        format!("{}-{revision}", self.name())
    }

    fn selector(&self) -> Value {
        json!({
            labels::FUNCTION_UID: uid(&self.function.metadata),
            labels::EXECUTOR_TYPE: self.scaling.executor,
        })
    }

    fn metadata(&self, name: &str) -> Value {
        let key = Key::of(&self.function.metadata);
        let mut labels = self.selector();
        labels[labels::FUNCTION_NAME] = labels::label_value(&key.name).into();
        labels[labels::FUNCTION_NAMESPACE] = key.namespace.into();
        owned_metadata(self.function, name, labels)
    }

    /// `replicas` counts only at creation.
    pub fn deployment(&self, template: &Template, revision: &str, replicas: u32) -> Value {
        let mut metadata = self.metadata(&self.name());
        metadata["labels"][labels::REVISION] = revision.into();
        let mut labels = template.labels.clone();
        merge(&mut labels, &metadata["labels"]);
        json!({"metadata": metadata, "spec": {
            "replicas": replicas,
            "revisionHistoryLimit": 0,
            "selector": {"matchLabels": self.selector()},
            // No old pod goes until a new one is Ready, so a revision that cannot start takes
            // nothing away.
            "strategy": {
                "type": "RollingUpdate",
                "rollingUpdate": {"maxUnavailable": 0, "maxSurge": "25%"},
            },
            "template": {
                "metadata": {"labels": labels, "annotations": template.annotations},
                "spec": template.spec,
            },
        }})
    }

    /// The port goes by name, so that during a rollout each pod is reached on its own.
    pub fn service(&self, template: &Template) -> Value {
        let target = &template.spec["containers"][0]["ports"][0]["name"];
        let port = json!({"name": "http", "port": SERVICE_PORT, "targetPort": target});
        json!({
            "metadata": self.metadata(&self.name()),
            "spec": {"selector": self.selector(), "ports": [port]},
        })
    }

    /// `home` is the routers' namespace.
    pub fn network_policy(&self, home: &str) -> Value {
        let name = self.name();
        let mut policy = template::network_policy(self.function, &name, self.selector(), home);
        policy["metadata"] = self.metadata(&name);
        policy
    }

    pub fn code(&self, revision: &str, code: &Blob) -> Value {
        let mut metadata = self.metadata(&self.code_name(revision));
        metadata["labels"][labels::REVISION] = revision.into();
        json!({"metadata": metadata, "binaryData": {MOUNTED_CODE.1: ByteString(code.0.to_vec())}})
    }

    /// CPU and memory are measured on the function's container: the sidecar's would dilute them.
    pub fn autoscaler(&self, template: &Template) -> Result<Value, Problem> {
        let strategy = &self.scaling.strategy;
        let container = &template.spec["containers"][0]["name"];
        let invalid = |cause| Problem::new("InvalidAutoscaling", cause);
        let mut metrics = Vec::new();
        for (index, metric) in strategy.hpa_metrics.iter().flatten().enumerate() {
            let metric: MetricSpec =
                parse(&format!("hpaMetrics[{index}]"), &json!(metric)).map_err(invalid)?;
            metrics.push(match &metric.resource {
                Some(resource) => container_metric(container, json!(resource)),
                None => json!(metric),
            });
        }
        if strategy.target_cpu_percent > 0 || metrics.is_empty() {
            let percent = match strategy.target_cpu_percent {
                0 => DEFAULT_CPU_PERCENT,
                percent => percent,
            };
            let target = json!({"type": "Utilization", "averageUtilization": percent});
            let cpu = json!({"name": "cpu", "target": target});
            metrics.insert(0, container_metric(container, cpu));
        }
        let mut spec = json!({
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": self.name()},
            "minReplicas": strategy.fewest_running(),
            "maxReplicas": strategy.most(),
            "metrics": metrics,
        });
        if let Some(behavior) = &strategy.hpa_behavior {
            let behavior: HorizontalPodAutoscalerBehavior =
                parse("hpaBehavior", &json!(behavior)).map_err(invalid)?;
            spec["behavior"] = json!(behavior);
        }
        Ok(json!({"metadata": self.metadata(&self.name()), "spec": spec}))
    }
}

fn container_metric(container: &Value, mut source: Value) -> Value {
    source["container"] = container.clone();
    json!({"type": "ContainerResource", "containerResource": source})
}
