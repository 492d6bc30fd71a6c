//! A Function's status. Ready means that its references resolve, a pod can be supplied, no load has
//! failed, and routers send new calls to this generation.

use std::time::Duration;

use super::{effect::Step, observed::Observed, outlook::Outlook};
use crate::{
    api::{
        FunctionServiceRecord, HTTPTrigger,
        common::{Problem, READY, condition, holds},
        function::{
            ANSWERING, Decisions, FunctionPhase as Phase, FunctionStatus, PUBLISHED, SCALABLE,
            SCHEDULED,
        },
        http_trigger::ROUTE_ADMITTED,
        reason::Reason,
        record::{EndpointState, RecordStatus},
    },
    engine::{Conditions, Verdict, term},
    support::{count, kubernetes::Key},
};

const STAMP_WAIT: Duration = Duration::from_secs(1);

pub struct Report {
    pub status: FunctionStatus,
    /// Problems that are new.
    pub warnings: Vec<Problem>,
}

/// `record_is_settled` says that the record has what this step wants it to.
pub fn report(
    step: &mut Step,
    observed: &Observed,
    outlook: Outlook,
    record_is_settled: bool,
) -> Option<Report> {
    if observed.version.is_none() && awaits_stamp(step, observed) {
        return None;
    }
    let function = observed.function;
    let spec = &function.spec;
    let old = function.status.as_ref();
    let mut conditions = Conditions::new(
        &function.metadata,
        old.map(|old| &*old.conditions),
        observed.now,
    );
    let record = observed
        .record
        .filter(|_| record_is_settled)
        .and_then(current_status);
    let (phase, ready) = readiness(observed, &outlook, record, conditions.held(READY))?;
    conditions.set(READY, steady(&conditions, READY, ready));
    if let Some(scalable) = outlook.scalable {
        conditions.set(SCALABLE, steady(&conditions, SCALABLE, scalable));
    }

    let provision = &observed.warming.provision;
    if let Some(scheduled) = &provision.scheduled {
        conditions.set(SCHEDULED, scheduled.clone());
    }

    let loaded_before = old.map_or("", |old| &old.loaded_revision);
    let loaded_revision = outlook.loaded.unwrap_or_else(|| loaded_before.to_owned());
    // A new leader has seen no call yet.
    let was_failing = conditions.failure(ANSWERING).is_some() && loaded_revision == loaded_before;
    if observed.state.failing.unwrap_or(was_failing) {
        let cause = "its recent calls have all ended in a 5xx, a crash or a timeout; read its log";
        conditions.set(
            ANSWERING,
            Verdict::Bad(Problem::new(Reason::CallsFailing, cause)),
        );
    }
    if let Err(problem) = &outlook.version {
        conditions.set(PUBLISHED, Verdict::Bad(problem.clone()));
    }
    let mut unsupported = spec.unsupported();
    if let Some(version) = observed.version {
        unsupported.extend(version.object.spec.unknown.keys().map(String::as_str));
    }
    conditions.set_unsupported(&unsupported);

    let current_pods = record.map_or(0, |record| {
        serving(record)
            .filter(|revision| **revision == outlook.asked)
            .count()
    });
    let decisions = Decisions {
        provisioned: provision.explanation.clone(),
        idle: observed.warming.explanation.clone(),
        ..outlook.decisions
    };
    let status = FunctionStatus {
        observed_generation: function.metadata.generation.unwrap_or_default(),
        phase: Some(phase),
        executor: Some(outlook.executor),
        decisions: Some(decisions).filter(|decisions| *decisions != Default::default()),
        provisioned_ready: count(current_pods).min(provision.target),
        provisioned_target: provision.target,
        provisioned_spec_target: provision.asked,
        revision: outlook.asked,
        version: outlook.version.unwrap_or_default(),
        loaded_revision,
        conditions: conditions.list,
    };
    Some(Report {
        status,
        warnings: conditions.warnings,
    })
}

fn current_status(record: &FunctionServiceRecord) -> Option<&RecordStatus> {
    let status = record.status.as_ref()?;
    (Some(status.observed_generation) == record.metadata.generation).then_some(status)
}

/// `None` while the record is a moment behind. Its next write wakes this step.
fn readiness(
    observed: &Observed,
    outlook: &Outlook,
    record: Option<&RecordStatus>,
    was_ready: bool,
) -> Option<(Phase, Verdict)> {
    let supply = match observed.refusal {
        Some(refusal) => Verdict::Bad(refusal.clone()),
        None => outlook
            .unresolved
            .as_ref()
            .unwrap_or(&outlook.supply)
            .clone(),
    };
    if let Verdict::Bad(problem) = &supply {
        let phase = if problem.reason.is_invalid() {
            Phase::Invalid
        } else {
            Phase::Waiting
        };
        return Some((phase, supply));
    }
    match &outlook.caveat {
        Some(failure @ Verdict::Bad(_)) => return Some((Phase::Failed, failure.clone())),
        Some(caveat) => return Some((Phase::Updating, caveat.clone())),
        None => {}
    }
    if let Some(problem) = record.and_then(|record| record.load_failure.clone()) {
        return Some((Phase::Failed, Verdict::Bad(problem)));
    }
    if supply != Verdict::Good {
        return Some((Phase::Waiting, supply));
    }

    let record = record?;
    if serving(record).any(|revision| *revision != outlook.asked) {
        let message = "old pods serve until one has loaded the new revision";
        return Some((Phase::Updating, Verdict::pending(Reason::Updating, message)));
    }
    if outlook.verifying {
        let phase = if outlook.has_fallback {
            Phase::Updating
        } else {
            Phase::Waiting
        };
        let message = "waiting for a pod to load the new revision";
        return Some((phase, Verdict::pending(Reason::Loading, message)));
    }
    if was_ready {
        return Some((Phase::Ready, Verdict::Good));
    }
    if count(serving(record).count()) < outlook.awaited_pods {
        let message = "waiting for its first pods";
        return Some((
            Phase::Waiting,
            Verdict::pending(Reason::Provisioning, message),
        ));
    }
    let routers_have_record = holds(&record.conditions, READY, Some(record.observed_generation));
    if routers_have_record && (observed.version.is_some() || routers_have_routes(observed)) {
        Some((Phase::Ready, Verdict::Good))
    } else {
        Some((Phase::Waiting, Verdict::routers_pending()))
    }
}

/// Keeps the first wording of a problem whose message differs from one try to the next.
fn steady(conditions: &Conditions, type_: &str, verdict: Verdict) -> Verdict {
    match verdict {
        Verdict::Bad(problem)
            if matches!(problem.reason, Reason::PodRefused | Reason::Unschedulable) =>
        {
            Verdict::Bad(conditions.steady(type_, problem))
        }
        Verdict::Pending(problem) if problem.reason == Reason::NoMetrics => {
            Verdict::Pending(conditions.steady(type_, problem))
        }
        other => other,
    }
}

/// Having changed a Package, Fission's CLI stamps each of its Functions as it read them before, and
/// fails if one has been written since. So the status of a Function that has such a stamp waits a
/// moment for the new one.
fn awaits_stamp(step: &mut Step, observed: &Observed) -> bool {
    let function = observed.function;
    let package = &function.spec.package.packageref;
    let key = Key::of(&function.metadata);
    let edits = &observed.view.package_edits;
    let edited = edits.unstamped(&key.sibling(&package.name), &key);
    let seen_generation = function.status.as_ref().map(|it| it.observed_generation);
    seen_generation == function.metadata.generation
        && !package.resourceversion.is_empty()
        && edited.is_some_and(|at| !step.elapsed(at, STAMP_WAIT, observed.now))
}

/// The revision of each serving pod.
fn serving(record: &RecordStatus) -> impl Iterator<Item = &String> {
    record
        .endpoints
        .iter()
        .filter(|endpoint| endpoint.state == EndpointState::Serving)
        .map(|endpoint| &endpoint.revision)
}

/// Whether routers have had their say on each of the function's routes. One that they refuse is its
/// own problem.
fn routers_have_routes(observed: &Observed) -> bool {
    let calling = term("Function", &Key::of(&observed.function.metadata));
    let routes = observed.view.routes.find(&calling);
    routes.iter().all(|route| is_decided(route))
}

fn is_decided(route: &HTTPTrigger) -> bool {
    let admitted = route
        .status
        .as_ref()
        .and_then(|status| condition(&status.conditions, ROUTE_ADMITTED));
    admitted.is_some_and(|it| {
        it.observed_generation == route.metadata.generation
            && Reason::of(it) != Reason::RoutersPending
    })
}
