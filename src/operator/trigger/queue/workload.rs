//! The objects of a queue's consumer. They hold nothing of the subscription, so an edit to that restarts no pod.

use k8s_openapi::api::core::v1::{Container, PodSpec};
use serde_json::{Value, json};

use crate::{
    api::{MessageQueueTrigger, common::Problem, labels},
    operator::{
        action::owned_metadata,
        pod::{
            merge::{merge, parse},
            template::{credentials_mount, credentials_volume, harden, operator_argument},
        },
        world::World,
    },
    support::kubernetes::{Key, uid},
};

const CONSUMER: &str = "consumer";

fn metadata(trigger: &MessageQueueTrigger) -> Value {
    let (name, uid) = (Key::of(&trigger.metadata).name, uid(&trigger.metadata));
    let own = format!(
        "{CONSUMER}-{}-{}",
        labels::dns_label(&name, 28),
        &labels::short_hash(uid.as_bytes())[..6]
    );
    owned_metadata(
        trigger,
        &own,
        json!({labels::CONSUMER: uid, labels::TRIGGER_NAME: labels::label_value(&name)}),
    )
}

pub fn ca_config_map(trigger: &MessageQueueTrigger, world: &World) -> Value {
    json!({"metadata": metadata(trigger), "data": {"ca.crt": *world.settings.ca.lock()}})
}

pub fn deployment(trigger: &MessageQueueTrigger, world: &World) -> Result<Value, Problem> {
    let metadata = metadata(trigger);
    let mut pod = json!({
        "containers": [{
            "name": CONSUMER,
            "image": world.settings.image,
            "imagePullPolicy": "IfNotPresent",
            "args": [CONSUMER, operator_argument(&world.settings.namespace)],
            "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}},
            "securityContext": {"readOnlyRootFilesystem": true},
            "volumeMounts": [credentials_mount()],
        }],
        "volumes": [credentials_volume(metadata["name"].as_str().unwrap_or_default())],
        // Its calls get 25 s, and then it commits and leaves its group.
        "terminationGracePeriodSeconds": 40,
    });
    merge(
        &mut pod,
        &overrides(trigger).map_err(|cause| Problem::new("InvalidPodTemplate", cause))?,
    );
    harden(&mut pod, true, false);
    Ok(json!({"metadata": metadata, "spec": {
        "replicas": 1,
        "revisionHistoryLimit": 0,
        "selector": {"matchLabels": {labels::CONSUMER: uid(&trigger.metadata)}},
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}},
        "template": {"metadata": {"labels": metadata["labels"]}, "spec": pod},
    }}))
}

/// The pod holds a token that is good for the trigger's credentials, so only where it runs and its size may change.
fn overrides(trigger: &MessageQueueTrigger) -> Result<Value, String> {
    let given: PodSpec = parse(
        "podspec",
        &json!(trigger.spec.podspec.clone().unwrap_or_default()),
    )?;
    let PodSpec {
        node_selector,
        tolerations,
        affinity,
        runtime_class_name,
        image_pull_secrets,
        containers,
        ..
    } = given.clone();
    let sized = |Container {
                     name, resources, ..
                 }| Container {
        name,
        resources,
        ..Default::default()
    };
    let containers = containers.into_iter().take(1).map(sized).collect();
    let mut allowed = PodSpec {
        node_selector,
        tolerations,
        affinity,
        runtime_class_name,
        image_pull_secrets,
        containers,
        ..Default::default()
    };
    if allowed != given {
        return Err(
            "podspec may set only nodeSelector, tolerations, affinity, runtimeClassName, imagePullSecrets and one \
            container's resources; remove the rest"
                .into(),
        );
    }
    allowed
        .containers
        .iter_mut()
        .for_each(|container| container.name = CONSUMER.into());
    Ok(json!(allowed))
}
