//! `ExecutorType: hybrid`: the pool, and under sustained load a Deployment. Both run the same revision, and the stage
//! follows from what exists, so a new leader goes on where the last one stopped.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    Outlook, deployed, pooled, replicas,
    resolve::{Dedicated, Pooled},
    rollout::{Rollout, Trial},
    workload,
};
use crate::{
    api::{Function, function::Executor},
    operator::{
        action::Step,
        conditions::Verdict,
        ledger::{FunctionView, Member, Plan, SUSTAINED, Stage},
        record::is_idle,
    },
    support::count,
};

/// The Deployment outlasts a pause of this many seconds whatever `idletimeout` is, or regular pauses would make it flap.
const LEAST_IDLE: u32 = 30;
/// How long its first pod waits for the others before it takes over.
const STRAGGLERS: Duration = Duration::from_secs(10);

/// The same function under newdeploy, within the same limits.
pub fn as_deployed(function: &Function) -> Function {
    let mut twin = function.clone();
    let (most_pods, slots) = (function.spec.max_pods(), function.spec.slots_per_pod());
    let strategy = &mut twin.spec.invoke_strategy.execution_strategy;
    strategy.executor_type = Executor::Newdeploy.as_str().into();
    strategy.eager_creation = false;
    strategy.max_scale = if strategy.max_scale == 0 {
        most_pods
    } else {
        strategy.max_scale.min(most_pods)
    };
    strategy.min_scale = strategy.min_scale.min(most_pods);
    // Calls wait once a pod's slots are taken, whatever its CPU does, so that is when the next pod is due.
    if !strategy.asks_for_an_hpa() && !(1..=slots).contains(&strategy.target_in_flight) {
        strategy.target_in_flight = slots;
    }
    twin.spec.idletimeout = Some(function.spec.idle_seconds().max(LEAST_IDLE));
    twin
}

#[derive(Debug, PartialEq)]
enum Mode {
    Pool,
    /// The Deployment starts, while the pool serves.
    Promoting,
    Deployed,
}

/// `replicas` is the Deployment's, and 0 if there is none. `deployed` says that it has already taken over.
fn mode(
    step: &mut Step,
    twin: &Function,
    replicas: u32,
    deployed: bool,
    view: &FunctionView,
    now: Timestamp,
) -> Mode {
    let own = |pod: &&Member| pod.facts.executor == Executor::Newdeploy && !pod.facts.terminating;
    let pods: Vec<_> = view.members.iter().filter(own).collect();
    let serving: Vec<_> = pods
        .iter()
        .filter(|pod| pod.stage == Stage::Serving)
        .collect();
    if let Some(first) = serving
        .iter()
        .map(|pod| pod.since)
        .min()
        .filter(|_| replicas > 0)
    {
        let complete =
            deployed || count(serving.len()) >= replicas || step.elapsed(first, STRAGGLERS, now);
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
    let starting = replicas > 0
        && !retired
        && !is_idle(step, view, view.last_active, twin.spec.idle_seconds());
    if starting || twin.spec.strategy().min_scale > 0 || view.load.is_sustained(now) {
        Mode::Promoting
    } else {
        Mode::Pool
    }
}

pub fn run(
    step: &mut Step,
    function: &Function,
    (pooled, dedicated): (Pooled, Dedicated),
    trial: Trial,
    &Rollout {
        view,
        record,
        world,
        now,
        ..
    }: &Rollout,
) -> Outlook {
    let twin = as_deployed(function);
    let strategy = twin.spec.strategy();
    let live = world
        .deployments
        .get(&view.key.sibling(&workload::own_name(&twin)));
    let was_deployed = record.is_some_and(|record| record.spec.executor == Executor::Newdeploy);
    let mode = mode(
        step,
        &twin,
        live.as_deref().map_or(0, deployed::replicas),
        was_deployed,
        view,
        now,
    );
    // It starts as large as the load that it takes over.
    let first = match strategy.target_in_flight {
        0 => count(
            view.members
                .iter()
                .filter(|pod| pod.stage == Stage::Serving)
                .count(),
        )
        .clamp(1, strategy.most()),
        _ => replicas::pods_for(view.load.range(now).0, strategy),
    };
    let first = if mode == Mode::Promoting { first } else { 0 };
    let foreseen = workload::autoscaler(&twin, &dedicated.template)
        .map_or_else(Verdict::Bad, |autoscaler| {
            deployed::scalable(&twin, &autoscaler, &dedicated.template, None)
        });
    let deployment = match mode {
        Mode::Pool => Ok(None),
        _ => deployed::run(step, &twin, dedicated, first, view, world, now).map(Some),
    };
    let cause = match strategy.min_scale {
        0 => format!("calls have kept coming for {} s", SUSTAINED.as_secs()),
        _ => "MinScale is above 0".into(),
    };
    let deployment = match deployment {
        Ok(Some(mut outlook)) if mode == Mode::Deployed => {
            let idle = twin.spec.idle_seconds();
            let until = match strategy.min_scale {
                0 if view.load_failure.is_some() => ", until a new revision loads".into(),
                0 => format!(", until none comes for {idle} s"),
                _ => String::new(),
            };
            outlook.decisions.executor = format!("the Deployment{until}, because {cause}");
            return outlook;
        }
        other => other,
    };
    let mut outlook = pooled::run(step, function, pooled, trial, view, record, now);
    outlook.decisions.executor = format!(
        "the pool, until calls keep coming for {} s",
        SUSTAINED.as_secs()
    );
    match deployment {
        Ok(None) => outlook.scalable = Some(foreseen),
        Ok(Some(deployment)) => {
            let stuck = view
                .members
                .iter()
                .filter(|pod| !pod.is_pooled())
                .find_map(|pod| pod.problem.clone());
            outlook.scalable = match (deployment.supply, stuck) {
                (Verdict::Bad(problem), _) | (_, Some(problem)) => Some(Verdict::Bad(problem)),
                _ => deployment.scalable,
            };
            outlook.decisions.executor =
                format!("the pool, while the Deployment starts, because {cause}");
            outlook.deployment = Some(Executor::Newdeploy);
        }
        Err(problem) => outlook.scalable = Some(Verdict::Bad(problem)),
    }
    // Routers count a pool pod's calls only once the record says so. Its change wakes this machine.
    if was_deployed {
        outlook.plan = Plan::Unknown;
    }
    outlook
}
