//! The objects of a queue's consumer. They hold nothing of the subscription, so an edit to that
//! restarts no pod.

use k8s_openapi::api::core::v1::{Container, PodSpec};
use serde_json::{Value, json};

use crate::{
    api::{MessageQueueTrigger, common::Problem, labels, owned::owned_metadata},
    queries::Settings,
    support::kubernetes::{Key, uid},
    workload::pod::{
        merge::{merge, parse},
        template::{credentials_mount, credentials_volume, harden, operator_argument},
    },
};

const CONSUMER: &str = "consumer";
/// With the rest, the names of the Deployment's pods then stay within 63 characters.
const MAX_TRIGGER_NAME: usize = 28;
/// Enough to tell a trigger from an earlier one of its name.
const UID_DIGITS: usize = 6;

fn metadata(trigger: &MessageQueueTrigger) -> Value {
    let name = Key::of(&trigger.metadata).name;
    let uid = uid(&trigger.metadata);
    let own = format!(
        "{CONSUMER}-{}-{}",
        labels::dns_label(&name, MAX_TRIGGER_NAME),
        &labels::short_hash(uid.as_bytes())[..UID_DIGITS]
    );
    let labels = json!({labels::CONSUMER: uid, labels::TRIGGER_NAME: labels::label_value(&name)});
    owned_metadata(trigger, &own, labels)
}

pub fn ca_config_map(trigger: &MessageQueueTrigger, settings: &Settings) -> Value {
    json!({"metadata": metadata(trigger), "data": {"ca.crt": settings.ca()}})
}

pub fn deployment(trigger: &MessageQueueTrigger, settings: &Settings) -> Result<Value, Problem> {
    let metadata = metadata(trigger);
    let mut pod = json!({
        "containers": [{
            "name": CONSUMER,
            "image": settings.image,
            "imagePullPolicy": "IfNotPresent",
            "args": [CONSUMER, operator_argument(&settings.namespace)],
            "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}},
            "securityContext": {"readOnlyRootFilesystem": true},
            "volumeMounts": [credentials_mount()],
        }],
        "volumes": [credentials_volume(metadata["name"].as_str().unwrap_or_default())],
        // Its calls get 25 s, and then it commits and leaves its group.
        "terminationGracePeriodSeconds": 40,
    });
    let overrides =
        overrides(trigger).map_err(|cause| Problem::new("InvalidPodTemplate", cause))?;
    merge(&mut pod, &overrides);
    harden(&mut pod, true, false);
    Ok(json!({"metadata": metadata, "spec": {
        "replicas": 1,
        "revisionHistoryLimit": 0,
        "selector": {"matchLabels": {labels::CONSUMER: uid(&trigger.metadata)}},
        "strategy": {
            "type": "RollingUpdate",
            "rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1},
        },
        "template": {"metadata": {"labels": metadata["labels"]}, "spec": pod},
    }}))
}

/// The pod holds a token that is good for the trigger's credentials, so only where it runs and its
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
