//! A route's step: its keys, its claims, its Ingress or HTTPRoute, and its status.

use jiff::Timestamp;
use serde_json::json;

use super::{
    admission::{self, Decision},
    auth,
    effect::Effect,
    exposure,
    isolation::ISOLATED,
    neighbours, router_service,
    view::{View, authorizer},
};
use crate::{
    api::{
        HTTPTrigger,
        canary::OUTCOME,
        common::{FIELDS_SUPPORTED, READY},
        http_trigger::{EXPOSED, HTTPTriggerStatus, REFUSED, ROUTE_ADMITTED, UNSHADOWED},
    },
    engine::{Conditions, Context, Step, Verdict},
    queries::{
        canaries::{annotate, at_rest},
        routes,
        scheduling::routers_know,
    },
    scheduler::Topic,
    support::{
        clock::stamp,
        kubernetes::{Key, annotation, uid},
    },
};

pub fn step(trigger: &HTTPTrigger, view: &View, context: &Context) -> Step<Effect> {
    let now = context.now;
    if let Some(name) = trigger.checks() {
        return check(trigger, name, view, now);
    }
    let meta = &trigger.metadata;
    let spec = &trigger.spec;
    let old = trigger.status.as_ref();
    let mut step = Step::default();
    let mut conditions = Conditions::new(meta, old.map(|old| &*old.conditions), now);
    let Some(keys) = auth::supply_keys(&mut step, trigger, view, now) else {
        return step;
    };
    let canary = view.canaries.shift_of(&trigger.into());
    let counted = canary.as_ref().map(|shift| shift.step.clone());
    step.effect(Effect::CountStep(
        uid(meta).into(),
        counted.unwrap_or_default(),
    ));

    let decision = decide(trigger, view, now);
    // A status of format version 1 is the only record of its refusal, and must outlast the writing
    // of the next.
    let is_first_format = old.is_some_and(|old| old.claims.is_none());
    if is_first_format && decision.refusal.is_some() && annotation(meta, REFUSED).is_empty() {
        annotate(&mut step, trigger, REFUSED, decision.refusal);
        return step;
    }
    let admitted = if let Err(problem) = decision.admitted {
        Verdict::Bad(problem)
    } else if conditions.held(ROUTE_ADMITTED)
        || routers_know(&mut step, &view.scheduler, Topic::Route, meta)
    {
        Verdict::Good
    } else {
        Verdict::routers_pending()
    };
    router_service::keep(&mut step, trigger, view);
    let is_served = decision.is_served;
    let exposed = exposure::expose(&mut step, trigger, is_served, &conditions, view, context);

    let functions = routes::functions(trigger);
    let mut needs = vec![admitted.clone(), keys];
    needs.extend(
        functions
            .iter()
            .map(|key| view.readiness.function_ready(key)),
    );
    needs.extend(authorizer(trigger).map(|key| view.readiness.function_ready(&key)));
    let unmet = needs.into_iter().find(|need| *need != Verdict::Good);
    conditions.set(READY, unmet.unwrap_or(Verdict::Good));
    conditions.set(ROUTE_ADMITTED, admitted);
    if let Some(exposed) = exposed {
        conditions.set(EXPOSED, exposed);
    }
    if spec.is_closed()
        && let Some(isolated) = view.isolation.verdict(&functions)
    {
        conditions.set(ISOLATED, isolated);
    }
    if let Some(shadow) = decision.shadow {
        conditions.set(UNSHADOWED, Verdict::Bad(shadow));
    }
    match spec.cors_config.as_ref().map(|cors| cors.check()) {
        Some(Err(problem)) => conditions.set(FIELDS_SUPPORTED, Verdict::Bad(problem)),
        _ => conditions.set_unsupported(&spec.unsupported()),
    }

    let outcome = canary.as_ref().and_then(at_rest);
    let status = HTTPTriggerStatus {
        since: Some(trigger.since().cloned().unwrap_or_else(|| stamp(now))),
        claims: Some(decision.claims),
        canary,
        conditions: conditions.list,
        ..bare_status(trigger)
    };
    step.status(trigger, old, status, conditions.warnings);
    annotate(&mut step, trigger, REFUSED, decision.refusal);
    annotate(
        &mut step,
        trigger,
        OUTCOME,
        outcome.map(|it| json!(it).to_string()),
    );
    step
}

fn bare_status(trigger: &HTTPTrigger) -> HTTPTriggerStatus {
    let methods = trigger.spec.shown_methods();
    HTTPTriggerStatus {
        observed_generation: trigger.metadata.generation.unwrap_or_default(),
        route: format!("{methods} {}", trigger.spec.place()),
        claims: Some(Vec::new()),
        ..Default::default()
    }
}

fn decide(trigger: &HTTPTrigger, view: &View, now: Timestamp) -> Decision {
    let neighbours = neighbours::of(trigger, &view.routes);
    admission::decide(trigger, &neighbours, &view.reservations(), now)
}

/// Says what would happen if the route `name` were given this trigger's spec.
fn check(trigger: &HTTPTrigger, name: &str, view: &View, now: Timestamp) -> Step<Effect> {
    let key = Key::of(&trigger.metadata).sibling(name);
    let mut edited = match view.routes.get(&key) {
        Some(existing) if existing.checks().is_none() => (*existing).clone(),
        _ => HTTPTrigger::new(name, trigger.spec.clone()),
    };
    edited.spec = trigger.spec.clone();
    edited.metadata.namespace = Some(key.namespace);
    edited.metadata.generation = Some(i64::MAX);
    edited.metadata.resource_version = Some(i64::MAX.to_string());
    let decision = decide(&edited, view, now);

    let old = trigger.status.as_ref();
    let mut conditions = Conditions::new(&trigger.metadata, old.map(|old| &*old.conditions), now);
    // Nothing has gone wrong, so there is no Warning Event.
    let admitted = decision
        .admitted
        .map_or_else(Verdict::Pending, |()| Verdict::Good);
    conditions.set(READY, admitted.clone());
    conditions.set(ROUTE_ADMITTED, admitted);
    if let Some(shadow) = decision.shadow {
        conditions.set(UNSHADOWED, Verdict::Pending(shadow));
    }
    let status = HTTPTriggerStatus {
        conditions: conditions.list,
        ..bare_status(trigger)
    };
    let mut step = Step::default();
    step.status(trigger, old, status, Vec::new());
    step
}
