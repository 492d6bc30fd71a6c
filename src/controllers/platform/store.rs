//! Runs the archive store.

use std::convert::Infallible;

use serde_json::json;

use super::{claim, view::View};
use crate::{
    engine::{Step, Target, Write},
    protocol::store::STORE,
    queries::deployments::replicas,
    workload::platform::builders::Builder,
};

/// Says whether there was nothing to do.
pub fn run(step: &mut Step<Infallible>, builder: &Builder, view: &View) -> bool {
    let before = step.actions.len();
    let settings = &builder.spec.store;
    if settings.s3.is_none() && !settings.disabled {
        claim::keep(step, &builder.store_claim(), view);
    }
    // In format version 1 the CRD of Packages owns it, and would take the archives with it.
    if let Some(claim) = view.claims.get(&view.key(STORE))
        && claim
            .metadata
            .owner_references
            .iter()
            .flatten()
            .any(|it| it.kind == "CustomResourceDefinition")
    {
        let patch = json!({"metadata": {"ownerReferences": null}});
        step.write(Write::Patch(Target::of(&*claim), patch));
    }
    let wanted = u32::from(!settings.disabled);
    step.ensure(
        &view.deployments,
        builder.store(wanted, view.is_group_assigned()),
    );
    if let Some(live) = view.deployments.get(&view.key(STORE))
        && replicas(&live) != wanted
    {
        step.scale(&*live, wanted);
    }
    step.ensure(&view.services, builder.store_service());
    step.ensure(&view.network_policies, builder.network_policy(STORE));
    step.actions.len() == before
}
