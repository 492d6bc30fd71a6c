//! The Platform state machine: it runs the router, the store, and all else of Fissile but the operator's own Deployment.
//!
//! The Platform object is optional, so the machine steps on that Deployment, which also owns what it makes: removing
//! the operator removes the rest, with no finalizer.

pub mod builders;
pub mod store;

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;

use super::{
    OPERATOR, ROUTER,
    action::{Machine, MachineId, Step},
    cache::Cache,
    conditions::{Conditions, Verdict},
    pod::facts::PodFacts,
    world::World,
};
use crate::{
    api::{
        Platform,
        common::{Problem, READY},
        platform::{PlatformPhase as Phase, PlatformStatus, STORE_READY},
    },
    support::kubernetes::Key,
};

pub struct PlatformMachine;

impl Machine for PlatformMachine {
    type Object = Deployment;
    const ID: MachineId = MachineId::Platform;

    fn cache(world: &World) -> &Cache<Deployment> {
        &world.home.deployments
    }

    fn step(operator: &Deployment, world: &World, now: Timestamp) -> Step {
        let (mut step, key, home) = (Step::default(), Key::of(&operator.metadata), &world.home);
        if key.name != OPERATOR {
            return step;
        }
        let platform = world.platform();
        let spec = platform
            .as_ref()
            .map(|platform| platform.spec.clone())
            .unwrap_or_default();
        let make = builders::Builder {
            operator,
            spec: &spec,
            settings: &world.settings,
        };
        let mut settled = step.ensure(&home.config_maps, make.ca_config_map());
        // The kubelet backs off if a pod comes before its ConfigMap.
        settled = settled && step.ensure(&home.deployments, make.router());
        for role in [OPERATOR, ROUTER] {
            settled &= step.ensure(&home.services, make.service(role));
            settled &= step.ensure(&home.budgets, make.disruption_budget(role));
            settled &= step.ensure(&home.network_policies, make.network_policy(role));
        }
        settled &= step.ensure(&home.services, make.port_forward_service());
        let before = step.actions.len();
        make.run_store(&mut step, world);
        let store_settled = step.actions.len() == before;
        let router = home.deployments.get(&key.sibling(ROUTER));
        let wanted = spec.router.count();
        if let Some(router) = router
            .as_ref()
            .filter(|it| it.spec.as_ref().and_then(|spec| spec.replicas) != wanted.try_into().ok())
        {
            step.scale(&**router, wanted);
            settled = false;
        }
        let refusal = world
            .refusal(&operator.metadata)
            .filter(|_| !settled || !store_settled);
        if let Some(platform) = platform {
            write_status(
                &mut step,
                &platform,
                router.as_deref(),
                settled,
                refusal,
                world,
                now,
            );
        }
        step
    }
}

fn write_status(
    step: &mut Step,
    platform: &Platform,
    router: Option<&Deployment>,
    settled: bool,
    refusal: Option<Problem>,
    world: &World,
    now: Timestamp,
) {
    let (old, settings) = (platform.status.as_ref(), &world.settings);
    // Several installs that each watch one namespace share the settings, and the first reports.
    if settings.watch_namespace.is_some()
        && old.is_some_and(|old| old.namespace != settings.namespace)
    {
        return;
    }
    let seen = router
        .and_then(|router| router.status.clone())
        .unwrap_or_default();
    let wanted = platform.spec.router.count().try_into().ok();
    let rolled = settled
        && seen.observed_generation == router.and_then(|router| router.metadata.generation)
        && [seen.replicas, seen.updated_replicas, seen.ready_replicas] == [wanted; 3];
    let refused = seen
        .conditions
        .iter()
        .flatten()
        .find(|it| it.type_ == "ReplicaFailure" && it.status == "True");
    let (refusal, store_refusal) = if settled {
        (None, refusal)
    } else {
        (refusal, None)
    };
    let trouble = (refusal.or_else(|| Some(Problem::new("PodRefused", refused?.message.clone()?))))
        .or_else(|| {
            world
                .router_pods
                .all()
                .iter()
                .find_map(|pod| PodFacts::of(pod).obstacle)
        });
    let mut conditions = Conditions::new(&platform.metadata, old.map(|old| &*old.conditions), now);
    let (phase, ready) = match trouble {
        _ if rolled => (Phase::Ready, Verdict::Good),
        Some(problem) => (
            Phase::Degraded,
            Verdict::Bad(conditions.steady(READY, problem)),
        ),
        None => (
            Phase::Rolling,
            Verdict::pending("Rolling", "waiting for every router to run these settings"),
        ),
    };
    conditions.set(READY, ready);
    let store = match store_refusal.or_else(|| store::obstacle(world)) {
        None => Verdict::Good,
        Some(problem) => Verdict::Pending(problem),
    };
    conditions.set(STORE_READY, store);
    let status = PlatformStatus {
        observed_generation: platform.metadata.generation.unwrap_or_default(),
        phase: Some(phase),
        ready_routers: seen.ready_replicas.map_or(0, i32::unsigned_abs),
        namespace: settings.namespace.clone(),
        version: env!("CARGO_PKG_VERSION").into(),
        conditions: conditions.list,
    };
    step.status(platform, old, status, conditions.warnings);
}
