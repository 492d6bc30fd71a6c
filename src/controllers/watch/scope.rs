//! Which objects a trigger's spec asks to watch, and as whom they are read.

use std::sync::LazyLock;

use kube::api::ApiResource;
use regex::Regex;

use super::{
    kinds::{ServedKind, Wanted, qualified_kind},
    refusal,
};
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
    /// The ServiceAccount that reads. Only a built-in kind can have none, and is then read with the
    /// operator's rights.
    pub account: Option<Key>,
    /// As a checkpoint records it. Another version or account goes on from the same checkpoint.
    pub name: String,
}

impl Scope {
    /// `served` is `None` while the cluster's kinds are not known.
    pub fn of(
        trigger: &KubernetesWatchTrigger,
        served: Option<&[ServedKind]>,
    ) -> Result<Self, Problem> {
        let spec = &trigger.spec;
        spec.functionref.check_single()?;
        let key = Key::of(&trigger.metadata);
        same_namespace("namespace", &spec.namespace, &key.namespace)?;
        let selector = selector(trigger)?;
        let account = match spec.service_account_name.as_str() {
            "" => None,
            name => Some(key.sibling(name)),
        };
        let wanted = Wanted::of(spec);
        let (kind, resource) = match (wanted.built_in(), served) {
            (Some(resource), _) => (resource.kind.clone(), resource),
            (None, Some(served)) => {
                let resource = wanted.find(served, kind_so_far(trigger))?;
                if account.is_none() {
                    return Err(refusal::no_account(&key, &resource));
                }
                (qualified_kind(&resource), resource)
            }
            (None, None) => {
                let message = "the API server does not list its kinds; see the operator's log";
                return Err(Problem::new(Reason::WatchFailed, message));
            }
        };
        Ok(Self {
            name: format!("{kind} {selector}").trim_end().to_owned(),
            resource,
            selector,
            account,
        })
    }
}

fn kind_so_far(trigger: &KubernetesWatchTrigger) -> &str {
    let status = trigger.status.as_ref();
    let checkpoint = status.and_then(|status| status.checkpoint.as_ref());
    let kind = checkpoint.and_then(|checkpoint| checkpoint.scope.split(' ').next());
    kind.unwrap_or_default()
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
