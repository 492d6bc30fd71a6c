//! A Function's status. Ready means that its references resolve, a pod can be supplied, no load has failed, and
//! routers send new calls to this generation.

use std::time::Duration;

use jiff::Timestamp;

use super::Outlook;
use crate::{
    api::{
        Function, FunctionServiceRecord,
        common::{Problem, READY, condition, holds},
        function::{ANSWERING, FunctionPhase as Phase, FunctionStatus, SCALABLE},
        http_trigger::ROUTE_ADMITTED,
        record::{EndpointState, RecordStatus},
    },
    operator::{
        action::Step,
        conditions::{Conditions, Verdict},
        ledger::FunctionView,
        world::{World, term},
    },
    support::{count, kubernetes::Key},
};

const STAMP_WAIT: Duration = Duration::from_secs(1);

/// `record` is `None` until it says what this step wants it to.
pub fn write(
    step: &mut Step,
    function: &Function,
    outlook: Outlook,
    record: Option<&FunctionServiceRecord>,
    view: &FunctionView,
    world: &World,
    now: Timestamp,
) {
    let (meta, spec, old) = (&function.metadata, &function.spec, function.status.as_ref());
    if awaits_stamp(step, function, world, now) {
        return;
    }
    let mut conditions = Conditions::new(meta, old.map(|old| &*old.conditions), now);
    let seen = record.and_then(|it| {
        it.status
            .as_ref()
            .filter(|status| Some(status.observed_generation) == it.metadata.generation)
    });
    let revision = outlook.asked;
    let supply = outlook.unresolved.unwrap_or(outlook.supply);
    let (phase, ready) = match (world.refusal(meta).map_or(supply, Verdict::Bad), seen) {
        (Verdict::Bad(problem), _) => (
            if is_invalid(&problem) {
                Phase::Invalid
            } else {
                Phase::Waiting
            },
            Verdict::Bad(problem),
        ),
        _ if let Some(caveat) = outlook.caveat => (
            if matches!(caveat, Verdict::Bad(_)) {
                Phase::Failed
            } else {
                Phase::Updating
            },
            caveat,
        ),
        (
            _,
            Some(RecordStatus {
                load_failure: Some(problem),
                ..
            }),
        ) => (Phase::Failed, Verdict::Bad(problem.clone())),
        (pending @ Verdict::Pending(_), _) => (Phase::Waiting, pending),
        // The record is a moment behind, and its next write wakes this machine.
        (Verdict::Good, None) => return,
        (Verdict::Good, Some(seen)) if serving(seen).any(|serving| *serving != revision) => (
            Phase::Updating,
            Verdict::pending(
                "Updating",
                "old pods serve until one has loaded the new revision",
            ),
        ),
        (Verdict::Good, Some(_)) if outlook.verifying => {
            let phase = if outlook.has_fallback {
                Phase::Updating
            } else {
                Phase::Waiting
            };
            (
                phase,
                Verdict::pending("Loading", "waiting for a pod to load the new revision"),
            )
        }
        (Verdict::Good, Some(seen))
            if count(serving(seen).count()) < outlook.awaited_pods && !conditions.held(READY) =>
        {
            (
                Phase::Waiting,
                Verdict::pending("Provisioning", "waiting for its first pods"),
            )
        }
        (Verdict::Good, Some(seen)) => {
            let known = holds(&seen.conditions, READY, Some(seen.observed_generation))
                && routes_known(function, world);
            if known || conditions.held(READY) {
                (Phase::Ready, Verdict::Good)
            } else {
                (Phase::Waiting, Verdict::routers_pending())
            }
        }
    };
    let steady = |type_, verdict| match verdict {
        Verdict::Bad(problem) if ["PodRefused", "Unschedulable"].contains(&&*problem.reason) => {
            Verdict::Bad(conditions.steady(type_, problem))
        }
        Verdict::Pending(problem) if problem.reason == "NoMetrics" => {
            Verdict::Pending(conditions.steady(type_, problem))
        }
        other => other,
    };
    let (ready, scalable) = (
        steady(READY, ready),
        outlook.scalable.map(|scalable| steady(SCALABLE, scalable)),
    );
    conditions.set(READY, ready);
    scalable
        .into_iter()
        .for_each(|scalable| conditions.set(SCALABLE, scalable));
    let loaded_before = old
        .map(|old| old.loaded_revision.clone())
        .unwrap_or_default();
    let loaded_revision = outlook.loaded.unwrap_or_else(|| loaded_before.clone());
    // A new leader has seen no call yet.
    let was_failing = conditions.failure(ANSWERING).is_some() && loaded_revision == loaded_before;
    if view.failing.unwrap_or(was_failing) {
        let cause = "its recent calls have all ended in a 5xx, a crash or a timeout; read its log";
        conditions.set(ANSWERING, Verdict::Bad(Problem::new("CallsFailing", cause)));
    }
    conditions.set_unsupported(&spec.unsupported());
    let current = seen
        .into_iter()
        .flat_map(serving)
        .filter(|serving| **serving == revision)
        .count();
    let status = FunctionStatus {
        observed_generation: meta.generation.unwrap_or_default(),
        phase: Some(phase),
        executor: Some(outlook.executor),
        decisions: Some(outlook.decisions).filter(|decisions| *decisions != Default::default()),
        provisioned_ready: count(current).min(spec.provisioned()),
        provisioned_target: spec.provisioned(),
        provisioned_spec_target: spec
            .provisioned_concurrency
            .as_ref()
            .map_or(0, |provisioned| provisioned.target),
        revision,
        loaded_revision,
        conditions: conditions.list,
    };
    step.status(function, old, status, conditions.warnings);
}

/// Having changed a Package, Fission's CLI stamps each of its Functions as it read them before, and fails if one has
/// been written since. So the status of a Function that has such a stamp waits a moment for the new one.
fn awaits_stamp(step: &mut Step, function: &Function, world: &World, now: Timestamp) -> bool {
    let package = &function.spec.package.packageref;
    let edited = world
        .package_edits
        .lock()
        .get(&Key::of(&function.metadata).sibling(&package.name))
        .copied();
    let seen = function
        .status
        .as_ref()
        .map(|status| status.observed_generation)
        == function.metadata.generation;
    seen && !package.resourceversion.is_empty()
        && edited.is_some_and(|at| !step.elapsed(at, STAMP_WAIT, now))
}

/// Whether the fault is in the Function's own spec.
fn is_invalid(problem: &Problem) -> bool {
    problem.reason.starts_with("Invalid") || problem.reason == "CrossNamespaceReference"
}

/// The revision of each serving pod.
fn serving(record: &RecordStatus) -> impl Iterator<Item = &String> {
    record
        .endpoints
        .iter()
        .filter(|endpoint| endpoint.state == EndpointState::Serving)
        .map(|endpoint| &endpoint.revision)
}

/// Whether routers have had their say on each of the function's routes. One that they refuse is its own problem.
fn routes_known(function: &Function, world: &World) -> bool {
    world
        .triggers
        .find(&term("Function", &Key::of(&function.metadata)))
        .iter()
        .all(|trigger| {
            let admitted = trigger
                .status
                .as_ref()
                .and_then(|status| condition(&status.conditions, ROUTE_ADMITTED));
            admitted.is_some_and(|it| {
                it.observed_generation == trigger.metadata.generation
                    && it.reason != "RoutersPending"
            })
        })
}
