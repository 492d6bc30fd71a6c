//! Deletes retired pods once they have drained, and keeps the evidence of those that failed.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;

use crate::{
    api::{
        FunctionServiceRecord,
        common::Problem,
        record::{EndpointState, Failure},
    },
    operator::{
        action::{Action, KILL_SECONDS, Step, Target},
        conditions::stamp,
        ledger::{FunctionView, Member, Stage},
        pod::facts::Exit,
    },
    protocol::fetcher::RUNTIME_EXITED,
    support::seconds,
};

const KEPT_FAILURES: usize = 5;
/// How long the kubelet gets to report a runtime's exit code.
const EXIT_REPORT: Duration = Duration::from_secs(10);
/// How long past `functionTimeout` a stream or WebSocket may keep a retired pod.
const MAX_DRAIN: Duration = Duration::from_secs(3600);
/// How long a Deployment's retired pod waits to be scaled away before it is replaced instead.
const SCALE_DOWN: Duration = Duration::from_secs(10);
/// A router that comes or goes changes who must report, and wakes no record.
const RECHECK: Duration = Duration::from_secs(2);

/// Returns the record's failures, and those of them that are new.
pub fn reap(
    step: &mut Step,
    record: &FunctionServiceRecord,
    view: &FunctionView,
    now: Timestamp,
) -> (Vec<Failure>, Vec<Failure>) {
    let status = record.status.clone().unwrap_or_default();
    let mut new = Vec::new();
    for pod in view
        .members
        .iter()
        .filter(|pod| pod.stage == Stage::Draining)
    {
        if !pod.drained
            && !step.elapsed(
                pod.since,
                seconds(record.spec.function_timeout) + MAX_DRAIN,
                now,
            )
        {
            step.again_in(RECHECK);
            continue;
        }
        let target = Target::new::<Pod>(pod.facts.key.clone(), &pod.facts.uid);
        if pod.is_unresponsive() && pod.facts.grace_seconds > Some(KILL_SECONDS.into()) {
            step.push(Action::Kill(target));
            continue;
        }
        if pod.facts.terminating
            || (pod.has_exited()
                && pod.facts.exit.is_none()
                && !step.elapsed(pod.since, EXIT_REPORT, now))
        {
            continue;
        }
        // A Deployment would replace the pod, so it is left to go with its Deployment, or as that scales to zero.
        let mut in_the_way = || {
            let wanted = view.in_demand && !record.spec.hybrid;
            let kept = pod.facts.executor == record.spec.executor || record.spec.hybrid;
            kept && (wanted || step.elapsed(pod.since, SCALE_DOWN, now))
        };
        if !pod.is_pooled() && pod.problem.is_none() && !in_the_way() {
            continue;
        }
        let name = &pod.facts.key.name;
        // The pod goes only once the stored status has both unpublished it and recorded why.
        match failure(pod, now)
            .filter(|_| status.failures.iter().all(|failure| failure.pod != *name))
        {
            Some(failure) => new.extend(with_log(step, pod, failure)),
            None if status
                .endpoints
                .iter()
                .any(|it| it.pod == *name && it.state == EndpointState::Serving) => {}
            None if pod.is_unresponsive() => step.push(Action::Kill(target)),
            None => step.push(Action::Delete(target)),
        }
    }
    // A Deployment's pod that does not load may go with a rollback, and never drain. One is evidence enough.
    if status
        .failures
        .iter()
        .all(|failure| failure.revision != record.spec.revision)
    {
        let mut stuck = view.members.iter().filter(|pod| {
            !pod.is_pooled() && pod.stage == Stage::Loading && pod.revision == record.spec.revision
        });
        if let Some((pod, failure)) = stuck.find_map(|pod| Some((pod, failure(pod, now)?))) {
            new.extend(with_log(step, pod, failure));
        }
    }
    // A Deployment's pod outlives its runtime's exits. The newest are kept.
    let newest = status
        .failures
        .iter()
        .filter_map(|failure| failure.time.as_ref())
        .max();
    let restarted = view
        .members
        .iter()
        .filter(|pod| !pod.is_pooled() && pod.stage != Stage::Draining && !pod.is_leaving());
    for (pod, exit) in restarted.filter_map(|pod| {
        Some((
            pod,
            pod.facts
                .exit
                .as_ref()
                .filter(|exit| exit.at.as_ref() > newest)?,
        ))
    }) {
        let problem = Problem::new(RUNTIME_EXITED, "the runtime exited");
        new.push(Failure {
            time: exit.at.clone(),
            ..describe(pod, problem, Some(exit.clone()), now)
        });
    }
    let is_news = |cut: &Failure| {
        cut.time.as_ref() >= newest
            && status
                .failures
                .iter()
                .all(|it| (&it.pod, &it.reason) != (&cut.pod, &cut.reason))
    };
    new.extend(view.cut.clone().filter(is_news));
    new.truncate(KEPT_FAILURES);
    let mut failures = [status.failures, new.clone()].concat();
    failures.drain(..failures.len().saturating_sub(KEPT_FAILURES));
    (failures, new)
}

/// The failure, once the end of its pod's log is in it.
fn with_log(step: &mut Step, pod: &Member, failure: Failure) -> Option<Failure> {
    if failure.exit_code.is_some() || pod.log_tail.is_some() {
        return Some(failure);
    }
    // The fetcher reports a second or two before the pod's status does, and that status wakes this machine.
    if pod.is_linked() && pod.facts.starting && pod.facts.obstacle.is_none() {
        return None;
    }
    let target = Target::new::<Pod>(pod.facts.key.clone(), &pod.facts.uid);
    step.push(Action::ReadLog {
        pod: target,
        container: pod.facts.container.clone(),
    });
    step.again_in(Duration::ZERO);
    None
}

fn failure(pod: &Member, now: Timestamp) -> Option<Failure> {
    let problem = pod.problem.clone().filter(|_| !pod.is_leaving())?;
    Some(describe(
        pod,
        problem,
        pod.facts.exit.clone().filter(|_| pod.has_exited()),
        now,
    ))
}

fn describe(pod: &Member, problem: Problem, exit: Option<Exit>, now: Timestamp) -> Failure {
    let message = match &exit {
        Some(exit) if exit.reason == "OOMKilled" => {
            "the runtime ran out of memory; raise its memory limit".to_owned()
        }
        Some(exit) => exit.code.map_or(exit.reason.clone(), |code| {
            format!("{problem} with code {code}")
        }),
        None => problem.message,
    };
    Failure {
        time: Some(stamp(now)),
        pod: pod.facts.key.name.clone(),
        revision: pod.revision.clone(),
        reason: exit
            .as_ref()
            .map_or(problem.reason, |exit| exit.reason.clone()),
        message,
        exit_code: exit.as_ref().and_then(|exit| exit.code),
        log_tail: exit
            .map(|exit| exit.log_tail)
            .or_else(|| pod.log_tail.clone())
            .unwrap_or_default(),
    }
}
