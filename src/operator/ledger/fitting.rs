//! Pool functions with resources or variables of their own. A claimed pod is relabelled, then resized, then assigned,
//! so that no operator can take a resized pod for a generic one. Where that cannot be done, pods are made for the function.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{Effect, FunctionEntry, Ledger, PoolPlan, Stage};
use crate::{
    operator::{
        action::{MachineId, age},
        pod::facts::Origin,
    },
    protocol::{
        Uid,
        fetcher::{Assignment, PodState},
    },
};

/// How long a function keeps off the pool after a pod did not fit. A node that was full may have room by then.
const MISFIT: Duration = Duration::from_secs(600);

/// What a function asks of a pool pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Fit {
    #[default]
    AsItIs,
    Resized,
    /// None will do, for this reason.
    Never(String),
}

/// What a claimed pod waits for before it is assigned.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Awaits {
    #[default]
    Nothing,
    Resize,
    /// Its runtime to listen, and its memory limit to be in force or to be watched by its fetcher.
    Readiness,
}

/// How the last pool pod fitted the planned revision.
pub(super) struct Fitted {
    at: Timestamp,
    misfit: Option<String>,
}

impl FunctionEntry {
    /// Whether pool pods fit, or why not. `None` if none has been tried.
    pub(super) fn fits(&self, plan: &PoolPlan) -> Option<Result<(), String>> {
        match &plan.fit {
            Fit::Never(why) => Some(Err(why.clone())),
            _ => self
                .fitted
                .get(plan.revision())
                .map(|fitted| fitted.misfit.clone().map_or(Ok(()), Err)),
        }
    }

    pub(super) fn needs_tailored_pods(&self, plan: &PoolPlan, now: Timestamp) -> bool {
        let lately = |fitted: &Fitted| fitted.misfit.is_some() && age(fitted.at, now) < MISFIT;
        matches!(plan.fit, Fit::Never(_)) || self.fitted.get(plan.revision()).is_some_and(lately)
    }
}

impl Ledger {
    /// Gives the function this generic pod, unless its runtime will not do.
    pub(super) fn claim(
        &mut self,
        uid: &Uid,
        function: &Uid,
        plan: &PoolPlan,
        now: Timestamp,
    ) -> bool {
        let Some(pod) = self.pods.get(uid) else {
            return false;
        };
        if !plan.assignment.env.is_empty() && !pod.abilities().env {
            self.note_fit(
                function,
                plan.revision(),
                Some("its runtime does not say that it takes variables".into()),
                now,
            );
            return false;
        }
        self.bind(uid, function, &plan.assignment.claim.revision, now);
        if plan.fit == Fit::Resized {
            self.pods
                .get_mut(uid)
                .into_iter()
                .for_each(|pod| pod.awaits = Awaits::Resize);
            let environment = self.environments.get(&plan.environment);
            self.effects
                .extend(environment.map(|it| Effect::Wake(MachineId::Environment, it.key.clone())));
        } else {
            self.effects
                .push(Effect::Assign(uid.clone(), plan.assignment.clone()));
            if !plan.assignment.env.is_empty() {
                self.note_fit(function, plan.revision(), None, now);
            }
        }
        self.settle(uid, now);
        true
    }

    fn note_fit(&mut self, function: &Uid, revision: &str, misfit: Option<String>, now: Timestamp) {
        let Some(function) = self.functions.get_mut(function) else {
            return;
        };
        let Some(plan) = function
            .pool_plans()
            .find(|plan| plan.revision() == revision)
        else {
            return;
        };
        if misfit.is_some()
            || (function.fits(plan) != Some(Ok(())) && !function.needs_tailored_pods(plan, now))
        {
            function
                .fitted
                .insert(revision.to_owned(), Fitted { at: now, misfit });
            self.effects
                .push(Effect::WakeSoon(MachineId::Function, function.key.clone()));
        }
    }

    /// The API server has taken a pod's new size; or, with a reason, the pod will not get it.
    pub(super) fn resized(&mut self, uid: &Uid, refusal: Option<String>, now: Timestamp) {
        let Some(pod) = self
            .pods
            .get_mut(uid)
            .filter(|pod| pod.stage != Stage::Draining)
        else {
            return;
        };
        let (function, revision) = (pod.function.clone(), pod.revision.clone());
        let Some(why) = refusal else {
            if pod.awaits == Awaits::Resize {
                pod.awaits = Awaits::Readiness;
            }
            return self.settle(uid, now);
        };
        self.note_fit(
            &function,
            &revision,
            Some(format!("a pool pod could not be resized: {why}")),
            now,
        );
        self.retire(uid, None, now);
    }

    /// Takes a claimed pod one step nearer to its assignment, if it can be.
    pub(super) fn prepare(&mut self, uid: &Uid, now: Timestamp) {
        let Some(pod) = self.pods.get(uid) else {
            return;
        };
        if let Some(why) = pod.facts.resize_refused.clone() {
            return self.resized(uid, Some(why), now);
        }
        let Some(entry) = self.function_of(pod) else {
            return;
        };
        let Some(plan) = entry
            .pool_plans()
            .find(|plan| plan.revision() == pod.revision)
        else {
            return;
        };
        let (facts, function, wake) = (pod.facts.clone(), pod.function.clone(), entry.key.clone());
        let revision = pod.revision.clone();
        let assignment = match pod.awaits {
            _ if pod.stage != Stage::Loading => return,
            Awaits::Nothing => return,
            Awaits::Readiness if pod.state() == Some(&PodState::Generic) => {
                match plan.assignment.memory_limit {
                    // The kubelet has given it its variables and its limit.
                    _ if facts.tailored => Arc::new(Assignment {
                        env: Default::default(),
                        memory_limit: None,
                        ..(*plan.assignment).clone()
                    }),
                    Some(_) if pod.abilities().memory_limit => plan.assignment.clone(),
                    Some(limit) if facts.memory_limit != Some(limit) => return,
                    _ => Arc::new(Assignment {
                        memory_limit: None,
                        ..(*plan.assignment).clone()
                    }),
                }
            }
            // Its step resizes the pod, or says why one that was made does not start.
            _ if matches!(facts.origin, Origin::Claimed { .. }) => {
                return self.effects.push(Effect::Wake(MachineId::Function, wake));
            }
            _ => return,
        };
        self.pods
            .get_mut(uid)
            .into_iter()
            .for_each(|pod| pod.awaits = Awaits::Nothing);
        self.effects.push(Effect::Assign(uid.clone(), assignment));
        if facts.tailored {
            self.effects
                .push(Effect::WakeSoon(MachineId::Function, wake));
        } else {
            self.note_fit(&function, &revision, None, now);
        }
    }
}
