//! How each pool is doing, and the Environment's status from that.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::ReplicaSet;

use super::size::Size;
use crate::{
    api::{
        Environment,
        common::{Problem, READY, condition},
        environment::{EnvironmentPhase as Phase, EnvironmentStatus, SUPPLYING},
    },
    operator::{
        action::Step,
        conditions::{Conditions, Verdict},
        ledger::{Member, PoolView, Stage},
        pod::facts::Origin,
        world::World,
    },
    support::{count, kubernetes::Key},
};

/// How long a new leader gives fetchers to reconnect before it misses them.
const RECONNECT: Duration = Duration::from_secs(10);
/// How long a pod may take to become claimable before that is reported.
const SLOW_START: Duration = Duration::from_secs(120);

pub struct Pool {
    pub set: Arc<ReplicaSet>,
    pub name: String,
    pub replicas: u32,
    /// Pods that are not being deleted; of them, those claimable, and those claimed but not yet relabelled.
    pub pods: u32,
    pub ready: u32,
    pub claimed: u32,
    /// Why its pods do not start.
    pub problem: Option<Problem>,
}

impl Pool {
    pub fn observe(step: &mut Step, set: Arc<ReplicaSet>, view: &PoolView, now: Timestamp) -> Self {
        let name = Key::of(&set.metadata).name;
        let own = |pod: &&Member| {
            matches!(&pod.facts.origin, Origin::Pool { pool, .. } if *pool == name)
                && !pod.facts.terminating
                && !pod.facts.finished
        };
        let pods = view.pods.iter().map(|(pod, _)| pod).filter(own);
        let (generic, claimed): (Vec<_>, Vec<_>) =
            pods.partition(|pod| pod.stage == Stage::Unclaimed);
        let mut reconnecting = |pod: &Member| {
            pod.facts.ready
                && !pod.is_linked()
                && pod.facts.created < view.active_since
                && !step.elapsed(view.active_since, RECONNECT, now)
        };
        let (ready, unready): (Vec<&Member>, Vec<_>) = generic
            .iter()
            .partition(|pod| pod.is_claimable() || reconnecting(pod));
        let refused = set
            .status
            .iter()
            .flat_map(|status| status.conditions.iter().flatten());
        let refused = refused
            .filter(|it| it.type_ == "ReplicaFailure" && it.status == "True")
            .find_map(|it| it.message.clone());
        let problem = (refused.map(|message| Problem::new("PodRefused", message)))
            .or_else(|| unready.iter().find_map(|pod| pod.facts.obstacle.clone()))
            .or_else(|| {
                unready
                    .iter()
                    .find(|pod| !pod.is_leaving() && step.elapsed(pod.since, SLOW_START, now))
                    .map(|pod| slow(pod))
            });
        let replicas = set
            .spec
            .as_ref()
            .and_then(|spec| spec.replicas)
            .map_or(1, i32::unsigned_abs);
        let (pods, ready, claimed) = (
            count(generic.len() + claimed.len()),
            count(ready.len()),
            count(claimed.len()),
        );
        Self {
            set,
            name,
            replicas,
            pods,
            ready,
            claimed,
            problem,
        }
    }

    /// Whether the ReplicaSet controller may still be choosing pods to delete.
    pub fn is_shrinking(&self) -> bool {
        self.pods > self.replicas
            || self
                .set
                .status
                .as_ref()
                .and_then(|it| it.observed_generation)
                != self.set.metadata.generation
    }
}

fn slow(pod: &Member) -> Problem {
    let cause = if pod.is_linked() {
        "its runtime does not listen on port 8888"
    } else {
        "its fetcher has not reached the operator"
    };
    Problem::new(
        "PodNotReady",
        format!(
            "pod {} cannot be claimed: {cause}; see `kubectl describe pod`",
            pod.facts.key.name
        ),
    )
}

/// `newest` is the name of the pool that the spec asks for, or why the spec is refused.
pub fn write_status(
    step: &mut Step,
    environment: &Environment,
    pools: &[Pool],
    newest: Result<String, Problem>,
    wanted: Size,
    world: &World,
    now: Timestamp,
) {
    let (old, size) = (environment.status.as_ref(), environment.spec.pool_size());
    let mut conditions =
        Conditions::new(&environment.metadata, old.map(|old| &*old.conditions), now);
    let current = pools.iter().find(|pool| Ok(&pool.name) == newest.as_ref());
    let trouble = current
        .and_then(|pool| pool.problem.clone())
        .map(|problem| conditions.steady(READY, problem));
    // A pool of zero has no pod to show the fault between calls.
    let remembered = old
        .and_then(|old| condition(&old.conditions, READY))
        .filter(|it| {
            let lasting = it.reason == "ImagePullFailed" || it.reason.starts_with("Container");
            lasting
                && it.observed_generation == environment.metadata.generation
                && matches!(pools, [pool] if pool.replicas == 0)
        });
    let trouble = trouble.or_else(|| remembered.map(|it| Problem::new(&it.reason, &it.message)));
    let filling = || Verdict::pending("Filling", "waiting for the pool's pods to start");
    let (phase, ready) = match (
        newest,
        world.refusal(&environment.metadata).or(trouble),
        current,
    ) {
        (Err(problem), ..) => (Phase::Invalid, Verdict::Bad(problem)),
        (_, Some(problem), _) => (Phase::Degraded, Verdict::Bad(problem)),
        _ if pools.len() > usize::from(current.is_some()) => (
            Phase::Rolling,
            Verdict::pending(
                "Rolling",
                "the new template's pool is filling; the old one serves meanwhile",
            ),
        ),
        (_, _, Some(pool)) if pool.ready >= size => (Phase::Ready, Verdict::Good),
        // Refilling after a claim is the pool doing its job.
        _ => (
            Phase::Filling,
            if conditions.held(READY) {
                Verdict::Good
            } else {
                filling()
            },
        ),
    };
    let was_supplying = old
        .and_then(|old| condition(&old.conditions, SUPPLYING))
        .is_some_and(|it| it.status == "True");
    let supplying = match (pools.first(), &ready) {
        (Some(active), _) if active.ready > 0 => Verdict::Good,
        (
            Some(Pool {
                problem: Some(problem),
                ..
            }),
            _,
        ) => Verdict::Pending(conditions.steady(SUPPLYING, problem.clone())),
        (Some(_), Verdict::Bad(problem)) if remembered.is_some() => {
            Verdict::Pending(problem.clone())
        }
        (Some(_), _) if was_supplying || size == 0 => Verdict::Good,
        (None, Verdict::Bad(problem)) => Verdict::Pending(problem.clone()),
        _ => filling(),
    };
    conditions.set(READY, ready);
    conditions.set(SUPPLYING, supplying);
    conditions.set_unsupported(&environment.spec.unsupported());
    let status = EnvironmentStatus {
        observed_generation: environment.metadata.generation.unwrap_or_default(),
        phase: Some(phase),
        ready_pods: pools.first().map_or(0, |active| active.ready),
        wanted_pods: wanted.pods,
        sizing: wanted.why,
        default_limits: world.default_limits(environment),
        conditions: conditions.list,
    };
    step.status(environment, old, status, conditions.warnings);
}
