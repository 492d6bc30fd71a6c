//! The FunctionServiceRecord state machine: it publishes the function's pods, and retires, drains and deletes them.
//!
//! Claiming is the ledger's, because it cannot wait for a step that may be in the middle of an API call.

mod reaping;
mod retiring;
#[cfg(test)]
mod tests;

use jiff::Timestamp;

pub use self::retiring::is_idle;
use super::{
    action::{Machine, MachineId, Step, age},
    cache::Cache,
    conditions::{Conditions, Verdict},
    function::service_address,
    ledger::{Command, FunctionView, Stage},
    world::World,
};
use crate::{
    api::{
        FunctionServiceRecord,
        common::{Problem, READY},
        record::{Endpoint, EndpointState, RecordPhase, RecordStatus},
    },
    support::{count, kubernetes::Key},
};

pub struct RecordMachine;

impl Machine for RecordMachine {
    type Object = FunctionServiceRecord;
    const ID: MachineId = MachineId::Record;

    fn cache(world: &World) -> &Cache<FunctionServiceRecord> {
        &world.records
    }

    fn step(record: &FunctionServiceRecord, world: &World, now: Timestamp) -> Step {
        let (mut step, spec, old) = (Step::default(), &record.spec, record.status.as_ref());
        // A record whose Function has gone is the garbage collector's; one that names another's is nobody's.
        let key = Key::of(&record.metadata);
        let Some(view) = world
            .ledger
            .lock()
            .function(&spec.function_uid, now)
            .filter(|view| view.key == key)
        else {
            return step;
        };
        let load_failure = view
            .load_failure
            .clone()
            .filter(|(revision, _)| *revision == spec.revision)
            .map(|(_, why)| why);
        retiring::retire(&mut step, spec, &view, now);
        let (failures, new_failures) = reaping::reap(&mut step, record, &view, now);
        match view.retry_at {
            Some(at) if at > now => step.again_in(age(now, at)),
            Some(_) => step.command(Command::Retry(spec.function_uid.as_str().into())),
            None => {}
        }

        let mut conditions =
            Conditions::new(&record.metadata, old.map(|old| &*old.conditions), now);
        let ready = match &load_failure {
            Some(problem) => Verdict::Pending(problem.clone()),
            None if !spec.obstacle.is_empty() => {
                Verdict::pending(&spec.obstacle, "the Function's conditions say why")
            }
            None if spec.revision.is_empty() => {
                Verdict::pending("Unresolved", "the Function's conditions say why")
            }
            None if conditions.held(READY)
                || step.routers_know(world, Self::ID, &record.metadata) =>
            {
                Verdict::Good
            }
            None => Verdict::routers_pending(),
        };
        conditions.set(READY, ready);
        let endpoints = endpoints(&view);
        let serving: Vec<_> = endpoints
            .iter()
            .filter(|endpoint| endpoint.state == EndpointState::Serving)
            .collect();
        let outdated = serving
            .iter()
            .all(|endpoint| endpoint.revision != spec.revision);
        let status = RecordStatus {
            observed_generation: record.metadata.generation.unwrap_or_default(),
            phase: phase(&view),
            revision: serving
                .first()
                .filter(|_| outdated)
                .map_or(&spec.revision, |old| &old.revision)
                .clone(),
            serving_pods: count(serving.len()),
            service_address: service_address(record, world),
            endpoints,
            load_failure,
            failures,
            conditions: conditions.list,
        };
        let warnings = new_failures
            .iter()
            .map(|it| Problem::new(&it.reason, format!("pod {}: {}", it.pod, it.message)));
        step.status(record, old, status, warnings.collect());
        step
    }
}

fn phase(view: &FunctionView) -> RecordPhase {
    let any = |stage| {
        view.members
            .iter()
            .any(|pod| pod.stage == stage && !(pod.facts.terminating && pod.drained))
    };
    [
        (Stage::Serving, RecordPhase::Serving),
        (Stage::Loading, RecordPhase::Starting),
        (Stage::Draining, RecordPhase::Draining),
    ]
    .into_iter()
    .find_map(|(stage, phase)| any(stage).then_some(phase))
    .unwrap_or(RecordPhase::Cold)
}

/// Serving pods first, then those that routers may still have a call on.
fn endpoints(view: &FunctionView) -> Vec<Endpoint> {
    let listed = view.members.iter().filter_map(|pod| {
        let state = match pod.stage {
            Stage::Serving => EndpointState::Serving,
            Stage::Draining if pod.published && !(pod.facts.terminating && pod.drained) => {
                EndpointState::Draining
            }
            _ => return None,
        };
        let (address, revision) = (pod.address()?.to_string(), pod.revision.clone());
        Some(Endpoint {
            pod: pod.facts.key.name.clone(),
            uid: pod.facts.uid.to_string(),
            address,
            revision,
            executor: pod.facts.executor,
            state,
        })
    });
    let mut listed: Vec<_> = listed.collect();
    listed.sort_by_key(|endpoint| {
        (
            endpoint.state != EndpointState::Serving,
            endpoint.pod.clone(),
        )
    });
    listed
}
