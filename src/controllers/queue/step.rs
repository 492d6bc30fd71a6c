//! A queue's step: it deploys the consumer, gives it its order, and writes its progress to the
//! status.

use std::time::Duration;

use jiff::Timestamp;
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::{
    effect::Effect,
    view::{View, consumer_term, function_of, secret},
    workload,
};
use crate::{
    api::{MessageQueueTrigger, common::Problem, queue_trigger::BINDING_READY, reason::Reason},
    engine::{Conditions, Context, Step, Target, Verdict, owned_by},
    protocol::trigger::{Order, Progress, Subscription},
    queries::{
        deployments::pods_refused,
        sources::{Content, Unavailable},
        triggers::{Health, Run, SILENCE, is_due},
    },
    queues::subscription,
    scheduler::PodFacts,
    support::{
        clock::stamp,
        kubernetes::{Key, uid},
    },
};

/// How often the lag and the last delivery are written.
const STATUS_PACE: Duration = Duration::from_secs(5);
/// How often the grant in a consumer's order is renewed.
const GRANT_RENEWAL: Duration = Duration::from_secs(3600);

/// What a valid spec comes to.
struct Plan {
    subscription: Subscription,
    pod: Value,
    /// The fields in use that have no effect.
    ignored: Vec<String>,
}

pub fn step(trigger: &MessageQueueTrigger, view: &View, context: &Context) -> Step<Effect> {
    let now = context.now;
    let meta = &trigger.metadata;
    let old = trigger.status.as_ref();
    let mut step = Step::default();
    let plan = match secret_content(trigger, view) {
        Ok(content) => plan(trigger, &content, view),
        Err(Unavailable::Refused(problem)) => Err(problem),
        Err(Unavailable::Unread(secret)) => {
            step.effect(Effect::Read(secret));
            return step;
        }
    };
    let mut conditions = Conditions::new(meta, old.map(|old| &*old.conditions), now);
    let mut status = old.cloned().unwrap_or_default();
    let mut ignored = Vec::new();
    let mut stall = None;
    status.lag = None;
    delete_unused_consumers(&mut step, trigger, view);
    let source = match plan {
        Err(problem) => {
            if view.runs.current(meta).is_some() {
                step.effect(Effect::Halt(uid(meta).to_owned()));
            }
            Err(problem)
        }
        Ok(plan) => {
            let run = order(&mut step, trigger, plan.subscription, view, now);
            keep_consumer(&mut step, trigger, plan.pod, view);
            let Some(run) = run else { return step };
            let source = match reported(&mut step, &run, now) {
                Some(source) => source,
                None => {
                    // A consumer that worked gets time to find a new leader.
                    if conditions.held(BINDING_READY) && !step.elapsed(run.given, SILENCE, now) {
                        return step;
                    }
                    why_silent(trigger, view, context)
                }
            };
            let progress = run.progress;
            if source == Verdict::Good {
                status.lag = total_lag(&progress);
            }
            status.last_delivery = progress.last.or(status.last_delivery);
            status.last_failure = progress.last_failure.or(status.last_failure);
            stall = progress.stall;
            ignored = plan.ignored;
            Ok(source)
        }
    };

    let health = Health {
        source_type: BINDING_READY,
        source,
        function: view.readiness.function_ready(&function_of(trigger)),
        stall: stall.as_ref(),
        last: status.last_delivery.as_ref().map(|last| last.result),
    };
    status.phase = Some(health.record(&mut conditions));
    let ignored: Vec<_> = ignored.iter().map(String::as_str).collect();
    conditions.set_unsupported(&ignored);
    let before = std::mem::replace(&mut status.conditions, conditions.list);
    status.observed_generation = meta.generation.unwrap_or_default();
    if old == Some(&status) {
        return step;
    }
    let written = status.updated.as_ref();
    if is_due(
        &mut step,
        &before,
        &status.conditions,
        written,
        STATUS_PACE,
        now,
    ) {
        status.updated = Some(stamp(now));
        step.status(trigger, old, status, conditions.warnings);
    }
    step
}

fn secret_content(trigger: &MessageQueueTrigger, view: &View) -> Result<Content, Unavailable> {
    match secret(trigger) {
        Some(secret) => view.sources.require(secret),
        None => Ok(Content::default()),
    }
}

fn plan(trigger: &MessageQueueTrigger, secret: &Content, view: &View) -> Result<Plan, Problem> {
    let (subscription, ignored) = subscription::read(trigger, secret)?;
    let site = view.sites.of(&Key::of(&trigger.metadata).namespace);
    Ok(Plan {
        subscription,
        pod: workload::pod(trigger, &site)?,
        ignored,
    })
}

/// The first of its triggers does that.
fn keep_consumer(step: &mut Step<Effect>, trigger: &MessageQueueTrigger, pod: Value, view: &View) {
    let mut members = view
        .queues
        .find(&consumer_term(&workload::consumer_of(trigger)));
    members.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
    if members
        .first()
        .is_some_and(|first| first.metadata.uid == trigger.metadata.uid)
    {
        let metadata = workload::metadata(trigger, &members);
        // The kubelet backs off if a pod comes before its ConfigMap.
        if step.ensure(
            &view.config_maps,
            workload::ca_config_map(metadata.clone(), &view.settings),
        ) {
            step.ensure(&view.deployments, workload::deployment(metadata, pod));
        }
    }
}

fn delete_unused_consumers(step: &mut Step<Effect>, trigger: &MessageQueueTrigger, view: &View) {
    let owned = owned_by(&trigger.metadata);
    let is_unused = |object: &ObjectMeta| !view.queues.any(&consumer_term(&Key::of(object)));
    for deployment in view
        .deployments
        .find(&owned)
        .iter()
        .filter(|it| is_unused(&it.metadata))
    {
        step.delete(&**deployment);
    }
    for config_map in view
        .config_maps
        .find(&owned)
        .iter()
        .filter(|it| is_unused(&it.metadata))
    {
        step.delete(&**config_map);
    }
}

/// Gives the order unless it stands. Returns the run of this subscription, if it has been started.
fn order(
    step: &mut Step<Effect>,
    trigger: &MessageQueueTrigger,
    subscription: Subscription,
    view: &View,
    now: Timestamp,
) -> Option<Run> {
    let meta = &trigger.metadata;
    let id = view.settings.sign(&json!(subscription));
    let run = view.runs.get(meta, &id);
    let order = Order {
        trigger: uid(meta).to_owned(),
        id,
        subscription: subscription.into(),
        destination: view.destinations.of(&function_of(trigger), now),
    };
    let stands = view.runs.inspect(uid(meta), |_, given| **given == order);
    if stands != Some(true) {
        step.effect(Effect::Order(Target::of(trigger), order.into()));
    }
    step.again_in(GRANT_RENEWAL);
    run
}

fn total_lag(progress: &Progress) -> Option<i64> {
    let total = progress.lag.values().copied().reduce(u64::saturating_add)?;
    Some(i64::try_from(total).unwrap_or(i64::MAX))
}

/// What the consumer says of its broker, unless it is silent.
fn reported(step: &mut Step<Effect>, run: &Run, now: Timestamp) -> Option<Verdict> {
    if step.elapsed(run.heard?, SILENCE, now) {
        return None;
    }
    Some(match run.progress.source.clone() {
        None => Verdict::pending(
            Reason::Connecting,
            "the consumer is connecting to the broker",
        ),
        Some(Ok(())) => Verdict::Good,
        Some(Err(Problem { reason, message })) => Verdict::Bad(Problem::new(reason, message)),
    })
}

fn why_silent(trigger: &MessageQueueTrigger, view: &View, context: &Context) -> Verdict {
    if let Some(refusal) = &context.refusal {
        return Verdict::Bad(refusal.clone());
    }
    let consumer = workload::consumer_of(trigger);
    if let Some(problem) = view
        .deployments
        .get(&consumer)
        .and_then(|it| pods_refused(&it))
    {
        return Verdict::Bad(problem);
    }
    for pod in view.consumer_pods.find(&consumer_term(&consumer)) {
        if let Some(problem) = PodFacts::of(&pod).start_problem {
            return Verdict::Bad(problem);
        }
    }
    Verdict::pending(
        Reason::Connecting,
        "waiting for the consumer's pod to report",
    )
}
