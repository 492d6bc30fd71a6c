//! Pods of a function's own Deployment. Kubernetes makes them, and one that loses its code goes
//! back to `Loading`, because its fetcher loads it again.

use jiff::Timestamp;

use super::{
    effect::{Effect, Topic},
    function::FunctionEntry,
    ledger::Ledger,
    life::{Event, Stage},
    member::Member,
    plan::Plan,
};
use crate::{
    api::common::Problem,
    protocol::{
        Uid,
        fetcher::PodState,
        router::{ToRouter, function_id},
    },
};

/// Why the pod does not start, by its fetcher or else by its status.
fn start_problem(pod: &Member) -> Option<Problem> {
    match pod.state() {
        Some(PodState::Failed(_, problem)) => {
            Some(Problem::new(problem.reason.clone(), &problem.message))
        }
        _ => pod.facts.start_problem.clone(),
    }
}

/// Whether its runtime refused the code or hangs in it. Only a new pod can try again.
fn is_stuck(pod: &Member) -> bool {
    !pod.is_pooled()
        && pod.stage == Stage::Loading
        && pod.problem.is_some()
        && matches!(
            pod.state(),
            Some(PodState::Failed(..) | PodState::Loading(_))
        )
}

impl Ledger {
    pub(super) fn routes_via_service(&self, pod: &Member) -> bool {
        let plan = self.function_of(pod).map(|function| &function.plan);
        !pod.is_pooled() && matches!(plan, Some(Plan::Deployed(plan)) if plan.via_service)
    }

    fn is_up(&self, pod: &Member) -> bool {
        // The fetcher knows a second or two before the pod's status does, but a Service waits for
        // the status.
        let is_loaded = match pod.state() {
            Some(state) => matches!(state, PodState::Loaded(_)),
            None => pod.facts.ready,
        };
        is_loaded && pod.is_reachable() && (pod.facts.ready || !self.routes_via_service(pod))
    }

    pub(super) fn settle_deployed(&mut self, uid: &Uid, now: Timestamp) {
        let Some(pod) = self.pods.get(uid) else {
            return;
        };
        if pod.is_leaving() || pod.facts.finished {
            self.retire(uid, None, now);
        } else if self.is_up(pod) {
            if !self.comes_too_late(pod) {
                self.advance(uid, Event::Loaded, now);
            }
        } else if pod.stage == Stage::Serving {
            self.advance(uid, Event::Unloaded, now);
        } else if pod.stage == Stage::Loading
            && let Some(problem) = start_problem(pod)
        {
            self.fail_deployed(uid, problem, now);
        }
    }

    /// In the middle of a rollout an old ReplicaSet still makes pods. Once the new revision has
    /// loaded, they get no call.
    fn comes_too_late(&self, pod: &Member) -> bool {
        let Some(function) = self.function_of(pod) else {
            return false;
        };
        let Some(planned) = function.plan.revision() else {
            return false;
        };
        !pod.published && planned != pod.revision && planned == function.proven
    }

    /// Notes why the pod does not start. It is left to Kubernetes, which may yet start it.
    pub(super) fn fail_deployed(&mut self, uid: &Uid, problem: Problem, now: Timestamp) {
        if self
            .pods
            .get(uid)
            .is_some_and(|pod| self.knows_of(pod, &problem))
        {
            return;
        }
        let Some(pod) = self.pods.get_mut(uid) else {
            return;
        };
        pod.problem = Some(problem.clone());
        let function = pod.function.clone();
        let revision = pod.revision.clone();
        let Some(entry) = self.functions.get(&function) else {
            return;
        };
        self.effects
            .push(Effect::Wake(Topic::Record, entry.key.clone()));
        // While a hybrid function's Deployment starts, its troubles are not the pool's.
        if !entry.plan.is_hybrid_on_the_pool() {
            self.set_back(&function, &revision, problem, now);
        }
        self.supply(&function, now);
    }

    /// A revision's setback goes with its plan, so it is news again if the plan comes back while
    /// the pod is there.
    fn knows_of(&self, pod: &Member, problem: &Problem) -> bool {
        let is_forgotten = self.function_of(pod).is_some_and(|function| {
            matches!(&function.plan, Plan::Deployed(plan) if plan.revision == pod.revision)
                && !function.setbacks.contains_key(&pod.revision)
                && !self.has_loaded(function, &pod.revision)
        });
        let is_noted = pod
            .problem
            .as_ref()
            .is_some_and(|known| known.reason == problem.reason);
        is_noted && !is_forgotten
    }

    fn stuck_pods<'a>(&'a self, function: &'a FunctionEntry) -> impl Iterator<Item = &'a Member> {
        self.members(function)
            .filter(|pod| function.may_run(&pod.revision) && is_stuck(pod))
    }

    /// When the stuck pods of a Deployment are to be replaced.
    pub(super) fn deployed_retry(&self, function: &FunctionEntry) -> Option<Timestamp> {
        let is_deployed = matches!(function.plan, Plan::Deployed(_));
        if !is_deployed || self.stuck_pods(function).next().is_none() {
            return None;
        }
        let (_, setback) = function.newest_setback()?;
        setback.ends(!function.demand.is_empty())
    }

    pub(super) fn supply_deployed(&mut self, uid: &Uid, now: Timestamp) {
        let Some(function) = self.functions.get(uid) else {
            return;
        };
        let stuck: Vec<_> = self
            .stuck_pods(function)
            .map(|pod| (pod.uid(), pod.problem.clone()))
            .collect();
        let key = function.key.clone();
        let calls_wait = !function.demand.is_empty();
        let has_fallback = matches!(&function.plan, Plan::Deployed(plan) if plan.has_fallback);
        if self.deployed_retry(function).is_some_and(|at| now >= at) {
            for (pod, problem) in stuck {
                self.retire(&pod, problem, now);
            }
        } else if calls_wait
            && !has_fallback
            && let Some((_, Some(problem))) = stuck.first()
        {
            let refusal = ToRouter::Refuse {
                function: function_id(&key.namespace, uid),
                reason: problem.reason.to_string(),
                load_failed: true,
            };
            self.effects.push(Effect::Tell(None, refusal));
        }
        if calls_wait {
            // One scales from zero; the other deletes a drained pod that stands in the way.
            self.effects
                .push(Effect::Wake(Topic::Function, key.clone()));
            self.effects.push(Effect::Wake(Topic::Record, key));
        }
    }
}
