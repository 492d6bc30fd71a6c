//! Deletes retired pods once they have drained.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;

use super::{effect::Step, failures};
use crate::{
    api::record::{EndpointState, Failure, FunctionServiceRecordSpec, RecordStatus},
    engine::{KILL_SECONDS, Target, Write},
    scheduler::{FunctionView, Member, Stage},
    support::seconds,
};

/// How long the kubelet gets to report a runtime's exit code.
const EXIT_REPORT: Duration = Duration::from_secs(10);
/// How long past `functionTimeout` a stream or WebSocket may keep a retired pod.
const MAX_DRAIN: Duration = Duration::from_secs(3600);
/// How long a Deployment's retired pod waits to be scaled away before it is replaced instead.
const SCALE_DOWN: Duration = Duration::from_secs(10);
/// A router that comes or goes changes who must report, and wakes no record.
const RECHECK: Duration = Duration::from_secs(2);

/// Returns the failures that must be in the stored status before their pods can go.
pub fn reap(
    step: &mut Step,
    spec: &FunctionServiceRecordSpec,
    stored: &RecordStatus,
    state: &FunctionView,
    now: Timestamp,
) -> Vec<Failure> {
    let mut unrecorded = Vec::new();
    let longest_drain = seconds(spec.function_timeout) + MAX_DRAIN;
    for pod in state
        .members
        .iter()
        .filter(|pod| pod.stage == Stage::Draining)
    {
        if !pod.drained && !step.elapsed(pod.since, longest_drain, now) {
            step.again_in(RECHECK);
            continue;
        }
        let target = Target::new::<Pod>(pod.facts.key.clone(), &pod.facts.uid);
        if pod.is_unresponsive() && pod.facts.grace_seconds > Some(KILL_SECONDS.into()) {
            step.write(Write::Kill(target));
            continue;
        }
        if pod.facts.terminating
            || awaits_exit_code(step, pod, now)
            || is_left_to_deployment(step, spec, state, pod, now)
        {
            continue;
        }
        // The pod goes only once the stored status has both unpublished it and recorded why.
        let name = &pod.facts.key.name;
        if let Some(failure) = failures::of(pod, now)
            && stored.failures.iter().all(|known| known.pod != *name)
        {
            unrecorded.extend(failures::with_log(step, pod, failure));
            continue;
        }
        let is_published = stored
            .endpoints
            .iter()
            .any(|it| it.pod == *name && it.state == EndpointState::Serving);
        if is_published {
            continue;
        }
        step.write(if pod.is_unresponsive() {
            Write::Kill(target)
        } else {
            Write::Delete(target)
        });
    }
    unrecorded
}

fn awaits_exit_code(step: &mut Step, pod: &Member, now: Timestamp) -> bool {
    pod.has_exited() && pod.facts.exit.is_none() && !step.elapsed(pod.since, EXIT_REPORT, now)
}

/// A Deployment would replace a deleted pod, so a sound one is left to go with its Deployment, or
/// as that scales to zero, unless it stands in the way of a pod that serves.
fn is_left_to_deployment(
    step: &mut Step,
    spec: &FunctionServiceRecordSpec,
    state: &FunctionView,
    pod: &Member,
    now: Timestamp,
) -> bool {
    if pod.is_pooled() || pod.problem.is_some() {
        return false;
    }
    let deployment_stays = pod.facts.executor == spec.executor || spec.hybrid;
    let is_wanted = (state.in_demand || state.warmth.keep > 0) && !spec.hybrid;
    let is_in_the_way = deployment_stays && (is_wanted || step.elapsed(pod.since, SCALE_DOWN, now));
    !is_in_the_way
}
