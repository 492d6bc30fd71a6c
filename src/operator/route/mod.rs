//! The HTTPTrigger state machine. It grants each route its claims, from which routers build their tables.

mod admission;
pub mod auth;
pub mod exposure;
pub mod jwks;
pub mod neighbours;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use serde_json::json;

use self::admission::Decision;
use super::{
    action::{Action, Machine, MachineId, Step, Target},
    cache::Cache,
    canary,
    conditions::{Conditions, Verdict, stamp},
    isolation::{self, ISOLATED},
    ledger::Command,
    trigger::function_ready,
    world::{World, term},
};
use crate::{
    api::{
        HTTPTrigger,
        canary::OUTCOME,
        common::{FIELDS_SUPPORTED, READY},
        http_trigger::{
            EXPOSED, HTTPTriggerStatus, REFUSED, ROUTE_ADMITTED, Reservations, UNSHADOWED,
        },
    },
    support::kubernetes::{Key, Watched, annotation, uid},
};

pub struct RouteMachine;

pub fn terms(trigger: &HTTPTrigger) -> Vec<String> {
    if trigger.checks().is_some() {
        return neighbours::terms(trigger);
    }
    let functions = functions(trigger).map(|function| term("Function", &function));
    let keys = trigger
        .spec
        .jwt()
        .map(|_| auth::secret(trigger).map_or(auth::USES_JWKS.into(), |secret| secret.term()));
    neighbours::terms(trigger)
        .into_iter()
        .chain(functions)
        .chain(keys)
        .chain(exposure::terms(trigger))
        .collect()
}

/// Those that get any of its calls.
fn functions(trigger: &HTTPTrigger) -> impl Iterator<Item = Key> {
    let called = trigger
        .live_weights()
        .into_iter()
        .filter(|(_, weight)| *weight > 0);
    called.map(|(name, _)| Key::of(&trigger.metadata).sibling(&name))
}

impl Machine for RouteMachine {
    type Object = HTTPTrigger;
    const ID: MachineId = MachineId::Route;

    fn cache(world: &World) -> &Cache<HTTPTrigger> {
        &world.triggers
    }

    fn step(trigger: &HTTPTrigger, world: &World, now: Timestamp) -> Step {
        if let Some(name) = trigger.checks() {
            return check(trigger, name, world, now);
        }
        let (spec, old, mut step) = (&trigger.spec, trigger.status.as_ref(), Step::default());
        let mut conditions =
            Conditions::new(&trigger.metadata, old.map(|old| &*old.conditions), now);
        let Some(keys) = auth::supply_keys(&mut step, trigger, world, now) else {
            return step;
        };
        let canary = canary::shift_of(trigger, world);
        let counted = canary
            .as_ref()
            .map(|shift| shift.step.clone())
            .unwrap_or_default();
        step.command(Command::Sample(uid(&trigger.metadata).into(), counted));
        let decision = decide(trigger, world, now);
        // A status of format version 1 is the only record of its refusal, and must outlast the writing of the next.
        let is_first_format = old.is_some_and(|old| old.claims.is_none());
        if is_first_format
            && decision.refusal.is_some()
            && annotation(&trigger.metadata, REFUSED).is_empty()
        {
            step.annotate(trigger, REFUSED, decision.refusal);
            return step;
        }
        let admitted = match decision.admitted {
            Err(problem) => Verdict::Bad(problem),
            Ok(())
                if conditions.held(ROUTE_ADMITTED)
                    || step.routers_know(world, Self::ID, &trigger.metadata) =>
            {
                Verdict::Good
            }
            Ok(()) => Verdict::routers_pending(),
        };
        let exposed = exposure::expose(&mut step, trigger, decision.is_served, world);
        let needs = [admitted.clone(), keys]
            .into_iter()
            .chain(functions(trigger).map(|key| function_ready(&key, world)));
        conditions.set(
            READY,
            needs
                .into_iter()
                .find(|need| *need != Verdict::Good)
                .unwrap_or(Verdict::Good),
        );
        conditions.set(ROUTE_ADMITTED, admitted);
        if let Some(exposed) = exposed {
            conditions.set(EXPOSED, exposed);
        }
        if spec.jwt().is_some()
            && let Some(isolated) = isolation::verdict(functions(trigger), world)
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
        let outcome = canary
            .as_ref()
            .and_then(canary::at_rest)
            .map(|outcome| json!(outcome).to_string());
        let status = HTTPTriggerStatus {
            since: Some(trigger.since().cloned().unwrap_or_else(|| stamp(now))),
            claims: Some(decision.claims),
            canary,
            conditions: conditions.list,
            ..bare_status(trigger)
        };
        step.status(trigger, old, status, conditions.warnings);
        step.annotate(trigger, REFUSED, decision.refusal);
        step.annotate(trigger, OUTCOME, outcome);
        step
    }
}

impl Step {
    /// Sets or removes an annotation on a user's object. It goes after the status, whose version it would outdate.
    pub fn annotate(&mut self, object: &impl Watched, name: &str, value: Option<String>) {
        if annotation(object.meta(), name) != value.as_deref().unwrap_or_default() {
            self.push(Action::Patch(
                Target::of(object),
                json!({"metadata": {"annotations": {name: value}}}),
            ));
        }
    }
}

fn bare_status(trigger: &HTTPTrigger) -> HTTPTriggerStatus {
    HTTPTriggerStatus {
        observed_generation: trigger.metadata.generation.unwrap_or_default(),
        route: format!(
            "{} {}",
            trigger.spec.all_methods().join(","),
            trigger.spec.place()
        ),
        claims: Some(Vec::new()),
        ..Default::default()
    }
}

fn decide(trigger: &HTTPTrigger, world: &World, now: Timestamp) -> Decision {
    let reservations = Reservations::of(world.platform().as_deref());
    admission::decide(
        trigger,
        &neighbours::of(trigger, &world.triggers),
        &reservations,
        now,
    )
}

/// Says what would happen if the route `name` were given this trigger's spec.
fn check(trigger: &HTTPTrigger, name: &str, world: &World, now: Timestamp) -> Step {
    let key = Key::of(&trigger.metadata).sibling(name);
    let existing = world
        .triggers
        .get(&key)
        .filter(|existing| existing.checks().is_none());
    let mut edited = existing.map_or_else(
        || HTTPTrigger::new(name, trigger.spec.clone()),
        |it| (*it).clone(),
    );
    edited.spec = trigger.spec.clone();
    edited.metadata.namespace = Some(key.namespace);
    edited.metadata.generation = Some(i64::MAX);
    edited.metadata.resource_version = Some(i64::MAX.to_string());
    let decision = decide(&edited, world, now);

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
    let mut step = Step::default();
    step.status(
        trigger,
        old,
        HTTPTriggerStatus {
            conditions: conditions.list,
            ..bare_status(trigger)
        },
        Vec::new(),
    );
    step
}
