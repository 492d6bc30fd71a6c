//! The HTTPTrigger state machine. Routers build their own tables; this says what they made of each route.

use jiff::Timestamp;

use super::{
    action::{Machine, MachineId, Step},
    cache::Cache,
    conditions::{Conditions, Verdict},
    world::{World, term},
};
use crate::{
    api::{
        HTTPTrigger,
        common::{Problem, READY, holds},
        http_trigger::{HTTPTriggerStatus, ROUTE_ADMITTED},
        path_pattern::shape,
    },
    support::kubernetes::Key,
};

pub struct RouteMachine;

/// The index term shared by all routes that match the same hosts and paths.
pub fn rivalry(trigger: &HTTPTrigger) -> String {
    let (path, prefix) = trigger.spec.path();
    format!("route {prefix} {} {}", trigger.spec.host.to_ascii_lowercase(), shape(path))
}

pub fn terms(trigger: &HTTPTrigger) -> Vec<String> {
    vec![rivalry(trigger), term("Function", &function_key(trigger))]
}

fn function_key(trigger: &HTTPTrigger) -> Key {
    Key::of(&trigger.metadata).sibling(&trigger.spec.functionref.name)
}

impl Machine for RouteMachine {
    type Object = HTTPTrigger;
    const ID: MachineId = MachineId::Route;

    fn cache(world: &World) -> &Cache<HTTPTrigger> {
        &world.triggers
    }

    fn step(trigger: &HTTPTrigger, world: &World, now: Timestamp) -> Step {
        let (spec, old, mut step) = (&trigger.spec, trigger.status.as_ref(), Step::default());
        let mut conditions = Conditions::new(&trigger.metadata, old.map(|old| &*old.conditions), now);
        let admitted = match spec.pattern().and_then(|_| unrivalled(trigger, world)) {
            Err(problem) => Verdict::Bad(problem),
            Ok(()) if conditions.held(ROUTE_ADMITTED) || step.routers_know(world, Self::ID, &trigger.metadata) => {
                Verdict::Good
            }
            Ok(()) => Verdict::routers_pending(),
        };
        conditions
            .set(READY, if admitted == Verdict::Good { function_ready(trigger, world) } else { admitted.clone() });
        conditions.set(ROUTE_ADMITTED, admitted);
        conditions.set_unsupported(&spec.unsupported());
        let (path, prefix) = spec.path();
        let status = HTTPTriggerStatus {
            observed_generation: trigger.metadata.generation.unwrap_or_default(),
            route: format!("{} {}{path}{}", spec.all_methods().join(","), spec.host, if prefix { "*" } else { "" }),
            conditions: conditions.list,
        };
        step.status(trigger, old, status, conditions.warnings);
        step
    }
}

fn unrivalled(trigger: &HTTPTrigger, world: &World) -> Result<(), Problem> {
    let methods = trigger.spec.all_methods();
    for rival in world.triggers.find(&rivalry(trigger)) {
        let shared = rival.spec.all_methods().into_iter().find(|method| methods.contains(method));
        if let Some(method) = shared.filter(|_| rival.seniority() < trigger.seniority() && rival.spec.pattern().is_ok())
        {
            let (theirs, ours) = (Key::of(&rival.metadata), Key::of(&trigger.metadata));
            // Another tenant's names are not this one's to read.
            let owner = if theirs.namespace == ours.namespace {
                format!("{:?}", theirs.name)
            } else {
                "in another namespace".into()
            };
            let message = format!("the older HTTPTrigger {owner} takes {method} on this host and path; choose another");
            return Err(Problem::new("RouteConflict", message));
        }
    }
    Ok(())
}

fn function_ready(trigger: &HTTPTrigger, world: &World) -> Verdict {
    let key = function_key(trigger);
    match world.functions.get(&key) {
        None => {
            Verdict::Bad(Problem::new("FunctionNotFound", format!("Function {:?} does not exist; create it", key.name)))
        }
        Some(found)
            if found.status.as_ref().is_some_and(|s| holds(&s.conditions, READY, found.metadata.generation)) =>
        {
            Verdict::Good
        }
        Some(_) => Verdict::pending(
            "FunctionNotReady",
            format!("Function {:?} is not Ready; its conditions say why", key.name),
        ),
    }
}
