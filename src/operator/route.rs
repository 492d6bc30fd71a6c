//! The HTTPTrigger state machine. Routers build their own tables; this says what they made of each route.

use jiff::Timestamp;

use super::{
    action::{Machine, MachineId, Step},
    cache::Cache,
    conditions::{Conditions, Verdict, stamp},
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

fn rivalry(host: &str, path: &str, prefix: bool) -> String {
    format!("route {prefix} {} {}", host.to_ascii_lowercase(), shape(path))
}

/// The index term shared by all routes that match the same hosts and paths.
pub fn own_term(trigger: &HTTPTrigger) -> String {
    let (path, prefix) = trigger.spec.path();
    rivalry(&trigger.spec.host, path, prefix)
}

/// The terms of routes that match all that this one does: the same, with no host, or with a prefix of its path.
fn covering(trigger: &HTTPTrigger) -> impl Iterator<Item = String> {
    let (path, prefix) = trigger.spec.path();
    let literal = path.split('{').next().unwrap_or_default();
    let above = literal.match_indices('/').flat_map(|(at, _)| [at, at + 1]).map(|end| (&path[..end], true));
    let paths: Vec<_> =
        above.filter(|(above, _)| above.len() > 1).take(32).chain([(path, true), (path, prefix)]).collect();
    paths.into_iter().flat_map(|(path, prefix)| [&*trigger.spec.host, ""].map(|host| rivalry(host, path, prefix)))
}

/// The term of the routes that one with this term may take calls from.
pub fn below(term: &str) -> String {
    format!("below {term}")
}

pub fn terms(trigger: &HTTPTrigger) -> Vec<String> {
    covering(trigger)
        .map(|term| below(&term))
        .chain([own_term(trigger), term("Function", &function_key(trigger))])
        .collect()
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
        let status = HTTPTriggerStatus {
            observed_generation: trigger.metadata.generation.unwrap_or_default(),
            route: format!("{} {}", spec.all_methods().join(","), spec.place()),
            since: Some(trigger.since().cloned().unwrap_or_else(|| stamp(now))),
            conditions: conditions.list,
        };
        step.status(trigger, old, status, conditions.warnings);
        step
    }
}

fn unrivalled(trigger: &HTTPTrigger, world: &World) -> Result<(), Problem> {
    let methods = trigger.spec.all_methods();
    // Within a namespace the more specific route wins, so only its twin is a rival.
    let (own, namespace) = (own_term(trigger), &trigger.metadata.namespace);
    let rivals = covering(trigger).flat_map(|term| world.triggers.find(&term));
    for rival in rivals.filter(|rival| rival.metadata.namespace != *namespace || own_term(rival) == own) {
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
