//! The KubernetesWatchTrigger state machine. It keeps the watch's checkpoint in the status, for its successor.

use std::{sync::LazyLock, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::{
    apps::v1::Deployment,
    batch::v1::Job,
    core::v1::{ConfigMap, Pod, ReplicationController, Service},
};
use kube::api::ApiResource;
use regex::Regex;

use super::{Health, Order, function_ready, is_due, run_of};
use crate::{
    api::{
        KubernetesWatchTrigger,
        common::{Problem, same_namespace},
        watch_trigger::{Checkpoint, SUBSCRIBED},
    },
    operator::{
        action::{Machine, MachineId, Step},
        cache::Cache,
        conditions::{Conditions, Verdict, stamp},
        world::World,
    },
    support::kubernetes::Key,
};

/// About the most that is delivered twice after a change of leader.
const CHECKPOINT_PACE: Duration = Duration::from_secs(1);
/// A checkpoint lists every object, so the pace slows for each this many. That keeps etcd's load near 15 kB a second.
const OBJECTS_PER_PACE: usize = 200;

pub struct WatchMachine;

impl Machine for WatchMachine {
    type Object = KubernetesWatchTrigger;
    const ID: MachineId = MachineId::Watch;

    fn cache(world: &World) -> &Cache<KubernetesWatchTrigger> {
        &world.watches
    }

    fn step(trigger: &KubernetesWatchTrigger, world: &World, now: Timestamp) -> Step {
        let (meta, old, mut step) = (&trigger.metadata, trigger.status.as_ref(), Step::default());
        let (mut status, function) = (
            old.cloned().unwrap_or_default(),
            &trigger.spec.functionref.name,
        );
        let (mut conditions, mut stall) = (
            Conditions::new(meta, old.map(|old| &*old.conditions), now),
            None,
        );
        let source = match scope(trigger) {
            Err(problem) => {
                step.halt(meta, world);
                Err(problem)
            }
            Ok((resource, selector)) => {
                let scope = format!("{} {selector}", resource.kind)
                    .trim_end()
                    .to_owned();
                let id = format!("{scope} to {function}");
                let Some(run) = run_of(meta, &id, world) else {
                    let kept = status
                        .checkpoint
                        .filter(|checkpoint| checkpoint.scope == scope);
                    let from = Box::new(kept.unwrap_or(Checkpoint {
                        scope,
                        ..Default::default()
                    }));
                    step.start(
                        Self::ID,
                        trigger,
                        &id,
                        Order::Watch {
                            function: function.clone(),
                            resource,
                            selector,
                            from,
                        },
                    );
                    return step;
                };
                // Its first report is a moment away, and wakes this machine.
                let Some(source) = run.progress.source else {
                    return step;
                };
                status.checkpoint = run.progress.checkpoint.or(status.checkpoint);
                status.last_delivery = run.progress.last.or(status.last_delivery);
                status.last_failure = run.progress.last_failure.or(status.last_failure);
                stall = run
                    .progress
                    .stall
                    .or_else(|| retrying(status.checkpoint.as_ref()?));
                Ok(source.map_or_else(Verdict::Bad, |()| Verdict::Good))
            }
        };
        let health = Health {
            source: (SUBSCRIBED, source),
            function: function_ready(&Key::of(meta).sibling(function), world),
            stall: stall.as_ref(),
            last: status.last_delivery.as_ref(),
        };
        status.phase = Some(health.record(&mut conditions));
        let before = std::mem::replace(&mut status.conditions, conditions.list);
        status.observed_generation = meta.generation.unwrap_or_default();
        let objects = status
            .checkpoint
            .as_ref()
            .and_then(|it| it.objects.as_ref())
            .map_or(0, Vec::len);
        let pace = CHECKPOINT_PACE * crate::support::count(1 + objects / OBJECTS_PER_PACE);
        if old != Some(&status)
            && is_due(
                &mut step,
                (&before, &status.conditions),
                status.updated.as_ref(),
                pace,
                now,
            )
        {
            status.updated = Some(stamp(now));
            step.status(trigger, old, status, conditions.warnings);
        }
        step
    }
}

fn retrying(checkpoint: &Checkpoint) -> Option<Problem> {
    let message = "events that failed are being tried again; status.checkpoint.held lists them";
    (!checkpoint.held.is_empty()).then(|| Problem::new("Retrying", message))
}

/// The kind to watch, and a label selector.
fn scope(trigger: &KubernetesWatchTrigger) -> Result<(ApiResource, String), Problem> {
    let spec = &trigger.spec;
    spec.functionref.single()?;
    same_namespace(
        "namespace",
        &spec.namespace,
        &Key::of(&trigger.metadata).namespace,
    )?;
    let kinds = [
        ApiResource::erase::<Pod>(&()),
        ApiResource::erase::<Service>(&()),
        ApiResource::erase::<ReplicationController>(&()),
        ApiResource::erase::<Job>(&()),
        ApiResource::erase::<Deployment>(&()),
        ApiResource::erase::<ConfigMap>(&()),
    ];
    let named = |it: &&ApiResource| {
        [&it.kind, &it.plural]
            .iter()
            .any(|name| name.eq_ignore_ascii_case(spec.type_.trim()))
    };
    let resource = kinds.iter().find(named).cloned().ok_or_else(|| {
        let known = kinds.each_ref().map(|it| it.kind.to_lowercase()).join(", ");
        Problem::new(
            "InvalidType",
            format!(
                "type {:?} cannot be watched; give one of {known}",
                spec.type_
            ),
        )
    })?;
    let mut terms = Vec::new();
    for (name, value) in spec.labelselector.iter().flatten() {
        // A comma or an operator in either would change what the selector means.
        static LABEL: LazyLock<Option<Regex>> =
            LazyLock::new(|| Regex::new(r"^([-a-z0-9.]+/)?[-A-Za-z0-9_.]+=[-A-Za-z0-9_.]*$").ok());
        let term = format!("{name}={value}");
        if !LABEL.as_ref().is_some_and(|label| label.is_match(&term)) {
            return Err(Problem::new(
                "InvalidSelector",
                format!("labelselector has {name:?}: {value:?}, which is no label"),
            ));
        }
        terms.push(term);
    }
    Ok((resource, terms.join(",")))
}
