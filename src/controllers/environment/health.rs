//! How each pool is doing.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::ReplicaSet;

use super::effect::Effect;
use crate::{
    api::{common::Problem, reason::Reason},
    engine::Step,
    protocol::fetcher::Abilities,
    scheduler::{Member, Origin, PoolView, Stage},
    support::{count, kubernetes::Key},
};

/// How long a new leader gives fetchers to reconnect before it misses them.
pub const RECONNECT: Duration = Duration::from_secs(10);
/// A pod that takes this long waits for a node, an image or a volume, not for a busy CPU.
const HELD_UP: Duration = Duration::from_secs(5);
/// How long a pod may take to become claimable before that is reported.
const SLOW_START: Duration = Duration::from_secs(120);

pub struct Pool {
    pub set: Arc<ReplicaSet>,
    pub name: String,
    pub replicas: u32,
    /// Pods that are not being deleted; of them, those that any function can claim, and those
    /// claimed but not yet relabelled.
    pub pods: u32,
    pub ready: u32,
    pub claimed: u32,
    /// Of its pods, those that are primed or have been given up.
    pub primed: u32,
    /// The nodes that its pods are on, or `None` if a pod waits for something other than its node.
    pub nodes: Option<u32>,
    /// What its runtime can do, if a pod says so now.
    pub abilities: Option<Abilities>,
    /// Why its pods do not start.
    pub problem: Option<Problem>,
}

impl Pool {
    pub fn observe(
        step: &mut Step<Effect>,
        set: Arc<ReplicaSet>,
        scheduled: &PoolView,
        now: Timestamp,
    ) -> Self {
        let name = Key::of(&set.metadata).name;
        let mut ready = 0;
        let mut claimed = 0;
        let mut primed = 0;
        let mut unready = Vec::new();
        let mut nodes = BTreeSet::new();
        let mut abilities = None;
        for (pod, _) in &scheduled.pods {
            let is_own = matches!(&pod.facts.origin, Origin::Pool { pool, .. } if *pool == name);
            if !is_own || pod.facts.terminating || pod.facts.finished {
                continue;
            }
            if !pod.facts.node.is_empty() {
                nodes.insert(&pod.facts.node);
            }
            if pod.is_claimable()
                || pod.is_fetching()
                || (pod.stage == Stage::Serving && pod.is_linked())
            {
                abilities = Some(pod.abilities());
            }
            if pod.stage != Stage::Unclaimed {
                claimed += 1;
            } else if pod.primed().is_some() || pod.discarded {
                primed += 1;
            } else if pod.is_claimable() || is_reconnecting(step, pod, scheduled, now) {
                ready += 1;
            } else {
                unready.push(pod);
            }
        }
        let replicas = set.spec.as_ref().and_then(|spec| spec.replicas);
        let is_held_up = scheduled.short > 0
            && unready.iter().any(|pod| {
                pod.facts.start_problem.is_some() || step.elapsed(pod.since, HELD_UP, now)
            });
        Self {
            name,
            nodes: (!is_held_up).then_some(count(nodes.len())),
            abilities,
            replicas: replicas.map_or(1, i32::unsigned_abs),
            pods: ready + claimed + primed + count(unready.len()),
            ready,
            claimed,
            primed,
            problem: problem(step, &set, &unready, now),
            set,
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

fn is_reconnecting(
    step: &mut Step<Effect>,
    pod: &Member,
    scheduled: &PoolView,
    now: Timestamp,
) -> bool {
    pod.facts.ready
        && !pod.is_linked()
        && pod.facts.created < scheduled.active_since
        && !step.elapsed(scheduled.active_since, RECONNECT, now)
}

fn problem(
    step: &mut Step<Effect>,
    set: &ReplicaSet,
    unready: &[&Member],
    now: Timestamp,
) -> Option<Problem> {
    if let Some(message) = refusal(set) {
        return Some(Problem::new(Reason::PodRefused, message));
    }
    if let Some(problem) = unready
        .iter()
        .find_map(|pod| pod.facts.start_problem.clone())
    {
        return Some(problem);
    }
    for pod in unready {
        if !pod.is_leaving() && step.elapsed(pod.since, SLOW_START, now) {
            return Some(slow(pod));
        }
    }
    None
}

/// Why the API server refuses its pods.
fn refusal(set: &ReplicaSet) -> Option<String> {
    let conditions = set.status.as_ref()?.conditions.as_ref()?;
    conditions
        .iter()
        .filter(|it| it.type_ == "ReplicaFailure" && it.status == "True")
        .find_map(|it| it.message.clone())
}

fn slow(pod: &Member) -> Problem {
    let cause = if pod.is_linked() {
        "its runtime does not listen on port 8888"
    } else {
        "its fetcher has not reached the operator"
    };
    Problem::new(
        Reason::PodNotReady,
        format!(
            "pod {} cannot be claimed: {cause}; see `kubectl describe pod`",
            pod.facts.key.name
        ),
    )
}
