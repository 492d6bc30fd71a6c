//! Deletes a layer that asks for it, once no function has needed it for a while.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::Time};

use super::{effect::Effect, finding::Finding, view::View};
use crate::{
    api::{Function, Package, labels, package::DELETE_WHEN_UNUSED},
    engine::{Step, Verdict, term},
    support::{
        clock::stamp,
        kubernetes::{Key, annotation, label},
    },
};

/// A layer is built before its function names it, and a change of dependencies may be taken back.
pub const GRACE: Duration = Duration::from_secs(15 * 60);

fn user_of(package: &Key) -> String {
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

fn asks_for_deletion(package: &Package) -> bool {
    label(&package.metadata, DELETE_WHEN_UNUSED) == "true"
}

/// Returns since when it has been unused, for its status.
pub fn run(
    step: &mut Step<Effect>,
    package: &Package,
    finding: &Finding,
    view: &View,
    now: Timestamp,
) -> Option<Time> {
    let key = Key::of(&package.metadata);
    let users = user_of(&key);
    let is_needed = view.functions.any(&users) || view.config_maps.any(&users);
    let is_building = matches!(&finding.ready, Verdict::Pending(it) if it.reason.is_transient());
    if !asks_for_deletion(package) || is_needed || is_building {
        return None;
    }
    let stored = package
        .status
        .as_ref()
        .and_then(|it| it.unused_since.clone());
    let since = stored.unwrap_or_else(|| stamp(now));
    if step.elapsed(since.0, GRACE, now) {
        if has_unreadable_function(&key.namespace, view) {
            step.again_in(GRACE);
        } else {
            step.delete(package);
        }
    }
    Some(since)
}

/// Such a one may name any layer.
fn has_unreadable_function(namespace: &str, view: &View) -> bool {
    let all = view.functions.identities();
    all.keys()
        .any(|key| key.namespace == namespace && view.functions.get(key).is_none())
}
