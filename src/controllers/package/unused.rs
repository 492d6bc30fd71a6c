//! Deletes a layer that asks for it, once no function has needed it for a while.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{effect::Effect, finding::Finding, users::user_of, view::View};
use crate::{
    api::{Package, package::DELETE_WHEN_UNUSED},
    engine::{Step, Verdict},
    support::{
        clock::stamp,
        kubernetes::{Key, label},
    },
};

/// A layer is built before its function names it, and a change of dependencies may be taken back.
pub const GRACE: Duration = Duration::from_secs(15 * 60);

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
        // Such a one may name any layer.
        if view.functions.has_unreadable(&key.namespace) {
            step.again_in(GRACE);
        } else {
            step.delete(package);
        }
    }
    Some(since)
}
