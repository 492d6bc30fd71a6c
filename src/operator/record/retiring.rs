//! Which pods stop taking calls: the replaced, the surplus, the idle and the stuck.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    api::{common::Problem, function::Executor, record::FunctionServiceRecordSpec},
    operator::{
        action::{Step, age},
        ledger::{Command, FunctionView, Member, Stage},
    },
    protocol::router::REPORT_PERIOD,
    support::seconds,
};

/// The fetcher keeps the load's deadline itself. The operator steps in this much later, if it has not heard.
const LOAD_SLACK: Duration = Duration::from_secs(5);
/// Deleting pods slows the node's starting of others, so a function sheds this many idle pods a second.
const IDLE_PACE: usize = 4;

pub fn retire(
    step: &mut Step,
    spec: &FunctionServiceRecordSpec,
    view: &FunctionView,
    now: Timestamp,
) {
    let has_loaded = view
        .members
        .iter()
        .any(|pod| pod.stage == Stage::Serving && pod.revision == spec.revision);
    let fallback = view
        .fallback
        .as_ref()
        .filter(|_| !has_loaded && view.proven != spec.revision);
    let current = |pod: &Member| pod.revision == *fallback.unwrap_or(&spec.revision);
    for pod in view
        .members
        .iter()
        .filter(|pod| pod.stage == Stage::Loading && pod.problem.is_none())
    {
        let (limit, slack) = (
            spec.specialization_timeout,
            if pod.is_pooled() {
                LOAD_SLACK
            } else {
                Duration::ZERO
            },
        );
        if step.elapsed(pod.since, seconds(limit) + slack, now) {
            let reason = if pod.is_pooled() || pod.is_fetching() {
                "SpecializationTimeout"
            } else {
                "PodNotReady"
            };
            let problem = Problem::new(
                reason,
                format!("a pod was not ready within SpecializationTimeout ({limit} s)"),
            );
            step.command(if pod.is_pooled() {
                Command::Retire(
                    pod.uid(),
                    pod.facts
                        .obstacle
                        .clone()
                        .filter(|_| pod.facts.tailored)
                        .or(Some(problem)),
                )
            } else {
                Command::Overdue(pod.uid(), problem)
            });
        }
    }

    let mut serving: Vec<&Member> = view
        .members
        .iter()
        .filter(|pod| pod.stage == Stage::Serving)
        .collect();
    let replaced = serving.iter().any(|pod| current(pod));
    // A Deployment rolls and sheds its own pods.
    let deployment = if spec.hybrid {
        Executor::Newdeploy
    } else {
        spec.executor
    };
    let taken_over =
        spec.executor == deployment && serving.iter().any(|pod| !pod.is_pooled() && current(pod));
    serving.retain(|pod| pod.is_pooled() || pod.facts.executor != deployment);
    serving.sort_by_key(|pod| std::cmp::Reverse((current(pod), pod.last_used)));
    let kept = if taken_over {
        0
    } else if replaced {
        serving
            .iter()
            .filter(|pod| current(pod))
            .count()
            .min(spec.concurrency as usize)
    } else {
        serving.len()
    };
    for pod in serving.split_off(kept) {
        step.command(Command::Retire(pod.uid(), None));
    }
    serving.retain(|pod| pod.is_pooled());

    // While no revision in the plan loads, the last old pod is all that keeps the function alive. But a deleted Secret
    // or Package is meant to stop it.
    let spared = spec
        .retain_pods
        .max(spec.min_pods)
        .max((!replaced && !spec.revision.is_empty()).into()) as usize;
    let shed = view
        .members
        .iter()
        .filter(|pod| pod.stage == Stage::Draining && age(pod.since, now) < Duration::from_secs(1));
    let mut allowance = IDLE_PACE.saturating_sub(shed.count());
    for pod in serving.into_iter().skip(spared) {
        if !is_idle(step, view, pod.last_used, spec.idle_timeout) {
            continue;
        }
        match allowance.checked_sub(1) {
            Some(left) => {
                allowance = left;
                step.command(Command::Retire(pod.uid(), None));
            }
            None => step.again_in(REPORT_PERIOD),
        }
    }
}

/// Whether every router has reported a quiet `timeout` since `last_used`. If not, looks again when one might have.
pub fn is_idle(step: &mut Step, view: &FunctionView, last_used: Timestamp, timeout: u32) -> bool {
    let quiet = view
        .heard_until
        .filter(|_| !view.in_demand)
        .map(|heard| age(last_used, heard));
    let idle = quiet.is_some_and(|quiet| quiet > seconds(timeout));
    if !idle {
        step.again_in(
            quiet
                .map_or(Duration::ZERO, |quiet| seconds(timeout) - quiet)
                .max(REPORT_PERIOD),
        );
    }
    idle
}
