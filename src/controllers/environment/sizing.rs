//! Grows, shrinks and retires pools without losing a pod that has just been claimed.
//!
//! A ReplicaSet that scales down within a few milliseconds of a relabel deletes the relabelled pod
//! anyway, about one time in four. So claims are paused, and relabels left to settle, before a pool
//! shrinks.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;

use super::{effect::Effect, health::Pool};
use crate::{
    api::Environment,
    engine::Step,
    scheduler::{Command, MAX_GROWTH, Origin, PoolView},
    support::kubernetes::uid,
};

/// How long a grown pool stays so after the last wait.
const HOLD: Duration = Duration::from_secs(5);
/// For the ReplicaSet controller to see the last relabel.
const SETTLE: Duration = Duration::from_millis(200);

/// The pods that a pool is to have, waiting calls aside.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub generic: u32,
    /// Only the active pool has these.
    pub primed: u32,
}

/// Returns the number of generic pods that the newest pool is heading for.
pub fn resize(
    step: &mut Step<Effect>,
    environment: &Environment,
    Wanted {
        generic: size,
        primed,
    }: Wanted,
    pools: &[Pool],
    newest: Option<&str>,
    scheduled: &PoolView,
    now: Timestamp,
) -> u32 {
    let growth = environment
        .spec
        .pool
        .map_or(MAX_GROWTH, |range| range.max.min(MAX_GROWTH));
    let mut paused = vanished(pools, scheduled);
    let successor = pools.iter().find(|pool| Some(&*pool.name) == newest);
    let mut heading = size;
    for (index, pool) in pools.iter().enumerate() {
        let active = index == 0;
        let is_paused = scheduled.paused.contains_key(&pool.name);
        let outdated = successor.filter(|successor| successor.name != pool.name);
        if outdated.is_some_and(|successor| !active || takes_over(successor, pool, size)) {
            paused.insert(pool.name.clone());
            if is_paused && pool.claimed == 0 {
                step.delete(&*pool.set);
            }
            continue;
        }
        heading = if active {
            let for_calls = size.max(scheduled.short.min(growth));
            for_calls.min(paced(environment, pool, primed, scheduled))
        } else {
            size.max(1)
        };
        let wanted = if active { heading + primed } else { heading };
        if wanted < pool.replicas && (!active || has_demand_ended(step, scheduled, now)) {
            paused.insert(pool.name.clone());
            // A new leader cannot know when the last one relabelled.
            let last_relabel = scheduled.last_left.unwrap_or(scheduled.active_since);
            if is_paused && pool.claimed == 0 && step.elapsed(last_relabel, SETTLE, now) {
                step.scale(&*pool.set, wanted);
            }
        } else if wanted > pool.replicas {
            step.scale(&*pool.set, wanted);
            // It was shrinking further, and still has pods to shed.
            if is_paused && pool.pods > wanted {
                paused.insert(pool.name.clone());
            }
        } else if is_paused && pool.is_shrinking() {
            paused.insert(pool.name.clone());
        }
        if wanted < pool.replicas && active {
            // Demand can end with no word to this machine.
            step.again_in(HOLD);
        }
    }
    if !paused.iter().eq(scheduled.paused.keys()) {
        let pause = Command::Pause(uid(&environment.metadata).into(), paused);
        step.effect(Effect::Scheduler(pause));
    }
    heading
}

/// The most generic pods while calls wait. Each is claimed as it arrives, so this is how many start
/// at once, and more than their nodes can take would all arrive late. New pods that land on further
/// nodes raise it within moments.
fn paced(environment: &Environment, pool: &Pool, primed: u32, scheduled: &PoolView) -> u32 {
    match pool.nodes {
        Some(nodes) if scheduled.short > 0 => (scheduled.starts_per_node * nodes.max(1))
            .max(pool.replicas.saturating_sub(primed))
            .max(environment.spec.pool_size()),
        _ => u32::MAX,
    }
}

/// The pools whose ReplicaSet has gone. Their pods are about to follow it.
fn vanished(pools: &[Pool], scheduled: &PoolView) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for (pod, _) in &scheduled.pods {
        if let Origin::Pool { pool: name, .. } = &pod.facts.origin
            && pools.iter().all(|pool| pool.name != *name)
        {
            names.insert(name.clone());
        }
    }
    names
}

fn has_demand_ended(step: &mut Step<Effect>, scheduled: &PoolView, now: Timestamp) -> bool {
    scheduled.short == 0
        && scheduled
            .last_short
            .is_none_or(|at| step.elapsed(at, HOLD, now))
}

/// The new pool takes over once it is full, or as soon as it does no worse than an old one that is
/// stuck. Even a pool of zero has to show one working pod first.
fn takes_over(new: &Pool, old: &Pool, size: u32) -> bool {
    new.ready >= size.max(1) || (old.ready == 0 && (old.problem.is_some() || new.ready > 0))
}
