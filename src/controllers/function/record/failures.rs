//! The evidence of failed pods that a record keeps.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;

use super::effect::{Effect, Step};
use crate::{
    api::{common::Problem, reason::Reason, record::Failure},
    engine::Target,
    scheduler::{Exit, FunctionView, Member, Stage},
    support::clock::stamp,
};

/// Each has a log in it, and every router is sent the record.
pub const KEPT: usize = 5;

pub fn newest(mut known: Vec<Failure>, new: &[Failure]) -> Vec<Failure> {
    known.extend_from_slice(new);
    known.split_off(known.len().saturating_sub(KEPT))
}

/// The new failures that do not come from a retired pod.
pub fn besides_retired(
    step: &mut Step,
    revision: &str,
    known: &[Failure],
    state: &FunctionView,
    now: Timestamp,
) -> Vec<Failure> {
    let mut new = Vec::new();
    let deployed = || state.members.iter().filter(|pod| !pod.is_pooled());

    // A Deployment's pod that does not load may go with a rollback, and never drain. One is
    // evidence enough.
    let mut loading =
        deployed().filter(|pod| pod.stage == Stage::Loading && pod.revision == revision);
    if known.iter().all(|failure| failure.revision != revision)
        && let Some((pod, failure)) = loading.find_map(|pod| Some((pod, of(pod, now)?)))
    {
        new.extend(with_log(step, pod, failure));
    }

    // A Deployment's pod outlives its runtime's exits.
    let latest = known
        .iter()
        .filter_map(|failure| failure.time.as_ref())
        .max();
    for pod in deployed().filter(|pod| pod.stage != Stage::Draining && !pod.is_leaving()) {
        if let Some(exit) = &pod.facts.exit
            && exit.at.as_ref() > latest
        {
            let problem = Problem::new(Reason::RuntimeExited, "the runtime exited");
            new.push(Failure {
                time: exit.at.clone(),
                ..describe(pod, problem, Some(exit.clone()), now)
            });
        }
    }

    if let Some(cut) = &state.cut
        && cut.time.as_ref() >= latest
        && !known
            .iter()
            .any(|it| it.pod == cut.pod && it.reason == cut.reason)
    {
        new.push(cut.clone());
    }
    new
}

/// The failure, once the end of its pod's log is in it.
pub fn with_log(step: &mut Step, pod: &Member, failure: Failure) -> Option<Failure> {
    if failure.exit_code.is_some() || pod.log_tail.is_some() {
        return Some(failure);
    }
    // The fetcher reports a second or two before the pod's status does, and that status wakes
    // this step.
    if pod.is_linked() && pod.facts.starting && pod.facts.start_problem.is_none() {
        return None;
    }
    let target = Target::new::<Pod>(pod.facts.key.clone(), &pod.facts.uid);
    step.effect(Effect::ReadLog {
        pod: target,
        container: pod.facts.container.clone(),
    });
    step.again_in(Duration::ZERO);
    None
}

pub fn of(pod: &Member, now: Timestamp) -> Option<Failure> {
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
        Some(exit) if exit.reason == Reason::OOMKilled => {
            "the runtime ran out of memory; raise its memory limit".to_owned()
        }
        Some(exit) => exit.code.map_or(exit.reason.to_string(), |code| {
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
