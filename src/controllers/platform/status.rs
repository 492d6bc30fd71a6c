//! The Platform's status.

use std::convert::Infallible;

use k8s_openapi::api::apps::v1::Deployment;

use super::{durable, view::View};
use crate::{
    api::{
        Platform,
        common::{Problem, READY},
        platform::{DURABLE_READY, PlatformPhase as Phase, PlatformStatus, STORE_READY},
        reason::Reason,
    },
    engine::{Conditions, Context, Step, Verdict},
    queries::deployments::pods_refused,
    scheduler::PodFacts,
    workload::ROUTER,
};

/// Which parts a step found as they should be.
#[derive(Clone, Copy)]
pub struct Progress {
    pub is_router_settled: bool,
    pub is_store_settled: bool,
}

pub fn write(
    step: &mut Step<Infallible>,
    platform: &Platform,
    progress: Progress,
    view: &View,
    context: &Context,
) {
    let old = platform.status.as_ref();
    let settings = &view.settings;
    // Several installs that each watch one namespace share the settings, and the first reports.
    if settings.watch_namespace.is_some()
        && old.is_some_and(|old| old.namespace != settings.namespace)
    {
        return;
    }
    let previous = old.map(|old| &*old.conditions);
    let mut conditions = Conditions::new(&platform.metadata, previous, context.now);
    let router = view.deployments.get(&view.key(ROUTER));
    let router = router.as_deref();
    let is_rolled_out = progress.is_router_settled
        && router.is_some_and(|it| has_rolled_out(it, platform.spec.router.count()));
    let (phase, ready) = if is_rolled_out {
        (Phase::Ready, Verdict::Good)
    } else if let Some(problem) = router_problem(router, progress, view, context) {
        (
            Phase::Degraded,
            Verdict::Bad(conditions.steady(READY, problem)),
        )
    } else {
        let message = "waiting for every router to run these settings";
        (Phase::Rolling, Verdict::pending(Reason::Rolling, message))
    };
    conditions.set(READY, ready);
    conditions.set(STORE_READY, store_verdict(progress, view, context));
    if durable::is_needed(view) {
        conditions.set(
            DURABLE_READY,
            view.durable
                .problem()
                .map_or(Verdict::Good, Verdict::Pending),
        );
    }
    let ready_routers = router.and_then(|it| it.status.as_ref()?.ready_replicas);
    let status = PlatformStatus {
        observed_generation: platform.metadata.generation.unwrap_or_default(),
        phase: Some(phase),
        ready_routers: ready_routers.map_or(0, i32::unsigned_abs),
        namespace: settings.namespace.clone(),
        version: env!("CARGO_PKG_VERSION").into(),
        conditions: conditions.list,
    };
    step.status(platform, old, status, conditions.warnings);
}

fn has_rolled_out(router: &Deployment, wanted: u32) -> bool {
    let Some(status) = &router.status else {
        return false;
    };
    let counts = [
        status.replicas,
        status.updated_replicas,
        status.ready_replicas,
    ];
    status.observed_generation == router.metadata.generation
        && counts == [wanted.try_into().ok(); 3]
}

fn router_problem(
    router: Option<&Deployment>,
    progress: Progress,
    view: &View,
    context: &Context,
) -> Option<Problem> {
    if !progress.is_router_settled && context.refusal.is_some() {
        return context.refusal.clone();
    }
    if let Some(problem) = router.and_then(pods_refused) {
        return Some(problem);
    }
    let pods = view.router_pods.all();
    pods.iter().find_map(|pod| PodFacts::of(pod).start_problem)
}

fn store_verdict(progress: Progress, view: &View, context: &Context) -> Verdict {
    // A refusal is the store's only if nothing else was written.
    let only_store_wrote = progress.is_router_settled && !progress.is_store_settled;
    if only_store_wrote && let Some(refusal) = &context.refusal {
        return Verdict::Pending(refusal.clone());
    }
    view.store.problem().map_or(Verdict::Good, Verdict::Pending)
}
