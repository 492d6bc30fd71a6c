//! A canary's step: it advances a rollout that has not ended, and writes the status.

use std::convert::Infallible;

use jiff::Timestamp;

use super::{outcome, rollout::Rollout, view::View};
use crate::{
    api::{
        CanaryConfig,
        canary::{CanaryPhase, CanaryStatus, OUTCOME},
        common::READY,
        steps::RECHECK,
    },
    engine::{Conditions, Step, Verdict},
    queries::canaries::{annotate, route_of},
    support::kubernetes::uid,
};

pub fn step(canary: &CanaryConfig, view: &View, now: Timestamp) -> Step<Infallible> {
    if let Some(status) = outcome::restored(canary) {
        return keep_outcome(canary, status, view);
    }
    let meta = &canary.metadata;
    let old = canary.status.as_ref();
    let generation = meta.generation.unwrap_or_default();
    let mut status = old.cloned().unwrap_or_default();
    if status.observed_generation != generation {
        restart(&mut status, generation);
    } else if status.status != CanaryPhase::Pending {
        return keep_outcome(canary, status, view);
    }
    let mut step = Step::default();
    let mut rollout = Rollout {
        canary,
        status: &mut status,
        view,
        now,
    };
    let ready = rollout.advance(&mut step).unwrap_or_else(Verdict::Bad);
    if status.status == CanaryPhase::Pending {
        step.again_in(RECHECK);
    }
    let mut conditions = Conditions::new(meta, old.map(|old| &*old.conditions), now);
    conditions.set(READY, ready);
    status.conditions = conditions.list;
    let note = outcome::note(canary, &status);
    step.status(canary, old, status, conditions.warnings);
    annotate(&mut step, canary, OUTCOME, note);
    step
}

fn restart(status: &mut CanaryStatus, generation: i64) {
    // Weights that were never judged do not outlast the spec that chose them.
    if status.live.as_ref().is_none_or(|it| !it.step.is_empty()) {
        status.live = None;
        status.percent = 0;
    }
    status.observed_generation = generation;
    status.status = CanaryPhase::Pending;
    status.calls = 0;
    status.errors = 0;
}

/// Keeps the status of a canary that has ended. Once a route that was made again has taken a
/// rollback over, the rollback is that route's, and ends when its weights are edited.
fn keep_outcome(canary: &CanaryConfig, mut status: CanaryStatus, view: &View) -> Step<Infallible> {
    if status.status == CanaryPhase::Failed
        && let Some(route) = view.routes.get(&route_of(canary))
        && route.status.as_ref().is_some_and(|it| it.canary.is_some())
        && status
            .live
            .as_ref()
            .is_some_and(|it| it.base == route.spec.functionref.weights())
    {
        status.trigger_uid = uid(&route.metadata).to_owned();
    }
    let mut step = Step::default();
    let note = outcome::note(canary, &status);
    step.status(canary, canary.status.as_ref(), status, Vec::new());
    annotate(&mut step, canary, OUTCOME, note);
    step
}
