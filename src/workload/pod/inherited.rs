//! The labels and annotations that pods take from their owner.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::api::labels;

const KEPT_BACK_PREFIXES: [&str; 9] = [
    "fissile.io/",
    "kubectl.kubernetes.io/",
    "applyset.kubernetes.io/",
    "argocd.argoproj.io/",
    "kapp.k14s.io/",
    "container.apparmor.",
    "seccomp.security.",
    "container.seccomp.",
    "k8s.v1.cni.cncf.io/",
];
const KEPT_BACK_NAMES: [&str; 8] = [
    labels::MANAGED,
    labels::ENVIRONMENT_NAME,
    labels::ENVIRONMENT_UID,
    labels::FUNCTION_NAME,
    labels::FUNCTION_NAMESPACE,
    labels::FUNCTION_UID,
    labels::FUNCTION_VERSION,
    labels::SERVED,
];

/// Left out: the operator's own, those that grant something, and those by which deployment tools
/// would take a pod for theirs.
pub fn inherited(from: &Option<BTreeMap<String, String>>) -> Value {
    let mut entries = from.clone().unwrap_or_default();
    entries.retain(|name, _| !is_kept_back(name));
    json!(entries)
}

fn is_kept_back(name: &str) -> bool {
    KEPT_BACK_NAMES.contains(&name) || KEPT_BACK_PREFIXES.iter().any(|it| name.starts_with(it))
}
