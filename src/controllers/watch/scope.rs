//! Which objects a trigger's spec asks to watch.

use std::sync::LazyLock;

use k8s_openapi::api::{
    apps::v1::Deployment,
    batch::v1::Job,
    core::v1::{ConfigMap, Pod, ReplicationController, Service},
};
use kube::api::ApiResource;
use regex::Regex;

use crate::{
    api::{
        KubernetesWatchTrigger,
        common::{Problem, same_namespace},
        reason::Reason,
    },
    support::kubernetes::Key,
};

/// A comma or an operator in a name or value would change what the selector means.
static LABEL: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"^([-a-z0-9.]+/)?[-A-Za-z0-9_.]+=[-A-Za-z0-9_.]*$").ok());

#[derive(Debug, PartialEq)]
pub struct Scope {
    pub resource: ApiResource,
    /// A label selector.
    pub selector: String,
}

impl Scope {
    pub fn of(trigger: &KubernetesWatchTrigger) -> Result<Self, Problem> {
        let spec = &trigger.spec;
        spec.functionref.single()?;
        let own = Key::of(&trigger.metadata).namespace;
        same_namespace("namespace", &spec.namespace, &own)?;
        Ok(Self {
            resource: resource(&spec.type_)?,
            selector: selector(trigger)?,
        })
    }

    /// As a checkpoint records it.
    pub fn name(&self) -> String {
        let name = format!("{} {}", self.resource.kind, self.selector);
        name.trim_end().to_owned()
    }
}

fn resource(type_: &str) -> Result<ApiResource, Problem> {
    let kinds = [
        ApiResource::erase::<Pod>(&()),
        ApiResource::erase::<Service>(&()),
        ApiResource::erase::<ReplicationController>(&()),
        ApiResource::erase::<Job>(&()),
        ApiResource::erase::<Deployment>(&()),
        ApiResource::erase::<ConfigMap>(&()),
    ];
    let wanted = type_.trim();
    for resource in &kinds {
        if wanted.eq_ignore_ascii_case(&resource.kind)
            || wanted.eq_ignore_ascii_case(&resource.plural)
        {
            return Ok(resource.clone());
        }
    }
    let known = kinds.map(|it| it.kind.to_lowercase()).join(", ");
    let message = format!("type {type_:?} cannot be watched; give one of {known}");
    Err(Problem::new(Reason::InvalidType, message))
}

fn selector(trigger: &KubernetesWatchTrigger) -> Result<String, Problem> {
    let mut terms = Vec::new();
    for (name, value) in trigger.spec.labelselector.iter().flatten() {
        let term = format!("{name}={value}");
        if !LABEL.as_ref().is_some_and(|label| label.is_match(&term)) {
            let message = format!("labelselector has {name:?}: {value:?}, which is no label");
            return Err(Problem::new(Reason::InvalidSelector, message));
        }
        terms.push(term);
    }
    Ok(terms.join(","))
}
