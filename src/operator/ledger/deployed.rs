//! Pods of a function's own Deployment. Kubernetes makes them, and one that loses its code goes back to `Loading`,
//! because its fetcher loads it again.

use jiff::Timestamp;

use super::{Effect, FunctionEntry, Ledger, Member, Plan, Stage};
use crate::{
    api::common::Problem,
    operator::action::MachineId,
    protocol::{
        Uid,
        fetcher::PodState,
        router::{ToRouter, function_id},
    },
};

/// While a hybrid function's Deployment starts, its troubles are not the pool's.
fn is_hybrid_on_the_pool(function: &FunctionEntry) -> bool {
    matches!(&function.plan, Plan::Pool(plan) if plan.hybrid)
}

impl Ledger {
    pub(super) fn routes_via_service(&self, pod: &Member) -> bool {
        !pod.is_pooled()
            && self
                .function_of(pod)
                .is_some_and(|it| matches!(&it.plan, Plan::Deployed(plan) if plan.via_service))
    }

    pub(super) fn settle_deployed(&mut self, uid: &Uid, now: Timestamp) {
        let Some(pod) = self.pods.get(uid) else {
            return;
        };
        // The fetcher knows a second or two before the pod's status does, but a Service waits for the status.
        let loaded = pod.state().map_or(pod.facts.ready, |state| {
            matches!(state, PodState::Loaded(_))
        });
        let up = loaded && pod.is_reachable() && (pod.facts.ready || !self.routes_via_service(pod));
        let problem = match pod.state() {
            Some(PodState::Failed(_, problem)) => {
                Some(Problem::new(&problem.reason, &problem.message))
            }
            _ => pod.facts.obstacle.clone(),
        };
        match (pod.stage, up, problem) {
            _ if pod.is_leaving() || pod.facts.finished => self.retire(uid, None, now),
            (Stage::Loading, true, _) if self.comes_too_late(pod) => {}
            (Stage::Loading, true, _) => self.serve(uid, now),
            (Stage::Loading, false, Some(problem)) => self.fail_deployed(uid, problem, now),
            (Stage::Serving, false, _) => self
                .pods
                .get_mut(uid)
                .into_iter()
                .for_each(|pod| pod.enter(Stage::Loading, now)),
            _ => {}
        }
    }

    /// In the middle of a rollout an old ReplicaSet still makes pods. Once the new revision has loaded, they get no call.
    fn comes_too_late(&self, pod: &Member) -> bool {
        let Some(function) = self.function_of(pod).filter(|_| !pod.published) else {
            return false;
        };
        function
            .plan
            .revision()
            .is_some_and(|planned| planned != pod.revision && planned == function.proven)
    }

    /// Notes why the pod does not start. It is left to Kubernetes, which may yet start it.
    pub(super) fn fail_deployed(&mut self, uid: &Uid, problem: Problem, now: Timestamp) {
        if self
            .pods
            .get(uid)
            .is_none_or(|pod| self.knows_of(pod, &problem))
        {
            return;
        }
        let Some(pod) = self.pods.get_mut(uid) else {
            return;
        };
        pod.problem = Some(problem.clone());
        let (function, revision) = (pod.function.clone(), pod.revision.clone());
        if !self
            .functions
            .get(&function)
            .is_some_and(is_hybrid_on_the_pool)
        {
            self.set_back(&function, &revision, problem, now);
        }
        self.effects.extend(
            self.functions
                .get(&function)
                .map(|it| Effect::Wake(MachineId::Record, it.key.clone())),
        );
        self.supply(&function, now);
    }

    /// A revision's setback goes with its plan, so it is news again if the plan comes back while the pod is there.
    fn knows_of(&self, pod: &Member, problem: &Problem) -> bool {
        let forgotten = self.function_of(pod).is_some_and(|function| {
            matches!(&function.plan, Plan::Deployed(plan) if plan.revision == pod.revision)
                && !function.setbacks.contains_key(&pod.revision)
                && !self.has_loaded(function, &pod.revision)
        });
        !forgotten
            && pod
                .problem
                .as_ref()
                .is_some_and(|known| known.reason == problem.reason)
    }

    /// Pods whose runtime refused the code or hangs in it. Only a new pod can try again.
    pub(super) fn spoiled<'a>(
        &'a self,
        function: &'a FunctionEntry,
    ) -> impl Iterator<Item = &'a Member> {
        self.members(function)
            .filter(|pod| function.may_run(&pod.revision))
            .filter(|pod| {
                let loading = matches!(
                    pod.state(),
                    Some(PodState::Failed(..) | PodState::Loading(_))
                );
                !pod.is_pooled() && pod.stage == Stage::Loading && pod.problem.is_some() && loading
            })
    }

    /// When the spoiled pods of a Deployment are to be replaced.
    pub(super) fn deployed_retry(&self, function: &FunctionEntry) -> Option<Timestamp> {
        let needed =
            matches!(function.plan, Plan::Deployed(_)) && self.spoiled(function).next().is_some();
        function
            .newest_setback()?
            .1
            .ends(!function.demand.is_empty())
            .filter(|_| needed)
    }

    pub(super) fn supply_deployed(&mut self, uid: &Uid, now: Timestamp) {
        let Some(function) = self.functions.get(uid) else {
            return;
        };
        let spoiled: Vec<_> = self
            .spoiled(function)
            .map(|pod| (pod.uid(), pod.problem.clone()))
            .collect();
        let (key, waiting) = (function.key.clone(), !function.demand.is_empty());
        let hopeless =
            waiting && !matches!(&function.plan, Plan::Deployed(plan) if plan.has_fallback);
        if self.deployed_retry(function).is_some_and(|at| now >= at) {
            spoiled
                .into_iter()
                .for_each(|(pod, problem)| self.retire(&pod, problem, now));
        } else if let Some((_, Some(problem))) = spoiled.into_iter().next().filter(|_| hopeless) {
            let refusal = ToRouter::Refuse {
                function: function_id(&key.namespace, uid),
                reason: problem.reason,
                load_failed: true,
            };
            self.effects.push(Effect::Tell(None, refusal));
        }
        if waiting {
            // One scales from zero; the other deletes a drained pod that stands in the way.
            self.effects.extend(
                [MachineId::Function, MachineId::Record]
                    .map(|machine| Effect::Wake(machine, key.clone())),
            );
        }
    }
}
