//! The MessageQueueTrigger state machine. It runs the trigger's consumer, and tells it what to consume.

mod settings;
mod workload;

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use super::{Health, Order, Run, calls, destination, function_ready, is_due, run_of};
use crate::{
    api::{MessageQueueTrigger, common::Problem, queue_trigger::BINDING_READY},
    operator::{
        action::{Action, Machine, MachineId, Step},
        cache::Cache,
        conditions::{Conditions, Verdict, stamp},
        function::pods_refused,
        pod::facts::PodFacts,
        sources::{self, Source},
        world::{World, owned_by, term},
    },
    support::kubernetes::{Key, uid},
};

/// How long a consumer may be unheard before it counts as gone. One that works reconnects to a new leader sooner.
pub(super) const SILENCE: Duration = Duration::from_secs(10);
/// How often the lag and the last delivery are written.
const STATUS_PACE: Duration = Duration::from_secs(5);

pub struct QueueMachine;

pub fn secret(trigger: &MessageQueueTrigger) -> Option<Source> {
    Source::secret(&trigger.metadata, &trigger.spec.secret)
}

pub fn references(trigger: &MessageQueueTrigger) -> Vec<String> {
    let (meta, secret) = (
        &trigger.metadata,
        secret(trigger).map(|secret| secret.term()),
    );
    let pods = consumes_for(&Key::of(meta).namespace, uid(meta));
    calls(meta, &trigger.spec.functionref)
        .into_iter()
        .chain(secret)
        .chain([pods])
        .collect()
}

/// The index term that a trigger and its consumer's pods share.
pub fn consumes_for(namespace: &str, trigger: &str) -> String {
    term("consumer", &Key::new(namespace, trigger))
}

impl Machine for QueueMachine {
    type Object = MessageQueueTrigger;
    const ID: MachineId = MachineId::Queue;

    fn cache(world: &World) -> &Cache<MessageQueueTrigger> {
        &world.queues
    }

    fn step(trigger: &MessageQueueTrigger, world: &World, now: Timestamp) -> Step {
        let (meta, old, mut step) = (&trigger.metadata, trigger.status.as_ref(), Step::default());
        let function = Key::of(meta).sibling(&trigger.spec.functionref.name);
        let content = match secret(trigger)
            .map(|secret| sources::require(secret, world))
            .transpose()
        {
            Err(sources::Unavailable::Unread(secret)) => {
                step.push(Action::Read(secret));
                return step;
            }
            Err(sources::Unavailable::Refused(problem)) => Err(problem),
            Ok(content) => Ok(content.unwrap_or_default()),
        };
        let plan = content.and_then(|content| {
            Ok((
                settings::read(trigger, &content)?,
                workload::deployment(trigger, world)?,
            ))
        });
        let mut conditions = Conditions::new(meta, old.map(|old| &*old.conditions), now);
        let (mut status, mut unused, mut stall) =
            (old.cloned().unwrap_or_default(), Vec::new(), None);
        status.lag = None;
        let source = match plan {
            Err(problem) => {
                step.halt(meta, world);
                world
                    .deployments
                    .find(&owned_by(meta))
                    .iter()
                    .for_each(|consumer| step.delete(&**consumer));
                Err(problem)
            }
            Ok(((subscription, ignored), deployment)) => {
                let id = world.settings.sign(&json!(subscription));
                let order = Order::Consume {
                    subscription: subscription.into(),
                    destination: destination(&function, world, now),
                };
                let run = run_of(meta, &id, world);
                if run.as_ref().is_none_or(|run| run.order != order) {
                    step.start(Self::ID, trigger, &id, order);
                }
                // The kubelet backs off if a pod comes before its ConfigMap.
                if step.ensure(
                    &world.own_config_maps,
                    workload::ca_config_map(trigger, world),
                ) {
                    step.ensure(&world.deployments, deployment);
                }
                step.again_in(Duration::from_secs(3600));
                let Some(run) = run else { return step };
                let source = match reported(&mut step, &run, now) {
                    Some(source) => source,
                    None if conditions.held(BINDING_READY)
                        && !step.elapsed(run.given, SILENCE, now) =>
                    {
                        return step;
                    }
                    None => absence(trigger, world),
                };
                let progress = run.progress;
                let lag = progress
                    .lag
                    .values()
                    .fold(0_i64, |sum, lag| sum.saturating_add_unsigned(*lag));
                status.lag =
                    Some(lag).filter(|_| source == Verdict::Good && !progress.lag.is_empty());
                status.last_delivery = progress.last.or(status.last_delivery);
                status.last_failure = progress.last_failure.or(status.last_failure);
                (unused, stall) = (ignored, progress.stall);
                Ok(source)
            }
        };
        let health = Health {
            source: (BINDING_READY, source),
            function: function_ready(&function, world),
            stall: stall.as_ref(),
            last: status.last_delivery.as_ref(),
        };
        status.phase = Some(health.record(&mut conditions));
        conditions.set_unsupported(&unused.iter().map(String::as_str).collect::<Vec<_>>());
        let before = std::mem::replace(&mut status.conditions, conditions.list);
        status.observed_generation = meta.generation.unwrap_or_default();
        if old != Some(&status)
            && is_due(
                &mut step,
                (&before, &status.conditions),
                status.updated.as_ref(),
                STATUS_PACE,
                now,
            )
        {
            status.updated = Some(stamp(now));
            step.status(trigger, old, status, conditions.warnings);
        }
        step
    }
}

/// What the consumer says of its broker, unless it is silent.
fn reported(step: &mut Step, run: &Run, now: Timestamp) -> Option<Verdict> {
    run.heard
        .filter(|heard| !step.elapsed(*heard, SILENCE, now))?;
    Some(match run.progress.source.clone() {
        None => Verdict::pending("Connecting", "the consumer is connecting to the broker"),
        Some(Ok(())) => Verdict::Good,
        Some(Err(Problem { reason, message })) => Verdict::Bad(Problem::new(&reason, message)),
    })
}

/// Why no consumer reports.
fn absence(trigger: &MessageQueueTrigger, world: &World) -> Verdict {
    let meta = &trigger.metadata;
    let pods = world
        .consumer_pods
        .find(&consumes_for(&Key::of(meta).namespace, uid(meta)));
    (world.refusal(meta))
        .or_else(|| {
            world
                .deployments
                .find(&owned_by(meta))
                .iter()
                .find_map(|deployment| pods_refused(deployment))
        })
        .or_else(|| pods.iter().find_map(|pod| PodFacts::of(pod).obstacle))
        .map_or_else(
            || Verdict::pending("Connecting", "waiting for the consumer's pod to report"),
            Verdict::Bad,
        )
}
