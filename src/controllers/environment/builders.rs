//! The objects and patches that an Environment needs.

use std::sync::Arc;

use k8s_openapi::api::apps::v1::ReplicaSet;
use kube::api::ObjectMeta;
use serde_json::{Map, Value, json};

use crate::{
    api::{
        Environment,
        function::Executor,
        labels,
        owned::{hash, owned_metadata},
    },
    queries::pools::{SEQUENCE, sequence},
    support::kubernetes::{Key, annotation, label},
    workload::pod::template::{self, Template, shared_name},
};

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
        "template": {
            "metadata": {"labels": labels, "annotations": template.annotations},
            "spec": template.spec,
        },
    }})
}

pub fn ca_config_map(environment: &Environment, ca: &str) -> Value {
    let metadata = owned_metadata(environment, &shared_name(environment), json!({}));
    json!({"metadata": metadata, "data": {"ca.crt": ca}})
}

pub fn network_policy(environment: &Environment, home: &str) -> Value {
    // By name, since the pods of an Environment that this one has replaced serve until they are
    // replaced too.
    let name = labels::label_value(&Key::of(&environment.metadata).name);
    let selector = json!({labels::MANAGED_BY: labels::FISSILE, labels::ENVIRONMENT_NAME: name});
    template::network_policy(environment, &shared_name(environment), selector, home)
}

/// What a pod of this template lacks of its labels and annotations, if anything.
pub fn metadata_patch(pod: &ObjectMeta, template: &Template) -> Option<Value> {
    if label(pod, labels::RUNTIME) != template.runtime {
        return None;
    }
    let labels = lacking(pod, &template.labels, label);
    let annotations = lacking(pod, &template.annotations, annotation);
    if labels.is_empty() && annotations.is_empty() {
        return None;
    }
    Some(json!({"metadata": {"labels": labels, "annotations": annotations}}))
}

fn lacking(
    pod: &ObjectMeta,
    wanted: &Value,
    read: for<'a> fn(&'a ObjectMeta, &str) -> &'a str,
) -> Map<String, Value> {
    let mut entries = wanted.as_object().cloned().unwrap_or_default();
    entries.retain(|name, value| *value != read(pod, name));
    entries
}
