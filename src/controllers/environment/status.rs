//! An Environment's status, from the health of its pools.

use super::{effect::Effect, health::Pool, size::Size};
use crate::{
    api::{
        Environment,
        common::{Problem, READY, condition, flagged},
        environment::{EnvironmentPhase as Phase, EnvironmentStatus, PrimedPods, SUPPLYING},
        reason::Reason,
    },
    engine::{Conditions, Context, Step, Verdict},
    protocol::fetcher::Abilities,
    workload::pod::limits::Limits,
};

/// What a step has found.
pub struct Findings {
    /// The active one first.
    pub pools: Vec<Pool>,
    /// The name of the pool that the spec asks for, or why the spec is refused.
    pub newest: Result<String, Problem>,
    pub wanted: Size,
    pub primed: Vec<PrimedPods>,
    pub default_limits: Limits,
}

pub fn write(
    step: &mut Step<Effect>,
    environment: &Environment,
    findings: Findings,
    context: &Context,
) {
    let old = environment.status.as_ref();
    let previous = old.map(|old| &*old.conditions);
    let mut conditions = Conditions::new(&environment.metadata, previous, context.now);
    let (phase, ready) = readiness(environment, &findings, &conditions, context);
    let supplying = supplying(environment, &findings.pools, &ready, &conditions);
    conditions.set(READY, ready);
    conditions.set(SUPPLYING, supplying);
    conditions.set_unsupported(&environment.spec.unsupported());
    let abilities = findings.pools.iter().rev().find_map(|pool| pool.abilities);
    let features = match abilities {
        Some(abilities) => Some(features(abilities)),
        None => old.and_then(|old| old.features.clone()),
    };
    let status = EnvironmentStatus {
        observed_generation: environment.metadata.generation.unwrap_or_default(),
        phase: Some(phase),
        ready_pods: findings.pools.first().map_or(0, |active| active.ready),
        wanted_pods: findings.wanted.pods,
        sizing: findings.wanted.why,
        primed_pods: findings.primed.iter().map(|it| it.pods).sum(),
        primed: findings.primed,
        features,
        default_limits: findings.default_limits,
        conditions: conditions.list,
    };
    step.status(environment, old, status, conditions.warnings);
}

/// By the names that runtimes give them.
fn features(abilities: Abilities) -> Vec<String> {
    let all = [
        ("env", abilities.env),
        ("call-token", abilities.call_token),
        ("layers", abilities.layers),
        ("prime", abilities.prime),
        ("load", abilities.load),
    ];
    flagged(&all).into_iter().map(String::from).collect()
}

/// Whether the pool that the spec asks for is the only one, and full.
fn readiness(
    environment: &Environment,
    findings: &Findings,
    conditions: &Conditions,
    context: &Context,
) -> (Phase, Verdict) {
    let pools = &findings.pools;
    let current = match &findings.newest {
        Ok(name) => pools.iter().find(|pool| pool.name == *name),
        Err(problem) => return (Phase::Invalid, Verdict::Bad(problem.clone())),
    };
    let trouble = match current.and_then(|pool| pool.problem.clone()) {
        Some(problem) => Some(conditions.steady(READY, problem)),
        None => remembered_fault(environment, pools),
    };
    if let Some(problem) = context.refusal.clone().or(trouble) {
        return (Phase::Degraded, Verdict::Bad(problem));
    }
    if pools.len() > usize::from(current.is_some()) {
        let message = "the new template's pool is filling; the old one serves meanwhile";
        return (Phase::Rolling, Verdict::pending(Reason::Rolling, message));
    }
    if current.is_some_and(|pool| pool.ready >= environment.spec.pool_size()) {
        (Phase::Ready, Verdict::Good)
    } else if conditions.held(READY) {
        // Refilling after a claim is the pool doing its job.
        (Phase::Filling, Verdict::Good)
    } else {
        (Phase::Filling, filling())
    }
}

/// Whether functions can get pods from the active pool.
fn supplying(
    environment: &Environment,
    pools: &[Pool],
    ready: &Verdict,
    conditions: &Conditions,
) -> Verdict {
    let Some(active) = pools.first() else {
        return match ready {
            Verdict::Bad(problem) => Verdict::Pending(problem.clone()),
            _ => filling(),
        };
    };
    if active.ready > 0 {
        return Verdict::Good;
    }
    if let Some(problem) = &active.problem {
        return Verdict::Pending(conditions.steady(SUPPLYING, problem.clone()));
    }
    if let Verdict::Bad(problem) = ready
        && remembered_fault(environment, pools).is_some()
    {
        return Verdict::Pending(problem.clone());
    }
    let before = environment
        .status
        .as_ref()
        .and_then(|old| condition(&old.conditions, SUPPLYING));
    if before.is_some_and(|it| it.status == "True") || environment.spec.pool_size() == 0 {
        Verdict::Good
    } else {
        filling()
    }
}

/// A pool of zero has no pod to show a fault between calls, so a lasting one is kept.
fn remembered_fault(environment: &Environment, pools: &[Pool]) -> Option<Problem> {
    let ready = condition(&environment.status.as_ref()?.conditions, READY)?;
    let is_lasting = matches!(
        Reason::of(ready),
        Reason::ImagePullFailed | Reason::ContainerCannotStart | Reason::ContainerCrashing
    );
    let is_current = ready.observed_generation == environment.metadata.generation;
    let is_empty = matches!(pools, [pool] if pool.replicas == 0);
    (is_lasting && is_current && is_empty).then(|| Problem::of(ready))
}

fn filling() -> Verdict {
    Verdict::pending(Reason::Filling, "waiting for the pool's pods to start")
}
