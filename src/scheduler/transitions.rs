//! Moves a pod through its life, and carries out what each transition calls for.

use jiff::Timestamp;

use super::{
    effect::{Effect, Topic},
    function::FunctionEntry,
    ledger::Ledger,
    life::{self, Event, Stage},
    member::{Awaits, Member},
};
use crate::{
    api::common::Problem,
    protocol::{Uid, router::ToRouter},
    support::clock::age,
};

impl Ledger {
    /// The only place where a pod's stage changes.
    pub(super) fn advance(&mut self, uid: &Uid, event: Event, now: Timestamp) {
        let Some(pod) = self.pods.get_mut(uid) else {
            return;
        };
        let from = pod.stage;
        let entered = pod.since;
        let cause = event.name();
        let (to, effects) = life::transition(from, event);
        let is_claim = matches!(effects.first(), Some(life::Effect::Bind { .. }));
        if to != from || is_claim {
            tracing::debug!(pod = %pod.facts.key, ?from, event = cause, ?to, "pod transition");
            pod.stage = to;
            pod.since = now;
        }
        for effect in effects {
            self.carry_out(uid, effect, entered, now);
        }
    }

    /// Unpublishes a claimed pod. Its record's step deletes it once it has drained.
    pub(super) fn retire(&mut self, uid: &Uid, problem: Option<Problem>, now: Timestamp) {
        self.advance(uid, Event::Retired(problem), now);
    }

    pub(super) fn give(&mut self, uid: &Uid, function: &Uid, revision: &str, now: Timestamp) {
        let event = Event::Claimed {
            function: function.clone(),
            revision: revision.to_owned(),
        };
        self.advance(uid, event, now);
    }

    /// `entered` is when the pod entered the stage that it has just left.
    fn carry_out(&mut self, uid: &Uid, effect: life::Effect, entered: Timestamp, now: Timestamp) {
        let Some(pod) = self.pods.get_mut(uid) else {
            return;
        };
        match effect {
            life::Effect::Bind { function, revision } => self.bind(uid, function, revision),
            life::Effect::Publish => self.publish(uid, entered, now),
            life::Effect::Unpublish => {
                if pod.published {
                    self.effects.push(Effect::Tell(None, pod.retirement()));
                }
            }
            life::Effect::SetProblem(problem) => pod.problem = problem,
            life::Effect::RefineProblem(problem) => {
                if !pod.has_exited() {
                    pod.problem = Some(problem);
                }
            }
            life::Effect::CountCrash => {
                if let Some((_, function)) = self.membership(uid) {
                    function.crashed(age(entered, now), now);
                }
            }
            life::Effect::CountLoadFailure(problem) => self.count_load_failure(uid, problem, now),
            life::Effect::WakeControllers => self.wake_controllers(uid),
            life::Effect::Supply => {
                if let Some((pod, _)) = self.membership(uid) {
                    let function = pod.function.clone();
                    self.supply(&function, now);
                }
            }
        }
    }

    /// The pod and its function, unless that is gone or the pod only claims to belong to it.
    pub(super) fn membership(&mut self, uid: &Uid) -> Option<(&mut Member, &mut FunctionEntry)> {
        let pod = self.pods.get_mut(uid)?;
        let function = self.functions.get_mut(&pod.function)?;
        function.members.contains(uid).then_some((pod, function))
    }

    fn bind(&mut self, uid: &Uid, function: Uid, revision: String) {
        let Some(pod) = self.pods.get_mut(uid) else {
            return;
        };
        if let Some(previous) = self.functions.get_mut(&pod.function) {
            previous.members.remove(uid);
        }
        if let Some(entry) = self.functions.get_mut(&function)
            && entry.key.namespace == pod.facts.key.namespace
        {
            entry.members.insert(uid.clone());
        }
        pod.function = function;
        pod.revision = revision;
        pod.awaits = Awaits::Nothing;
    }

    fn publish(&mut self, uid: &Uid, loading_since: Timestamp, now: Timestamp) {
        let Some(pod) = self.pods.get(uid) else {
            return;
        };
        let is_direct = !self.routes_via_service(pod);
        let is_first = self.function_of(pod).is_some_and(|function| {
            self.members(function)
                .all(|other| other.stage != Stage::Serving || other.facts.uid == *uid)
        });
        let (Some(address), Some(function)) = (pod.address(), self.functions.get(&pod.function))
        else {
            return;
        };
        let began = if function.demand.is_empty() {
            loading_since
        } else {
            function.waiting_since.min(loading_since)
        };
        let stages = self.note_start(uid, began, now);
        let Some(pod) = self.pods.get_mut(uid) else {
            return;
        };
        let Some(function) = self.functions.get_mut(&pod.function) else {
            return;
        };

        pod.last_used = now;
        pod.published = true;
        pod.problem = None;
        function.waiting_since = now;
        function.setbacks.remove(&pod.revision);
        if is_first {
            function.last_active = now;
        }
        if function.proven != pod.revision {
            function.proven.clone_from(&pod.revision);
            function.answers = None;
            self.effects
                .push(Effect::WakeSoon(Topic::Function, function.key.clone()));
        }
        if is_direct {
            let grant = ToRouter::Grant {
                function: pod.function_id(),
                pod: uid.clone(),
                address,
                executor: pod.facts.executor,
                stages,
                revision: pod.revision.clone(),
            };
            self.effects.push(Effect::Tell(None, grant));
        }
        // A pod that a new leader finds running has had no cold start.
        if self.active_since != Some(now) {
            self.effects.push(Effect::Loaded {
                function: function.key.clone(),
                stages: Some(stages),
            });
        }
    }

    fn count_load_failure(&mut self, uid: &Uid, problem: Problem, now: Timestamp) {
        let Some((pod, entry)) = self.membership(uid) else {
            return;
        };
        let function = pod.function.clone();
        let revision = pod.revision.clone();
        let key = entry.key.clone();
        self.effects.push(Effect::Loaded {
            function: key,
            stages: None,
        });
        self.set_back(&function, &revision, problem, now);
    }

    fn wake_controllers(&mut self, uid: &Uid) {
        let Some((pod, function)) = self.membership(uid) else {
            return;
        };
        let key = function.key.clone();
        let function = pod.function.clone();
        if !pod.is_pooled() {
            self.effects
                .push(Effect::Wake(Topic::Function, key.clone()));
        }
        self.effects.push(Effect::Wake(Topic::Record, key));
        self.reconsider_priming(&function);
    }
}
