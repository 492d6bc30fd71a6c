//! A watch's step: it has the watch run, and writes its progress to the status.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    discovery::{Listing, MIN_PERIOD},
    effect::{Effect, Order},
    kinds::{ServedKind, Wanted},
    refusal,
    scope::Scope,
    view::{View, function_of},
};
use crate::{
    api::{
        KubernetesWatchTrigger,
        common::{Problem, condition},
        reason::Reason,
        watch_trigger::{Checkpoint, SUBSCRIBED, WatchStatus},
    },
    engine::{Conditions, Step, Target, Verdict},
    queries::triggers::{Health, is_due},
    support::{
        clock::{age, stamp},
        count,
        kubernetes::{Key, uid},
    },
};

/// About the most that is delivered twice after a change of leader.
const CHECKPOINT_PACE: Duration = Duration::from_secs(1);
/// A checkpoint lists every object, so the pace slows for each this many. That keeps etcd's load
/// near 15 kB a second.
const OBJECTS_PER_PACE: usize = 200;
/// The longest that a trigger waits to notice its CRD.
const LONGEST_DISCOVERY_PERIOD: Duration = Duration::from_secs(30);

pub fn step(trigger: &KubernetesWatchTrigger, view: &View, now: Timestamp) -> Step<Effect> {
    let meta = &trigger.metadata;
    let old = trigger.status.as_ref();
    let mut step = Step::default();
    let mut status = old.cloned().unwrap_or_default();
    let mut stall = None;
    let listing = view.discovery.listing();
    let is_built_in = Wanted::of(&trigger.spec).built_in().is_some();
    let is_edited = status.observed_generation != meta.generation.unwrap_or_default();
    // A new spec is not judged by an old list, which may lack its kind.
    let is_too_old = |listing: &Listing| is_edited && age(listing.asked, now) >= MIN_PERIOD;
    if !is_built_in && listing.as_ref().is_none_or(is_too_old) {
        step.effect(Effect::Discover(Key::of(meta)));
        return step;
    }
    let served = listing.as_ref().and_then(|it| it.kinds.as_deref());
    let source = match permitted_scope(trigger, served, view) {
        Err(problem) => {
            if view.runs.current(meta).is_some() {
                step.effect(Effect::Halt(uid(meta).to_owned()));
            }
            match problem.reason {
                // These are no fault of the spec.
                Reason::ServiceAccountNotAllowed | Reason::WatchFailed => Ok(Verdict::Bad(problem)),
                _ => Err(problem),
            }
        }
        Ok(scope) => {
            let function = &trigger.spec.functionref.target();
            let account = &trigger.spec.service_account_name;
            let version = &scope.resource.version;
            let cloud_events = trigger.spec.cloud_events;
            let id = format!(
                "{} in {version} as {account:?} to {function}, {cloud_events}",
                scope.name
            );
            let Some(run) = view.runs.get(meta, &id) else {
                step.effect(Effect::Start(Box::new(Order {
                    trigger: Target::of(trigger),
                    id,
                    function: function.clone(),
                    cloud_events,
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
        last: status.last_delivery.as_ref().map(|last| last.result),
    };
    status.phase = Some(health.record(&mut conditions));
    let before = std::mem::replace(&mut status.conditions, conditions.list);
    status.observed_generation = meta.generation.unwrap_or_default();
    if !is_built_in
        && let Some(listing) = &listing
        && let Some(period) = discovery_period(&status, listing)
        && step.elapsed(listing.asked, period, now)
    {
        step.effect(Effect::Discover(Key::of(meta)));
    }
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

fn permitted_scope(
    trigger: &KubernetesWatchTrigger,
    served: Option<&[ServedKind]>,
    view: &View,
) -> Result<Scope, Problem> {
    let scope = Scope::of(trigger, served)?;
    if let Some(account) = &scope.account
        && !view.sites.is_opted_in(&account.namespace, &account.name)
    {
        return Err(refusal::not_opted_in(account, &scope.resource));
    }
    Ok(scope)
}

/// How long after this listing to ask for another, if that could mend the watch: its CRD may come,
/// or serve another version. The period doubles while the fault lasts.
fn discovery_period(status: &WatchStatus, listing: &Listing) -> Option<Duration> {
    let subscribed = condition(&status.conditions, SUBSCRIBED)?;
    let may_help = matches!(
        Reason::of(subscribed),
        Reason::InvalidType | Reason::WatchFailed
    );
    let lasted = age(subscribed.last_transition_time.0, listing.asked);
    may_help.then(|| lasted.clamp(MIN_PERIOD, LONGEST_DISCOVERY_PERIOD))
}

/// A checkpoint of another scope is of no use.
fn starting_point(saved: Option<Checkpoint>, scope: &Scope) -> Checkpoint {
    let scope = scope.name.clone();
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
