//! Whether an object is applied from Git, so that a change made by hand would be undone.

use serde_json::Value;

/// The labels and annotations by which tools mark what they apply.
const MARKS: [(&str, &str); 7] = [
    ("argocd.argoproj.io/tracking-id", "Argo CD"),
    ("argocd.argoproj.io/instance", "Argo CD"),
    ("kustomize.toolkit.fluxcd.io/name", "Flux"),
    ("helm.toolkit.fluxcd.io/name", "Flux"),
    ("configmanagement.gke.io/managed", "Config Sync"),
    ("meta.helm.sh/release-name", "Helm"),
    // Argo CD's default before its version 3.
    ("app.kubernetes.io/instance", "Argo CD or Helm"),
];

pub fn manager_of(object: &Value) -> Option<&'static str> {
    let has = |key: &str| {
        ["labels", "annotations"]
            .iter()
            .any(|it| !object["metadata"][it][key].is_null())
    };
    MARKS
        .into_iter()
        .find(|(key, _)| has(key))
        .map(|(_, name)| name)
}
