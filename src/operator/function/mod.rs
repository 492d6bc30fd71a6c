//! The Function state machine: it resolves a Function to a revision, owns its record, and sums up its health.

mod resolve;
mod status;

use jiff::Timestamp;
use serde_json::{Value, json};

use self::resolve::{Resolved, Unresolved};
pub use self::resolve::{references, sources};
use super::{
    action::{Action, Machine, MachineId, Step, owned_metadata},
    cache::Cache,
    conditions::Verdict,
    ledger::{Command, Plan, PoolPlan},
    world::World,
};
use crate::{
    api::{Function, FunctionServiceRecord, record::FunctionServiceRecordSpec},
    support::kubernetes::{Key, uid},
};

pub struct FunctionMachine;

/// How a function that resolves is to get its pods, and whether it can.
struct Outlook {
    plan: Plan,
    revision: String,
    supply: Verdict,
}

impl Machine for FunctionMachine {
    type Object = Function;
    const ID: MachineId = MachineId::Function;

    fn cache(world: &World) -> &Cache<Function> {
        &world.functions
    }

    fn step(function: &Function, world: &World, now: Timestamp) -> Step {
        let (mut step, id) = (Step::default(), uid(&function.metadata));
        let record = world.records.get(&Key::of(&function.metadata));
        if let Some(stale) = record.as_ref().filter(|record| record.spec.function_uid != id) {
            // It belongs to an earlier Function of this name, and so do its pods.
            step.delete(&**stale);
            return step;
        }
        let outlook = match resolve::resolve(function, world) {
            Ok(resolved) => pool_outlook(function, resolved),
            Err(Unresolved::Unread(sources)) => {
                step.actions.extend(sources.into_iter().map(Action::Read));
                return step;
            }
            Err(Unresolved::Pending(problem)) => {
                Outlook { plan: Plan::Unknown, revision: String::new(), supply: Verdict::Pending(problem) }
            }
            Err(Unresolved::Blocked(problem)) => Outlook {
                plan: Plan::Blocked(problem.reason.clone()),
                revision: String::new(),
                supply: Verdict::Bad(problem),
            },
        };
        step.command(Command::Plan(id.into(), outlook.plan.clone()));
        let settled = step.ensure(&world.records, record_manifest(function, &outlook, record.as_deref()));
        status::write(&mut step, function, outlook, record.as_deref().filter(|_| settled), world, now);
        step
    }
}

fn pool_outlook(function: &Function, resolved: Resolved) -> Outlook {
    let Resolved { environment, runtime, assignment } = resolved;
    Outlook {
        revision: assignment.claim.revision.clone(),
        supply: resolve::supply(&environment),
        plan: Plan::Pool(PoolPlan {
            environment: uid(&environment.metadata).into(),
            runtime,
            assignment: assignment.into(),
            max_pods: function.spec.max_pods(),
            min_pods: function.spec.provisioned(),
        }),
    }
}

fn record_manifest(function: &Function, outlook: &Outlook, record: Option<&FunctionServiceRecord>) -> Value {
    let (meta, spec) = (&function.metadata, &function.spec);
    let function_generation = meta.generation.unwrap_or_default();
    // The Function's resource version changes with its status, so following it would never settle.
    let seen = record.map(|record| &record.spec).filter(|seen| seen.function_generation == function_generation);
    let version = seen.map(|seen| seen.function_resource_version.clone()).or_else(|| meta.resource_version.clone());
    let spec = FunctionServiceRecordSpec {
        function_uid: uid(meta).to_owned(),
        function_generation,
        function_resource_version: version.unwrap_or_default(),
        executor: spec.executor(),
        revision: outlook.revision.clone(),
        obstacle: if let Verdict::Bad(problem) = &outlook.supply { problem.reason.clone() } else { String::new() },
        requests_per_pod: spec.slots_per_pod(),
        concurrency: spec.max_pods(),
        once_only: spec.once_only,
        min_pods: spec.provisioned(),
        retain_pods: spec.retain_pods,
        function_timeout: spec.timeout_seconds(),
        specialization_timeout: spec.specialization_seconds(),
        idle_timeout: spec.idle_seconds(),
        streaming: spec.streaming.clone(),
    };
    json!({"metadata": owned_metadata(function, &Key::of(meta).name, json!({})), "spec": spec})
}
