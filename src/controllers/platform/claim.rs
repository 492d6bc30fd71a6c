//! Keeps a role's volume claim.

use std::convert::Infallible;

use super::view::View;
use crate::{
    engine::{Step, Target, Write},
    queries::store::is_bound,
    support::kubernetes::annotation,
    workload::platform::volume::{CLAIM_CLASS, CLAIM_SIZE, Claim},
};

/// A claim's spec is fixed but for its size, and one that is bound is never deleted.
pub fn keep(step: &mut Step<Infallible>, claim: &Claim, view: &View) {
    let Some(live) = view.claims.get(&view.key(claim.role)) else {
        step.ensure(&view.claims, claim.manifest());
        return;
    };
    let resized = annotation(&live.metadata, CLAIM_SIZE) != claim.size;
    let live_class = live
        .spec
        .as_ref()
        .and_then(|it| it.storage_class_name.as_deref());
    let reclassed = match claim.class {
        Some(class) => Some(class) != live_class,
        None => !annotation(&live.metadata, CLAIM_CLASS).is_empty(),
    };
    if is_bound(&live) {
        if resized {
            step.write(Write::Patch(Target::of(&*live), claim.resize()));
        }
    } else if resized || reclassed {
        step.delete(&*live);
    }
}
