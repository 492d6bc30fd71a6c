//! Deletes a published version that is past `versioning.retain`, once nothing needs it.

use std::time::Duration;

use jiff::Timestamp;

use super::uses::{Use, Uses};
use crate::{
    api::{Function, FunctionVersion, version::retained},
    controllers::function::{effect::Step, view::View},
    support::kubernetes::{Key, uid},
};

/// What names a version may be applied a moment after it.
const GRACE: Duration = Duration::from_secs(30);

/// Whether it is being deleted.
pub fn run(
    step: &mut Step,
    version: &FunctionVersion,
    function: &Function,
    view: &View,
    uses: &Uses,
    now: Timestamp,
) -> bool {
    let key = Key::of(&version.metadata);
    if !is_surplus(version, function, view) || uses.has(Use::Keeps, &key) {
        return false;
    }
    let state = view.scheduler.read().function(uid(&version.metadata), now);
    let is_busy = state.is_none_or(|state| state.in_demand || !state.members.is_empty());
    if is_busy || uses.may_be_hidden(&key.namespace) {
        step.again_in(GRACE);
        return false;
    }
    let created = version.metadata.creation_timestamp.as_ref();
    if created.is_some_and(|at| !step.elapsed(at.0, GRACE, view.time_of_day(now))) {
        return false;
    }
    step.delete(version);
    true
}

/// A version that someone has written is theirs to delete, and does not count.
fn is_surplus(version: &FunctionVersion, function: &Function, view: &View) -> bool {
    let Some(retain) = retained(function) else {
        return false;
    };
    let mut published = view.lineage.of(&version.function());
    published.retain(|it| it.spec.published_at.is_some());
    let mut older = published.iter().rev().skip(retain);
    older.any(|it| it.name() == version.name())
}
