//! The objects and patches that an Environment needs.

use std::sync::Arc;

use k8s_openapi::api::apps::v1::ReplicaSet;
use kube::api::ObjectMeta;
use serde_json::{Map, Value, json};

use crate::{
    api::{Environment, FunctionServiceRecord, function::Executor, labels},
    operator::{
        action::{hash, owned_metadata, owner_reference},
        pod::template::{self, Template, shared_name},
        world::World,
    },
    support::kubernetes::{Key, annotation, label},
};

/// Orders an Environment's pools. Creation times are too coarse.
const SEQUENCE: &str = "fissile.io/sequence";

pub fn sequence(set: &ReplicaSet) -> u64 {
    annotation(&set.metadata, SEQUENCE).parse().unwrap_or(0)
}

/// Short enough that its pods' names keep all of it.
pub fn pool_name(environment: &Environment, template: &Template) -> String {
    let stem = labels::dns_label(&Key::of(&environment.metadata).name, 38);
    format!(
        "poolmgr-{stem}-{}",
        &hash(&json!([template.runtime, template.spec]))[..10]
    )
}

pub fn replica_set(
    environment: &Environment,
    template: &Template,
    existing: &[Arc<ReplicaSet>],
) -> Value {
    let name = pool_name(environment, template);
    let own = existing
        .iter()
        .find(|set| set.metadata.name.as_ref() == Some(&name))
        .map(|set| sequence(set));
    let sequence = own.unwrap_or_else(|| {
        existing
            .last()
            .map_or(0, |set| sequence(set).saturating_add(1))
    });
    let mut labels = template.labels.clone();
    labels[labels::EXECUTOR_TYPE] = Executor::Poolmgr.as_str().into();
    labels[labels::MANAGED] = "true".into();
    labels[labels::POOL] = name.as_str().into();
    labels[labels::RUNTIME] = template.runtime.as_str().into();
    let mut metadata = owned_metadata(environment, &name, labels.clone());
    metadata["annotations"] = json!({SEQUENCE: sequence.to_string()});
    json!({"metadata": metadata, "spec": {
        "replicas": environment.spec.pool_size(),
        "selector": {"matchLabels": {labels::POOL: name, labels::MANAGED: "true"}},
        "template": {"metadata": {"labels": labels, "annotations": template.annotations}, "spec": template.spec},
    }})
}

pub fn ca_config_map(environment: &Environment, world: &World) -> Value {
    json!({"metadata": owned_metadata(environment, &shared_name(environment), json!({})), "data": {"ca.crt": *world.settings.ca.lock()}})
}

pub fn network_policy(environment: &Environment, world: &World) -> Value {
    // By name, since the pods of an Environment that this one has replaced serve until they are replaced too.
    let name = labels::label_value(&Key::of(&environment.metadata).name);
    let selector = json!({labels::MANAGED_BY: labels::FISSILE, labels::ENVIRONMENT_NAME: name});
    template::network_policy(environment, &shared_name(environment), selector, world)
}

/// The labels and the owner change together: relabelling alone would leave a pod with no owner.
pub fn claimed_metadata(record: &FunctionServiceRecord, revision: &str) -> Value {
    let key = Key::of(&record.metadata);
    json!({"ownerReferences": [owner_reference(record)], "labels": {
        labels::MANAGED: "false",
        labels::SERVED: "true",
        labels::FUNCTION_NAME: labels::label_value(&key.name),
        labels::FUNCTION_NAMESPACE: key.namespace,
        labels::FUNCTION_UID: record.spec.function_uid,
        labels::REVISION: revision,
    }})
}

/// What a pod of this template lacks of its labels and annotations, if anything.
pub fn metadata_patch(pod: &ObjectMeta, template: &Template) -> Option<Value> {
    let lacking =
        |wanted: &Value, has: for<'a> fn(&'a ObjectMeta, &str) -> &'a str| -> Map<String, Value> {
            let wanted = wanted.as_object().into_iter().flatten();
            wanted
                .filter(|(name, value)| *value != has(pod, name))
                .map(|(name, value)| (name.clone(), value.clone()))
                .collect()
        };
    let (labels, annotations) = (
        lacking(&template.labels, label),
        lacking(&template.annotations, annotation),
    );
    let due = label(pod, labels::RUNTIME) == template.runtime
        && !(labels.is_empty() && annotations.is_empty());
    due.then(|| json!({"metadata": {"labels": labels, "annotations": annotations}}))
}
