//! A watch's step: it has the watch run, and writes its progress to the status.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    effect::{Effect, Order},
    scope::Scope,
    view::{View, function_of},
};
use crate::{
    api::{
        KubernetesWatchTrigger,
        common::Problem,
        reason::Reason,
        watch_trigger::{Checkpoint, SUBSCRIBED},
    },
    engine::{Conditions, Step, Target, Verdict},
    queries::triggers::{Health, is_due},
    support::{clock::stamp, count, kubernetes::uid},
};

/// About the most that is delivered twice after a change of leader.
const CHECKPOINT_PACE: Duration = Duration::from_secs(1);
/// A checkpoint lists every object, so the pace slows for each this many. That keeps etcd's load
/// near 15 kB a second.
const OBJECTS_PER_PACE: usize = 200;

pub fn step(trigger: &KubernetesWatchTrigger, view: &View, now: Timestamp) -> Step<Effect> {
    let meta = &trigger.metadata;
    let old = trigger.status.as_ref();
    let mut step = Step::default();
    let mut status = old.cloned().unwrap_or_default();
    let mut stall = None;
    let source = match Scope::of(trigger) {
        Err(problem) => {
            if view.runs.current(meta).is_some() {
                step.effect(Effect::Halt(uid(meta).to_owned()));
            }
            Err(problem)
        }
        Ok(scope) => {
            let function = &trigger.spec.functionref.name;
            let id = format!("{} to {function}", scope.name());
            let Some(run) = view.runs.get(meta, &id) else {
                step.effect(Effect::Start(Box::new(Order {
                    trigger: Target::of(trigger),
                    id,
                    function: function.clone(),
                    from: starting_point(status.checkpoint, &scope),
                    scope,
                })));
                return step;
            };
            let progress = run.progress;
            // Its first report is a moment away, and wakes the trigger.
            let Some(source) = progress.source else {
                return step;
            };
            status.checkpoint = progress.checkpoint.or(status.checkpoint);
            status.last_delivery = progress.last.or(status.last_delivery);
            status.last_failure = progress.last_failure.or(status.last_failure);
            stall = progress.stall.or(retrying(status.checkpoint.as_ref()));
            Ok(source.map_or_else(Verdict::Bad, |()| Verdict::Good))
        }
    };

    let mut conditions = Conditions::new(meta, old.map(|old| &*old.conditions), now);
    let health = Health {
        source_type: SUBSCRIBED,
        source,
        function: view.readiness.function_ready(&function_of(trigger)),
        stall: stall.as_ref(),
        last: status.last_delivery.as_ref(),
    };
    status.phase = Some(health.record(&mut conditions));
    let before = std::mem::replace(&mut status.conditions, conditions.list);
    status.observed_generation = meta.generation.unwrap_or_default();
    if old == Some(&status) {
        return step;
    }
    let pace = pace(status.checkpoint.as_ref());
    let written = status.updated.as_ref();
    if is_due(&mut step, &before, &status.conditions, written, pace, now) {
        status.updated = Some(stamp(now));
        step.status(trigger, old, status, conditions.warnings);
    }
    step
}

/// A checkpoint of another scope is of no use.
fn starting_point(saved: Option<Checkpoint>, scope: &Scope) -> Checkpoint {
    let scope = scope.name();
    match saved {
        Some(saved) if saved.scope == scope => saved,
        _ => Checkpoint {
            scope,
            ..Default::default()
        },
    }
}

fn pace(checkpoint: Option<&Checkpoint>) -> Duration {
    let objects = checkpoint.and_then(|it| it.objects.as_ref());
    CHECKPOINT_PACE * count(1 + objects.map_or(0, Vec::len) / OBJECTS_PER_PACE)
}

fn retrying(checkpoint: Option<&Checkpoint>) -> Option<Problem> {
    if checkpoint?.held.is_empty() {
        return None;
    }
    let message = "events that failed are being tried again; status.checkpoint.held lists them";
    Some(Problem::new(Reason::Retrying, message))
}
