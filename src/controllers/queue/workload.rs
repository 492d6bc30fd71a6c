//! The objects of a consumer. They hold nothing of its subscriptions, so an edit to one restarts no
//! pod.

use std::sync::Arc;

use k8s_openapi::{
    api::{
        apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment},
        core::v1::{
            ConfigMap, Container, PodSpec, PodTemplateSpec, ResourceRequirements, SecurityContext,
        },
    },
    apimachinery::pkg::{
        api::resource::Quantity,
        apis::meta::v1::{LabelSelector, OwnerReference},
        util::intstr::IntOrString,
    },
};
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use crate::{
    api::{
        MessageQueueTrigger,
        common::Problem,
        labels,
        owned::{controller_reference, hash, owned_meta, string_map},
        reason::Reason,
    },
    queries::Settings,
    support::kubernetes::Key,
    workload::Site,
    workload::parts::{credentials_mount, credentials_volume},
    workload::pod::{
        merge::{merge, parse},
        template::{harden, operator_argument},
    },
};

const CONSUMER: &str = "consumer";
const NAME: &str = "fissile-consumer";
const HASH_DIGITS: usize = 8;
/// It stays while any of them does.
const MAX_OWNERS: usize = 8;
/// Its calls get 25 s, and then it commits and leaves its group.
const GRACE_SECONDS: i64 = 40;

/// A namespace's triggers share one, but for those that ask for another pod.
pub fn consumer_of(trigger: &MessageQueueTrigger) -> Key {
    let key = Key::of(&trigger.metadata);
    let asked = trigger
        .spec
        .podspec
        .as_ref()
        .and_then(|_| overrides(trigger).ok());
    match asked.filter(|it| *it != json!(PodSpec::default())) {
        Some(pod) => key.sibling(&format!("{NAME}-{}", &hash(&pod)[..HASH_DIGITS])),
        None => key.sibling(NAME),
    }
}

/// `members` are the triggers that share it with this one.
pub fn metadata(trigger: &MessageQueueTrigger, members: &[Arc<MessageQueueTrigger>]) -> ObjectMeta {
    let name = consumer_of(trigger).name;
    let reference = |owner: &Arc<MessageQueueTrigger>| OwnerReference {
        controller: Some(false),
        ..controller_reference(&**owner)
    };
    ObjectMeta {
        owner_references: Some(members.iter().take(MAX_OWNERS).map(reference).collect()),
        ..owned_meta(trigger, &name, string_map(&[(labels::CONSUMER, &name)]))
    }
}

pub fn ca_config_map(metadata: ObjectMeta, settings: &Settings) -> ConfigMap {
    ConfigMap {
        metadata,
        data: Some(string_map(&[("ca.crt", &settings.ca())])),
        ..Default::default()
    }
}

pub fn pod(trigger: &MessageQueueTrigger, site: &Site) -> Result<Value, Problem> {
    let mut pod = base_pod(&consumer_of(trigger).name, site);
    let overrides =
        overrides(trigger).map_err(|cause| Problem::new(Reason::InvalidPodTemplate, cause))?;
    merge(&mut pod, &overrides);
    site.bounds.satisfy(&mut pod);
    harden(&mut pod, true, false);
    Ok(pod)
}

/// It is JSON because its merged PodSpec is.
pub fn deployment(metadata: ObjectMeta, pod: Value) -> Value {
    let selector = string_map(&[(labels::CONSUMER, &Key::of(&metadata).name)]);
    let strategy = DeploymentStrategy {
        type_: Some("RollingUpdate".into()),
        rolling_update: Some(RollingUpdateDeployment {
            max_unavailable: Some(IntOrString::Int(0)),
            max_surge: Some(IntOrString::Int(1)),
        }),
    };
    let pod_metadata = ObjectMeta {
        labels: metadata.labels.clone(),
        ..Default::default()
    };
    let spec = DeploymentSpec {
        replicas: Some(1),
        revision_history_limit: Some(0),
        selector: LabelSelector {
            match_labels: Some(selector),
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
    manifest["spec"]["template"]["spec"] = pod;
    manifest
}

/// The PodSpec that the trigger's overrides are laid over.
fn base_pod(ca_config_map: &str, site: &Site) -> Value {
    let requests = [
        ("cpu".into(), Quantity("10m".into())),
        ("memory".into(), Quantity("32Mi".into())),
    ];
    let consumer = Container {
        name: CONSUMER.into(),
        image: Some(site.image.clone()),
        image_pull_policy: Some("IfNotPresent".into()),
        args: Some(vec![CONSUMER.into(), operator_argument(&site.home)]),
        env: Some(site.egress_variables()).filter(|variables| !variables.is_empty()),
        resources: Some(ResourceRequirements {
            requests: Some(requests.into()),
            ..Default::default()
        }),
        volume_mounts: Some(vec![credentials_mount()]),
        security_context: Some(SecurityContext {
            read_only_root_filesystem: Some(true),
            ..Default::default()
        }),
        ..Default::default()
    };
    let spec = PodSpec {
        containers: vec![consumer],
        volumes: Some(vec![credentials_volume(ca_config_map)]),
        termination_grace_period_seconds: Some(GRACE_SECONDS),
        ..Default::default()
    };
    json!(spec)
}

/// The pod holds a token that is good for its triggers' credentials, so only where it runs and its
/// size may change.
fn overrides(trigger: &MessageQueueTrigger) -> Result<Value, String> {
    let podspec = json!(trigger.spec.podspec.clone().unwrap_or_default());
    let given: PodSpec = parse("podspec", &podspec)?;
    let container = given.containers.first().map(|container| Container {
        name: container.name.clone(),
        resources: container.resources.clone(),
        ..Default::default()
    });
    let mut allowed = PodSpec {
        node_selector: given.node_selector.clone(),
        tolerations: given.tolerations.clone(),
        affinity: given.affinity.clone(),
        runtime_class_name: given.runtime_class_name.clone(),
        image_pull_secrets: given.image_pull_secrets.clone(),
        containers: container.into_iter().collect(),
        ..Default::default()
    };
    if allowed != given {
        let message = "podspec may set only nodeSelector, tolerations, affinity, runtimeClassName, \
                       imagePullSecrets and one container's resources; remove the rest";
        return Err(message.into());
    }
    for container in &mut allowed.containers {
        container.name = CONSUMER.into();
    }
    Ok(json!(allowed))
}
