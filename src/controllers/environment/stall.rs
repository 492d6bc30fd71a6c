//! Notices a ReplicaSet whose controller has stopped making pods.
//!
//! The controller makes none until it has seen its last ones, or for five minutes. It never sees one
//! that was claimed while its watch was broken, as after a restart of the API server.

use std::time::Duration;

use jiff::Timestamp;

use super::{effect::Effect, health::Pool};
use crate::{
    api::Environment,
    engine::Step,
    scheduler::{Command, PoolView},
    support::kubernetes::uid,
};

/// A controller that works makes a pod much sooner.
const STALLED: Duration = Duration::from_secs(10);

/// Whether a function waits, and neither the idle ReplicaSet nor a pod has changed for [`STALLED`].
pub fn is_stalled(
    step: &mut Step<Effect>,
    environment: &Environment,
    pool: &Pool,
    scheduled: &PoolView,
    now: Timestamp,
) -> bool {
    if scheduled.short == 0 || !is_idle(pool) {
        return false;
    }
    let version = pool
        .set
        .metadata
        .resource_version
        .clone()
        .unwrap_or_default();
    match &scheduled.idle {
        Some(idle) if idle.resource_version == version => step.elapsed(idle.since, STALLED, now),
        _ => {
            let note = Command::Idle(uid(&environment.metadata).into(), version);
            step.effect(Effect::Scheduler(note));
            step.again_in(STALLED);
            false
        }
    }
}

/// It lacks pods, has none that any function could use, and its status says the same. The controller
/// writes that only once it has made its pods, so a creation that is merely slow mostly leaves an
/// older count or generation there.
fn is_idle(pool: &Pool) -> bool {
    let has_counted = pool.set.status.as_ref().is_some_and(|status| {
        status.observed_generation == pool.set.metadata.generation
            && status.replicas.unsigned_abs() == pool.pods
    });
    has_counted && pool.pods == pool.primed && pool.pods < pool.replicas && pool.problem.is_none()
}
