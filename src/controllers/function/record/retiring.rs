//! Which pods stop taking calls: the replaced, the surplus, the idle and the stuck.

use std::{cmp::Reverse, time::Duration};

use jiff::Timestamp;

use super::effect::Step;
use crate::{
    api::{common::Problem, function::Executor, reason::Reason, record::FunctionServiceRecordSpec},
    controllers::function::idle::is_idle,
    protocol::router::REPORT_PERIOD,
    scheduler::{Command, FunctionView, Member, Plan, SHORTEST_PAUSE, Stage},
    support::{clock::age, seconds},
};

/// The fetcher keeps the load's deadline itself. The operator steps in this much later, if it has
/// not heard.
const LOAD_SLACK: Duration = Duration::from_secs(5);
/// Deleting pods slows the node's starting of others, so a function sheds this many idle pods a
/// second.
const IDLE_PACE: usize = 4;

pub fn retire(
    step: &mut Step,
    spec: &FunctionServiceRecordSpec,
    state: &FunctionView,
    now: Timestamp,
) {
    for pod in &state.members {
        if pod.stage == Stage::Loading && pod.problem.is_none() {
            limit_loading(step, pod, spec.specialization_timeout, now);
        }
    }

    let mut serving: Vec<&Member> = state
        .members
        .iter()
        .filter(|pod| pod.stage == Stage::Serving)
        .collect();
    let has_loaded =
        state.proven == spec.revision || serving.iter().any(|pod| pod.revision == spec.revision);
    let revision = match &state.fallback {
        Some(fallback) if !has_loaded => fallback,
        _ => &spec.revision,
    };
    let is_current = |pod: &Member| pod.revision == *revision;
    let replaced = serving.iter().any(|pod| is_current(pod));
    // A Deployment rolls and sheds its own pods.
    let deployment = if spec.hybrid {
        Executor::Newdeploy
    } else {
        spec.executor
    };
    let taken_over = spec.executor == deployment
        && serving
            .iter()
            .any(|pod| !pod.is_pooled() && is_current(pod));
    serving.retain(|pod| pod.is_pooled() || pod.facts.executor != deployment);
    serving.sort_by_key(|pod| Reverse((is_current(pod), pod.last_used)));
    let kept = if taken_over {
        0
    } else if replaced {
        let current = serving.iter().filter(|pod| is_current(pod)).count();
        current.min(spec.concurrency as usize)
    } else {
        serving.len()
    };
    for pod in serving.split_off(kept) {
        step.effect(Command::Retire(pod.uid(), None));
    }

    // While no revision in the plan loads, the last old pod is all that keeps the function alive.
    // But a deleted Secret or Package is meant to stop it.
    let needs_old_pod = !replaced && !spec.revision.is_empty();
    let spared = spared(spec, state).max(needs_old_pod.into());
    let timeout = idle_timeout(spec, state, serving.len());
    let candidates = serving
        .into_iter()
        .filter(|pod| pod.is_pooled())
        .skip(spared as usize);
    shed_idle(step, candidates, timeout, state, now);
}

/// How many pods stay however idle they are.
fn spared(spec: &FunctionServiceRecordSpec, state: &FunctionView) -> u32 {
    // When a window opens, the plan knows before the record does.
    let planned = match &state.plan {
        Plan::Pool(plan) => plan.min_pods,
        _ => 0,
    };
    let provisioned = spec.min_pods.max(planned);
    spec.retain_pods.max(provisioned).max(state.warmth.keep)
}

/// A function that has learned when to have a pod spares its last one at those times, and has no
/// use for it at others.
fn idle_timeout(spec: &FunctionServiceRecordSpec, state: &FunctionView, pods: usize) -> u32 {
    let history = state.history.as_ref();
    if pods == 1 && history.is_some_and(|history| !history.pauses.expected().is_empty()) {
        SHORTEST_PAUSE as u32
    } else {
        spec.idle_timeout
    }
}

fn limit_loading(step: &mut Step, pod: &Member, limit: u32, now: Timestamp) {
    let slack = if pod.is_pooled() {
        LOAD_SLACK
    } else {
        Duration::ZERO
    };
    if !step.elapsed(pod.since, seconds(limit) + slack, now) {
        return;
    }
    let reason = if pod.is_pooled() || pod.is_fetching() {
        Reason::SpecializationTimeout
    } else {
        Reason::PodNotReady
    };
    let message = format!("a pod was not ready within SpecializationTimeout ({limit} s)");
    let overdue = Problem::new(reason, message);
    if !pod.is_pooled() {
        step.effect(Command::Overdue(pod.uid(), overdue));
        return;
    }
    let problem = match &pod.facts.start_problem {
        Some(cause) if pod.facts.tailored => cause.clone(),
        _ => overdue,
    };
    step.effect(Command::Retire(pod.uid(), Some(problem)));
}

fn shed_idle<'a>(
    step: &mut Step,
    candidates: impl Iterator<Item = &'a Member>,
    timeout: u32,
    state: &FunctionView,
    now: Timestamp,
) {
    let just_shed = state
        .members
        .iter()
        .filter(|pod| pod.stage == Stage::Draining && age(pod.since, now) < Duration::from_secs(1));
    let mut allowance = IDLE_PACE.saturating_sub(just_shed.count());
    for pod in candidates {
        if !is_idle(step, state, pod.last_used, timeout) {
            continue;
        }
        if allowance == 0 {
            step.again_in(REPORT_PERIOD);
        } else {
            allowance -= 1;
            step.effect(Command::Retire(pod.uid(), None));
        }
    }
}
