//! `ExecutorType: hybrid`: the pool, and under sustained load a Deployment. Both run the same
//! revision, and the mode follows from what exists, so a new leader goes on where the last one
//! stopped.

use std::time::Duration;

use super::{
    deployed::Deployed,
    effect::Step,
    idle::is_idle,
    observed::Observed,
    outlook::Outlook,
    pooled, replicas,
    resolution::{Dedicated, Pooled, Trial},
    scaling::Scaling,
};
use crate::{
    api::{Function, function::Executor},
    engine::Verdict,
    queries::deployments,
    scheduler::{Plan, SUSTAINED, Stage},
    support::count,
};

/// How long the Deployment's first pod waits for the others before it takes over.
const STRAGGLERS: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq)]
enum Mode {
    Pool,
    /// The Deployment starts, while the pool serves.
    Promoting,
    Deployed,
}

pub fn run(
    step: &mut Step,
    observed: &Observed,
    function: &Function,
    pooled: Pooled,
    dedicated: &Dedicated,
    trial: Trial,
) -> Outlook {
    let deployed = Deployed::new(observed);
    let scaling = &deployed.scaling;
    let mode = mode(step, observed, &deployed);
    let deployment = match mode {
        Mode::Pool => None,
        Mode::Promoting => Some(deployed.run(step, dedicated, first_replicas(observed, scaling))),
        Mode::Deployed => match deployed.run(step, dedicated, 0) {
            Ok(mut outlook) => {
                outlook.decisions.executor = explain_deployed(observed, scaling);
                return outlook;
            }
            Err(problem) => Some(Err(problem)),
        },
    };

    let mut outlook = pooled::run(step, observed, function, pooled, trial);
    outlook.decisions.executor = format!(
        "the pool, until calls keep coming for {} s",
        SUSTAINED.as_secs()
    );
    match deployment {
        None => outlook.scalable = Some(deployed.foresee_scalable(&dedicated.template)),
        Some(Ok(deployment)) => {
            let pods = observed.state.members.iter();
            let stuck = pods
                .filter(|pod| !pod.is_pooled())
                .find_map(|pod| pod.problem.clone());
            outlook.scalable = match (deployment.supply, stuck) {
                (Verdict::Bad(problem), _) | (_, Some(problem)) => Some(Verdict::Bad(problem)),
                _ => deployment.scalable,
            };
            outlook.decisions.executor = format!(
                "the pool, while the Deployment starts, because {}",
                cause(scaling)
            );
            outlook.deployment = Some(scaling.executor);
        }
        Some(Err(problem)) => outlook.scalable = Some(Verdict::Bad(problem)),
    }
    // Routers count a pool pod's calls only once the record says so. Its change wakes this step.
    if has_taken_over(observed) {
        outlook.plan = Plan::Unknown;
    }
    outlook
}

/// Whether the record says that the Deployment serves.
fn has_taken_over(observed: &Observed) -> bool {
    observed
        .record
        .is_some_and(|record| record.spec.executor == Executor::Newdeploy)
}

fn mode(step: &mut Step, observed: &Observed, deployed: &Deployed) -> Mode {
    let Observed { state, now, .. } = *observed;
    let scaling = &deployed.scaling;
    let replicas = deployed.live().as_deref().map_or(0, deployments::replicas);
    let pods: Vec<_> = state
        .members
        .iter()
        .filter(|pod| pod.facts.executor == scaling.executor && !pod.facts.terminating)
        .collect();
    let serving: Vec<_> = pods
        .iter()
        .filter(|pod| pod.stage == Stage::Serving)
        .collect();
    if replicas > 0
        && let Some(first) = serving.iter().map(|pod| pod.since).min()
    {
        let complete = has_taken_over(observed)
            || count(serving.len()) >= replicas
            || step.elapsed(first, STRAGGLERS, now);
        return if complete {
            Mode::Deployed
        } else {
            Mode::Promoting
        };
    }
    let retired = !pods.is_empty()
        && pods
            .iter()
            .all(|pod| pod.stage == Stage::Draining && pod.problem.is_none());
    let starting =
        replicas > 0 && !retired && !is_idle(step, state, state.last_active, scaling.idle_seconds);
    if starting || scaling.strategy.min_scale > 0 || state.load.is_sustained(now) {
        Mode::Promoting
    } else {
        Mode::Pool
    }
}

/// The Deployment starts as large as the load that it takes over.
fn first_replicas(observed: &Observed, scaling: &Scaling) -> u32 {
    let Observed { state, now, .. } = *observed;
    if scaling.follows_load() {
        let (steady, _) = state.load.range(now);
        return replicas::pods_for(steady, &scaling.strategy);
    }
    let serving = state
        .members
        .iter()
        .filter(|pod| pod.stage == Stage::Serving);
    count(serving.count()).clamp(1, scaling.strategy.most())
}

fn cause(scaling: &Scaling) -> String {
    match scaling.strategy.min_scale {
        0 => format!("calls have kept coming for {} s", SUSTAINED.as_secs()),
        _ => "MinScale is above 0".into(),
    }
}

fn explain_deployed(observed: &Observed, scaling: &Scaling) -> String {
    let until = match scaling.strategy.min_scale {
        0 if observed.state.load_failure.is_some() => ", until a new revision loads".into(),
        0 => format!(", until none comes for {} s", scaling.idle_seconds),
        _ => String::new(),
    };
    format!("the Deployment{until}, because {}", cause(scaling))
}
