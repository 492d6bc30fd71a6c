//! One step of the platform.

use std::convert::Infallible;

use k8s_openapi::api::apps::v1::Deployment;

use super::{
    aliases, durable,
    status::{self, Progress},
    store,
    view::View,
};
use crate::{
    engine::{Context, Step},
    queries::{deployments::replicas, watched},
    support::kubernetes::Key,
    workload::{
        OPERATOR, ROUTER,
        platform::builders::{Builder, MESH_SERVICE},
    },
};

pub fn step(deployment: &Deployment, view: &View, context: &Context) -> Step<Infallible> {
    let mut step = Step::default();
    if Key::of(&deployment.metadata).name != OPERATOR {
        return step;
    }
    let platform = watched::platform(&view.platforms);
    let spec = platform
        .as_ref()
        .map(|it| it.spec.clone())
        .unwrap_or_default();
    let builder = Builder {
        operator: deployment,
        spec: &spec,
        home: &view.settings.namespace,
        image: &view.settings.image,
        watch_namespace: view.settings.watch_namespace.as_deref(),
    };
    let progress = Progress {
        is_router_settled: run_router(&mut step, &builder, view),
        is_store_settled: store::run(&mut step, &builder, view),
    };
    if durable::is_needed(view) {
        durable::run(&mut step, &builder, view);
    }
    aliases::keep(&mut step, view);
    if let Some(platform) = platform {
        status::write(&mut step, &platform, progress, view, context);
    }
    step
}

/// Makes the router and what surrounds it and the operator. Says whether all was right already.
fn run_router(step: &mut Step<Infallible>, builder: &Builder, view: &View) -> bool {
    let has_ca = step.ensure(
        &view.config_maps,
        builder.ca_config_map(&view.settings.ca()),
    );
    // The kubelet backs off if a pod comes before its ConfigMap.
    let mut settled = has_ca && step.ensure(&view.deployments, builder.router());
    for role in [OPERATOR, ROUTER] {
        settled &= step.ensure(&view.services, builder.service(role));
        settled &= step.ensure(&view.budgets, builder.disruption_budget(role));
        settled &= step.ensure(&view.network_policies, builder.network_policy(role));
    }
    settled &= step.ensure(&view.services, builder.port_forward_service());
    settled &= step.ensure(&view.services, builder.access_service());
    if builder.spec.route_via_service {
        settled &= step.ensure(&view.services, builder.mesh_service());
    } else if let Some(service) = view.services.get(&view.key(MESH_SERVICE)) {
        step.delete(&*service);
    }
    let wanted = builder.spec.router.count();
    if let Some(router) = view.deployments.get(&view.key(ROUTER))
        && replicas(&router) != wanted
    {
        step.scale(&*router, wanted);
        settled = false;
    }
    settled
}
