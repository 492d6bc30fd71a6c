//! Runs the archive store.

use std::convert::Infallible;

use super::view::View;
use crate::{
    engine::{Step, Target, Write},
    protocol::store::STORE,
    queries::{deployments::replicas, store::is_bound},
    support::kubernetes::{Key, annotation},
    workload::platform::{
        builders::Builder,
        store::{CLAIM_OWNER, CLAIM_SIZE, assigns_groups},
    },
};

/// Says whether there was nothing to do.
pub fn run(step: &mut Step<Infallible>, builder: &Builder, view: &View) -> bool {
    let before = step.actions.len();
    let settings = &builder.spec.store;
    if settings.s3.is_none() && !settings.disabled {
        keep_claim(step, builder, view);
    }
    let wanted = u32::from(!settings.disabled);
    let home = view.namespaces.get(&Key::new("", builder.home));
    let is_group_assigned = home.is_some_and(|home| assigns_groups(&home.metadata));
    step.ensure(&view.deployments, builder.store(wanted, is_group_assigned));
    if let Some(live) = view.deployments.get(&view.key(STORE))
        && replicas(&live) != wanted
    {
        step.scale(&*live, wanted);
    }
    step.ensure(&view.services, builder.store_service());
    step.ensure(&view.network_policies, builder.network_policy(STORE));
    step.actions.len() == before
}

/// A claim's spec is fixed but for its size, and one that is bound is never deleted.
fn keep_claim(step: &mut Step<Infallible>, builder: &Builder, view: &View) {
    let Some(live) = view.claims.get(&view.key(STORE)) else {
        if let Some(owner) = view.definitions.get(&Key::new("", CLAIM_OWNER)) {
            step.ensure(&view.claims, builder.store_claim(&*owner));
        }
        return;
    };
    let resized = annotation(&live.metadata, CLAIM_SIZE) != builder.spec.store.volume_size();
    let live_class = live
        .spec
        .as_ref()
        .and_then(|it| it.storage_class_name.as_ref());
    let reclassed = builder
        .storage_class()
        .is_some_and(|class| Some(class) != live_class);
    if is_bound(&live) {
        if resized {
            step.write(Write::Patch(Target::of(&*live), builder.store_claim_size()));
        }
    } else if resized || reclassed {
        step.delete(&*live);
    }
}
