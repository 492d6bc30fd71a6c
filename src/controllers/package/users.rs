//! Who needs a Package: Functions that name it, and last good releases that have it as a layer.

use k8s_openapi::api::core::v1::ConfigMap;

use crate::{
    api::{Function, labels},
    engine::term,
    support::kubernetes::{Key, annotation},
};

pub fn user_of(package: &Key) -> String {
    term("user of", package)
}

/// The Packages that a Function names.
pub fn named_by(function: &Function) -> Vec<Key> {
    let key = Key::of(&function.metadata);
    let mut named = Vec::new();
    for layer in function.spec.layers.iter().flatten() {
        named.push(key.sibling(&layer.name));
    }
    let code = &function.spec.package.packageref.name;
    if !code.is_empty() {
        named.push(key.sibling(code));
    }
    named
}

/// The layers of a last good release.
pub fn kept_by(release: &ConfigMap) -> Vec<Key> {
    let key = Key::of(&release.metadata);
    let names = annotation(&release.metadata, labels::LAYERS).split_terminator(',');
    names.map(|name| key.sibling(name)).collect()
}

pub fn by_named(function: &Function) -> Vec<String> {
    named_by(function).iter().map(user_of).collect()
}

pub fn by_kept(release: &ConfigMap) -> Vec<String> {
    kept_by(release).iter().map(user_of).collect()
}
