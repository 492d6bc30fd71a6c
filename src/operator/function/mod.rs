//! The Function state machine: it resolves a Function to a revision, owns its record, and sums up its health.

mod deployed;
mod hybrid;
mod identity;
mod last_good;
mod pooled;
mod replicas;
mod resolve;
mod revocation;
mod rollout;
mod status;
#[cfg(test)]
mod tests;
mod variables;
mod workload;

use std::net::SocketAddr;

use jiff::Timestamp;
use serde_json::{Value, json};

pub use self::{
    deployed::pods_refused,
    last_good::Release,
    resolve::{references, sources},
};
use self::{last_good::LastGood, resolve::Unresolved, rollout::Rollout};
use super::{
    action::{Action, Machine, MachineId, Step, owned_metadata},
    cache::Cache,
    conditions::Verdict,
    ledger::{Command, Plan},
    world::World,
};
use crate::{
    api::{
        Function, FunctionServiceRecord,
        common::Problem,
        function::{Decisions, Executor},
        record::FunctionServiceRecordSpec,
    },
    support::kubernetes::{Key, uid},
};

pub struct FunctionMachine;

/// How a function that resolves is to get its pods, and whether it can.
struct Outlook {
    /// The one in force.
    executor: Executor,
    /// Another, whose Deployment is starting.
    deployment: Option<Executor>,
    decisions: Decisions,
    plan: Plan,
    revision: String,
    supply: Verdict,
    scalable: Option<Verdict>,
    /// Why it runs an earlier build of its Package, or has gone back to its last good release.
    caveat: Option<Verdict>,
    /// Why its newest release does not resolve, while the last good one runs.
    unresolved: Option<Verdict>,
    /// The revision that the spec asks for, whichever runs.
    asked: String,
    /// The revision in the plan that has loaded, if one has.
    loaded: Option<String>,
    /// Whether Ready waits for a pod to load it.
    verifying: bool,
    /// Whether calls can do without it.
    has_fallback: bool,
    /// Pods that must serve before it first counts as Ready.
    awaited_pods: u32,
}

impl Outlook {
    fn new(executor: Executor, plan: Plan, revision: String, supply: Verdict) -> Self {
        Self {
            executor,
            deployment: None,
            decisions: Decisions::default(),
            plan,
            asked: revision.clone(),
            revision,
            supply,
            scalable: None,
            caveat: None,
            unresolved: None,
            loaded: None,
            verifying: false,
            has_fallback: false,
            awaited_pods: 0,
        }
    }
}

/// The address of the Service of the record's function, if it has one.
pub fn service_address(record: &FunctionServiceRecord, world: &World) -> Option<String> {
    let key = Key::of(&record.metadata);
    let service = world.services.get(&key.sibling(&workload::name(
        &key,
        &record.spec.function_uid,
        record.spec.executor,
    )))?;
    Some(
        SocketAddr::new(
            service.spec.as_ref()?.cluster_ip.as_ref()?.parse().ok()?,
            workload::SERVICE_PORT,
        )
        .to_string(),
    )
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
        if let Some(stale) = record
            .as_ref()
            .filter(|record| record.spec.function_uid != id)
        {
            // It belongs to an earlier Function of this name, and so do its pods.
            step.delete(&**stale);
            return step;
        }
        let Some(view) = world.ledger.lock().function(id, now) else {
            return step;
        };
        identity::revoke(&mut step, function, &view, world);
        // A hybrid function that no longer resolves stays where it is.
        let stays = record
            .as_ref()
            .filter(|record| record.spec.hybrid && function.spec.is_hybrid());
        let executor = stays.map_or(function.spec.executor(), |record| record.spec.executor);
        let without_pods = |plan, supply| Outlook::new(executor, plan, String::new(), supply);
        let blocked = |problem: Problem| {
            without_pods(Plan::Blocked(problem.reason.clone()), Verdict::Bad(problem))
        };
        let last_good = LastGood::find(function, &view, world);
        let rollout = Rollout {
            function,
            view: &view,
            record: record.as_deref(),
            last_good: last_good.as_ref(),
            world,
            now,
        };
        let outlook = match rollout.run(&mut step) {
            Ok(outlook) => outlook,
            Err(Unresolved::Unread(sources)) => {
                step.actions.extend(sources.into_iter().map(Action::Read));
                return step;
            }
            Err(Unresolved::Pending(problem)) => {
                without_pods(Plan::Unknown, Verdict::Pending(problem))
            }
            Err(Unresolved::Blocked(problem)) => blocked(problem),
        };
        // First, so that a Deployment's pods find the plan in place.
        step.actions.insert(
            0,
            Action::Ledger(Command::Plan(id.into(), outlook.plan.clone())),
        );
        revocation::run(&mut step, &rollout, &outlook);
        if outlook.revision.is_empty() {
            deployed::wind_down(&mut step, function, &view, world);
        } else {
            deployed::prune(&mut step, function, &outlook, &view, world);
        }
        let settled = step.ensure(
            &world.records,
            record_manifest(function, &outlook, record.as_deref(), world),
        );
        status::write(
            &mut step,
            function,
            outlook,
            record.as_deref().filter(|_| settled),
            &view,
            world,
            now,
        );
        step
    }
}

fn record_manifest(
    function: &Function,
    outlook: &Outlook,
    record: Option<&FunctionServiceRecord>,
    world: &World,
) -> Value {
    let (meta, spec) = (&function.metadata, &function.spec);
    let pooled = outlook.executor == Executor::Poolmgr;
    let function_generation = meta.generation.unwrap_or_default();
    // The Function's resource version changes with its status, so following it would never settle.
    let seen = record
        .map(|record| &record.spec)
        .filter(|seen| seen.function_generation == function_generation);
    let version = seen
        .map(|seen| seen.function_resource_version.clone())
        .or_else(|| meta.resource_version.clone());
    let spec = FunctionServiceRecordSpec {
        function_uid: uid(meta).to_owned(),
        function_generation,
        function_resource_version: version.unwrap_or_default(),
        executor: outlook.executor,
        hybrid: spec.is_hybrid(),
        revision: outlook.revision.clone(),
        obstacle: match &outlook.supply {
            _ if outlook.has_fallback && pooled => String::new(),
            Verdict::Bad(problem) => problem.reason.clone(),
            _ => world.refusal(meta).unwrap_or_default().reason,
        },
        via_service: match &outlook.plan {
            Plan::Deployed(plan) => plan.via_service,
            Plan::Pool(_) => false,
            Plan::Unknown | Plan::Blocked(_) => {
                !pooled && record.is_some_and(|record| record.spec.via_service)
            }
        },
        requests_per_pod: if pooled || spec.is_hybrid() {
            spec.slots_per_pod()
        } else {
            0
        },
        concurrency: spec.max_pods(),
        once_only: pooled && spec.once_only,
        min_pods: spec.provisioned(),
        retain_pods: spec.retain_pods,
        function_timeout: spec.timeout_seconds(),
        specialization_timeout: spec.specialization_seconds(),
        idle_timeout: spec.idle_seconds(),
        streaming: spec.streaming.clone(),
    };
    json!({"metadata": owned_metadata(function, &Key::of(meta).name, json!({})), "spec": spec})
}
