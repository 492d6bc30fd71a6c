//! Grows, shrinks and retires pools without losing a pod that has just been claimed.
//!
//! A ReplicaSet that scales down within a few milliseconds of a relabel deletes the relabelled pod anyway, about one
//! time in four. So claims are paused, and relabels left to settle, before a pool shrinks.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;

use super::health::Pool;
use crate::{
    api::Environment,
    operator::{
        action::Step,
        ledger::{Command, MAX_GROWTH, PoolView},
        pod::facts::Origin,
    },
    support::kubernetes::uid,
};

/// How long a grown pool stays so after the last wait.
const HOLD: Duration = Duration::from_secs(5);
const SETTLE: Duration = Duration::from_millis(200);

/// Returns the size that the newest pool is heading for.
pub fn resize(
    step: &mut Step,
    environment: &Environment,
    size: u32,
    pools: &[Pool],
    newest: Option<&str>,
    view: &PoolView,
    now: Timestamp,
) -> u32 {
    let growth = environment
        .spec
        .pool
        .map_or(MAX_GROWTH, |range| range.max.min(MAX_GROWTH));
    let named = view
        .pods
        .iter()
        .filter_map(|(pod, _)| match &pod.facts.origin {
            Origin::Pool { pool, .. } => Some(pool),
            _ => None,
        });
    // Pods whose ReplicaSet has gone are about to follow it.
    let mut paused: BTreeSet<String> = named
        .filter(|name| pools.iter().all(|pool| pool.name != **name))
        .cloned()
        .collect();
    let successor = pools.iter().find(|pool| Some(&*pool.name) == newest);
    let mut heading = size;
    for (index, pool) in pools.iter().enumerate() {
        let (active, paused_at) = (index == 0, view.paused.get(&pool.name).copied());
        let outdated = successor.filter(|successor| successor.name != pool.name);
        if outdated.is_some_and(|successor| !active || takes_over(successor, pool, size)) {
            paused.insert(pool.name.clone());
            if paused_at.is_some() && pool.claimed == 0 {
                step.delete(&*pool.set);
            }
            continue;
        }
        let wanted = if active {
            size.max(view.short.min(growth))
        } else {
            size.max(1)
        };
        let may_shrink = |step: &mut Step| {
            !active
                || (view.short == 0 && view.last_short.is_none_or(|at| step.elapsed(at, HOLD, now)))
        };
        if wanted < pool.replicas && may_shrink(step) {
            paused.insert(pool.name.clone());
            // A new leader cannot know when the last one relabelled.
            let last_relabel = view.last_left.unwrap_or(view.active_since);
            if paused_at.is_some() && pool.claimed == 0 && step.elapsed(last_relabel, SETTLE, now) {
                step.scale(&*pool.set, wanted);
            }
        } else if wanted > pool.replicas {
            step.scale(&*pool.set, wanted);
        } else if paused_at.is_some() && pool.is_shrinking() {
            paused.insert(pool.name.clone());
        }
        if wanted < pool.replicas && active {
            // Demand can end with no word to this machine.
            step.again_in(HOLD);
        }
        heading = wanted;
    }
    if !paused
        .iter()
        .eq(view.paused.keys().collect::<BTreeSet<_>>())
    {
        step.command(Command::Pause(uid(&environment.metadata).into(), paused));
    }
    heading
}

/// The new pool takes over once it is full, or as soon as it does no worse than an old one that is stuck. Even a
/// pool of zero has to show one working pod first.
fn takes_over(new: &Pool, old: &Pool, size: u32) -> bool {
    new.ready >= size.max(1) || (old.ready == 0 && (old.problem.is_some() || new.ready > 0))
}
