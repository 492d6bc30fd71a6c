//! Has the scheduler prime pool pods, and deletes those that it has given up.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;

use super::{
    effect::Effect,
    health::{Pool, RECONNECT},
    view::View,
};
use crate::{
    api::{Environment, environment::PrimedPods},
    engine::{Step, Target, Write},
    scheduler::{Command, PoolView, PrimingView, Stage},
    support::{clock::age, kubernetes::uid},
};

pub struct Primed {
    /// How many the active pool is to have, beside its generic pods.
    pub pods: u32,
    pub status: Vec<PrimedPods>,
}

pub fn keep(
    step: &mut Step<Effect>,
    environment: &Environment,
    active: Option<&Pool>,
    is_stalled: bool,
    scheduled: &PoolView,
    view: &View,
    now: Timestamp,
) -> Primed {
    // Where no further pod can start, primed ones make way for calls that wait.
    let is_stuck =
        is_stalled || active.is_some_and(|pool| pool.problem.is_some() || pool.nodes.is_none());
    let budget = if scheduled.short > 0 && is_stuck {
        0
    } else {
        environment.spec.primed_pods()
    };
    let priming = active.map_or_else(PrimingView::default, |pool| {
        let generic = environment.spec.pool_size();
        let ledger = view.scheduler.read();
        ledger.priming(uid(&environment.metadata), &pool.name, budget, generic, now)
    });
    for (pod, order) in priming.orders {
        step.effect(Effect::Scheduler(Command::Prime(pod, order)));
    }
    for pod in priming.surplus {
        step.effect(Effect::Scheduler(Command::Discard(pod)));
    }
    if let Some(time) = priming.look_again {
        step.again_in(age(now, time));
    }
    for (pod, _) in &scheduled.pods {
        let is_useless = pod.discarded || pod.is_spoiled();
        if is_useless && pod.stage == Stage::Unclaimed && !pod.facts.terminating {
            let target = Target::new::<Pod>(pod.facts.key.clone(), &pod.facts.uid);
            step.write(Write::Delete(target));
        }
    }

    // A new leader keeps room for the pods that the status lists, until it has heard from them.
    let listed = environment.status.iter().flat_map(|status| &status.primed);
    let listed = listed
        .map(|it| it.pods)
        .fold(0, u32::saturating_add)
        .min(budget);
    let ready: u32 = priming.status.iter().map(|it| it.pods).sum();
    if let Some(old) = &environment.status
        && ready < listed
        && !step.elapsed(scheduled.active_since, RECONNECT, now)
    {
        return Primed {
            pods: listed.max(priming.pods),
            status: old.primed.clone(),
        };
    }
    Primed {
        pods: priming.pods,
        status: priming.status,
    }
}
