//! Runs the durable role, from when it is first needed.

use std::convert::Infallible;

use super::{claim, view::View};
use crate::{
    engine::Step, protocol::durable::DURABLE, queries::deployments::replicas,
    workload::platform::builders::Builder,
};

pub fn is_needed(view: &View) -> bool {
    view.durable.has_been_used() || view.demand.exists()
}

pub fn run(step: &mut Step<Infallible>, builder: &Builder, view: &View) {
    let settings = &builder.spec.durable;
    if settings.has_volume() && !settings.disabled {
        claim::keep(step, &builder.durable_claim(), view);
    }
    step.ensure(&view.deployments, builder.durable(view.is_group_assigned()));
    if let Some(live) = view.deployments.get(&view.key(DURABLE))
        && replicas(&live) != settings.count()
    {
        step.scale(&*live, settings.count());
    }
    step.ensure(&view.services, builder.durable_service());
    step.ensure(&view.network_policies, builder.network_policy(DURABLE));
    step.ensure(&view.budgets, builder.disruption_budget(DURABLE));
}
