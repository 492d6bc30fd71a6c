//! The objects of a function that has a Deployment.

use std::collections::BTreeMap;

use k8s_openapi::{
    ByteString,
    api::{
        apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment},
        autoscaling::v2::{
            ContainerResourceMetricSource, CrossVersionObjectReference, HorizontalPodAutoscaler,
            HorizontalPodAutoscalerSpec, MetricSpec, MetricTarget, ResourceMetricSource,
        },
        core::v1::{ConfigMap, PodTemplateSpec, Service, ServicePort, ServiceSpec},
    },
    apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::{owner::owned_meta, resolution::CodeFiles, scaling::Scaling};
use crate::{
    api::{
        Function, FunctionVersion,
        common::Problem,
        function::Executor,
        labels,
        owned::{int32, string_map, string_map_of},
        reason::Reason,
    },
    support::kubernetes::{Key, uid},
    workload::pod::{
        merge::parse,
        template::{self, Template},
    },
};

pub const SERVICE_PORT: u16 = 80;
/// The target of an HPA that is given no metric, as in Kubernetes itself.
const DEFAULT_CPU_PERCENT: u32 = 80;
/// With the rest, the names of the Deployment's pods then stay within 63 characters.
const MAX_FUNCTION_NAME: usize = 28;
/// Enough to tell a function from an earlier one of its name.
const UID_DIGITS: usize = 6;

/// The name of the Deployment, Service and HPA. A Deployment's selector cannot change, so each
/// executor has its own.
pub fn name(function: &Key, uid: &str, executor: Executor) -> String {
    format!(
        "{}-{}-{}",
        executor.as_str(),
        labels::dns_label(&function.name, MAX_FUNCTION_NAME),
        &labels::short_hash(uid.as_bytes())[..UID_DIGITS]
    )
}

pub struct Manifests<'a> {
    function: &'a Function,
    version: Option<&'a FunctionVersion>,
    scaling: &'a Scaling,
}

impl<'a> Manifests<'a> {
    pub fn new(function: &'a Function, scaling: &'a Scaling) -> Self {
        Self {
            function,
            version: None,
            scaling,
        }
    }

    /// Has this version own them, if there is one.
    pub fn of_version(self, version: Option<&'a FunctionVersion>) -> Self {
        Self { version, ..self }
    }

    pub fn name(&self) -> String {
        let meta = &self.function.metadata;
        name(&Key::of(meta), uid(meta), self.scaling.executor)
    }

    pub fn code_name(&self, revision: &str) -> String {
        format!("{}-{revision}", self.name())
    }

    fn selector(&self) -> BTreeMap<String, String> {
        string_map(&[
            (labels::FUNCTION_UID, uid(&self.function.metadata)),
            (labels::EXECUTOR_TYPE, self.scaling.executor.as_str()),
        ])
    }

    fn metadata(&self, name: &str) -> ObjectMeta {
        let key = Key::of(&self.function.metadata);
        let mut labels = self.selector();
        labels.insert(labels::FUNCTION_NAME.into(), labels::label_value(&key.name));
        labels.insert(labels::FUNCTION_NAMESPACE.into(), key.namespace);
        owned_meta(self.function, self.version, name, labels)
    }

    fn revision_metadata(&self, name: &str, revision: &str) -> ObjectMeta {
        let mut metadata = self.metadata(name);
        let labels = metadata.labels.get_or_insert_default();
        labels.insert(labels::REVISION.into(), revision.into());
        metadata
    }

    /// `replicas` counts only at creation. It is JSON because the template's PodSpec is.
    pub fn deployment(&self, template: &Template, revision: &str, replicas: u32) -> Value {
        let metadata = self.revision_metadata(&self.name(), revision);
        let mut pod_labels = string_map_of(&template.labels);
        pod_labels.extend(metadata.labels.clone().unwrap_or_default());
        let pod_metadata = ObjectMeta {
            labels: Some(pod_labels),
            annotations: Some(string_map_of(&template.annotations)),
            ..Default::default()
        };
        // No old pod goes until a new one is Ready, so a revision that cannot start takes nothing
        // away.
        let strategy = DeploymentStrategy {
            type_: Some("RollingUpdate".into()),
            rolling_update: Some(RollingUpdateDeployment {
                max_unavailable: Some(IntOrString::Int(0)),
                max_surge: Some(IntOrString::String("25%".into())),
            }),
        };
        let spec = DeploymentSpec {
            replicas: Some(int32(replicas)),
            revision_history_limit: Some(0),
            selector: LabelSelector {
                match_labels: Some(self.selector()),
                match_expressions: None,
            },
            strategy: Some(strategy),
            template: PodTemplateSpec {
                metadata: Some(pod_metadata),
                spec: None,
            },
            ..Default::default()
        };
        let deployment = Deployment {
            metadata,
            spec: Some(spec),
            status: None,
        };
        let mut manifest = json!(deployment);
        manifest["spec"]["template"]["spec"] = template.spec.clone();
        manifest
    }

    /// The port goes by name, so that during a rollout each pod is reached on its own.
    pub fn service(&self, template: &Template) -> Service {
        let target = template.spec["containers"][0]["ports"][0]["name"].as_str();
        let port = ServicePort {
            name: Some("http".into()),
            port: SERVICE_PORT.into(),
            target_port: target.map(|name| IntOrString::String(name.into())),
            ..Default::default()
        };
        Service {
            metadata: self.metadata(&self.name()),
            spec: Some(ServiceSpec {
                selector: Some(self.selector()),
                ports: Some(vec![port]),
                ..Default::default()
            }),
            status: None,
        }
    }

    /// `home` is the routers' namespace.
    pub fn network_policy(&self, home: &str) -> Value {
        let name = self.name();
        let selector = json!(self.selector());
        let mut policy = template::network_policy(self.function, &name, selector, home);
        policy["metadata"] = json!(self.metadata(&name));
        policy
    }

    pub fn code(&self, revision: &str, code: &CodeFiles) -> ConfigMap {
        let files = code
            .iter()
            .map(|(key, content)| (key.clone(), ByteString(content.0.to_vec())));
        ConfigMap {
            metadata: self.revision_metadata(&self.code_name(revision), revision),
            binary_data: Some(files.collect()),
            ..Default::default()
        }
    }

    /// CPU and memory are measured on the function's container: the sidecar's would dilute them.
    pub fn autoscaler(&self, template: &Template) -> Result<HorizontalPodAutoscaler, Problem> {
        let strategy = &self.scaling.strategy;
        let container = template.spec["containers"][0]["name"]
            .as_str()
            .unwrap_or_default();
        let invalid = |cause| Problem::new(Reason::InvalidAutoscaling, cause);
        let mut metrics = Vec::new();
        for (index, metric) in strategy.hpa_metrics.iter().flatten().enumerate() {
            let metric: MetricSpec =
                parse(&format!("hpaMetrics[{index}]"), &json!(metric)).map_err(invalid)?;
            metrics.push(match metric.resource {
                Some(resource) => container_metric(container, resource),
                None => metric,
            });
        }
        if strategy.target_cpu_percent > 0 || metrics.is_empty() {
            let percent = match strategy.target_cpu_percent {
                0 => DEFAULT_CPU_PERCENT,
                percent => percent,
            };
            metrics.insert(0, container_metric(container, cpu_utilization(percent)));
        }
        let behavior = match &strategy.hpa_behavior {
            Some(behavior) => Some(parse("hpaBehavior", &json!(behavior)).map_err(invalid)?),
            None => None,
        };
        let spec = HorizontalPodAutoscalerSpec {
            scale_target_ref: CrossVersionObjectReference {
                api_version: Some("apps/v1".into()),
                kind: "Deployment".into(),
                name: self.name(),
            },
            min_replicas: Some(int32(strategy.fewest_running())),
            max_replicas: int32(strategy.most()),
            metrics: Some(metrics),
            behavior,
        };
        Ok(HorizontalPodAutoscaler {
            metadata: self.metadata(&self.name()),
            spec: Some(spec),
            status: None,
        })
    }
}

fn cpu_utilization(percent: u32) -> ResourceMetricSource {
    ResourceMetricSource {
        name: "cpu".into(),
        target: MetricTarget {
            type_: "Utilization".into(),
            average_utilization: Some(int32(percent)),
            ..Default::default()
        },
    }
}

fn container_metric(container: &str, source: ResourceMetricSource) -> MetricSpec {
    MetricSpec {
        type_: "ContainerResource".into(),
        container_resource: Some(ContainerResourceMetricSource {
            container: container.into(),
            name: source.name,
            target: source.target,
        }),
        ..Default::default()
    }
}
