//! The terms under which Packages are found.

use serde_json::json;

use crate::{
    api::{Package, owned::hash, package::REBUILD},
    engine::{in_namespace, term},
    queries::sources::Source,
    support::kubernetes::{Key, annotation},
};

/// Shared by Packages that ask for the same build.
pub fn twins_of(package: &Package) -> String {
    let spec = &package.spec;
    let rebuild = annotation(&package.metadata, REBUILD);
    let layer = spec.layer.then_some(&spec.build_secret);
    let asked = json!([
        spec.source,
        spec.buildcmd,
        spec.environment.name,
        rebuild,
        layer
    ]);
    term("twin", &Key::of(&package.metadata).sibling(&hash(&asked)))
}

/// Finds the namespace's source Packages whose build has not ended.
pub fn unbuilt_in(namespace: &str) -> String {
    term("unbuilt", &Key::new(namespace, ""))
}

/// All that a source Package's build depends on.
pub fn by_build_inputs(package: &Package) -> Vec<String> {
    let spec = &package.spec;
    if !spec.source.is_set() {
        return Vec::new();
    }
    let key = Key::of(&package.metadata);
    let mut terms = vec![
        term("Environment", &key.sibling(&spec.environment.name)),
        in_namespace(&key.namespace),
        twins_of(package),
    ];
    if let Some(secret) = Source::secret(&package.metadata, &spec.build_secret) {
        terms.push(secret.term());
    }
    let phase = package.status.as_ref().map(|it| it.buildstatus.as_str());
    if !matches!(phase, Some("succeeded" | "failed")) {
        terms.push(unbuilt_in(&key.namespace));
    }
    terms
}
