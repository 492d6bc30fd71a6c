//! The HTTPTrigger state machine. Routers build their own tables; this says what they made of each route.

pub mod auth;
pub mod exposure;
pub mod jwks;

use jiff::Timestamp;

use super::{
    action::{Machine, MachineId, Step},
    cache::Cache,
    canary,
    conditions::{Conditions, Verdict, stamp},
    ledger::Command,
    trigger::function_ready,
    world::{World, term},
};
use crate::{
    api::{
        HTTPTrigger,
        common::{FIELDS_SUPPORTED, Problem, READY},
        http_trigger::{EXPOSED, HTTPTriggerStatus, ROUTE_ADMITTED},
        path_pattern::shape,
    },
    support::kubernetes::{Key, uid},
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
    let functions = functions(trigger).map(|function| term("Function", &function));
    let keys = trigger.spec.jwt().map(|_| auth::secret(trigger).map_or(auth::USES_JWKS.into(), |secret| secret.term()));
    let places = covering(trigger).map(|term| below(&term)).chain([own_term(trigger)]);
    places.chain(functions).chain(keys).chain(exposure::terms(trigger)).collect()
}

/// Those that get any of its calls.
fn functions(trigger: &HTTPTrigger) -> impl Iterator<Item = Key> {
    let called = trigger.live_weights().into_iter().filter(|(_, weight)| *weight > 0);
    called.map(|(name, _)| Key::of(&trigger.metadata).sibling(&name))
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
        let Some(keys) = auth::supply_keys(&mut step, trigger, world, now) else { return step };
        let canary = canary::shift_of(trigger, world);
        let counted = canary.as_ref().map(|shift| shift.step.clone()).unwrap_or_default();
        step.command(Command::Sample(uid(&trigger.metadata).into(), counted));
        let admitted = match spec.pattern().and_then(|_| unrivalled(trigger, world)) {
            Err(problem) => Verdict::Bad(problem),
            Ok(()) if conditions.held(ROUTE_ADMITTED) || step.routers_know(world, Self::ID, &trigger.metadata) => {
                Verdict::Good
            }
            Ok(()) => Verdict::routers_pending(),
        };
        let exposed = exposure::expose(&mut step, trigger, !matches!(admitted, Verdict::Bad(_)), world);
        let needs =
            [admitted.clone(), keys].into_iter().chain(functions(trigger).map(|key| function_ready(&key, world)));
        conditions.set(READY, needs.into_iter().find(|need| *need != Verdict::Good).unwrap_or(Verdict::Good));
        conditions.set(ROUTE_ADMITTED, admitted);
        exposed.into_iter().for_each(|exposed| conditions.set(EXPOSED, exposed));
        match spec.cors_config.as_ref().map(|cors| cors.check()) {
            Some(Err(problem)) => conditions.set(FIELDS_SUPPORTED, Verdict::Bad(problem)),
            _ => conditions.set_unsupported(&spec.unsupported()),
        }
        let status = HTTPTriggerStatus {
            observed_generation: trigger.metadata.generation.unwrap_or_default(),
            route: format!("{} {}", spec.all_methods().join(","), spec.place()),
            since: Some(trigger.since().cloned().unwrap_or_else(|| stamp(now))),
            canary,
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
