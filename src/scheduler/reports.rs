//! What routers report of calls: how many there are, where they went, and how they ended.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{
    answers::Answers,
    effect::{Effect, Topic},
    ledger::Ledger,
    plan::Plan,
};
use crate::protocol::{Uid, router::Outcome};

impl Ledger {
    pub(super) fn note_load(&mut self, router: &Uid, load: Vec<(Uid, u32)>, now: Timestamp) {
        let load: BTreeMap<_, _> = load
            .into_iter()
            .filter_map(|(id, calls)| Some((self.named(&id)?, calls)))
            .collect();
        let Some(entry) = self.routers.connected.get_mut(router) else {
            return;
        };
        let before = std::mem::replace(&mut entry.load, load.clone());
        for function in before.keys().chain(load.keys()) {
            self.add_up_load(function, now);
        }
    }

    /// Sums the routers' word on this function, and wakes it if it scales on that.
    pub(super) fn add_up_load(&mut self, uid: &Uid, now: Timestamp) {
        let Some(function) = self.functions.get_mut(uid) else {
            return;
        };
        let is_news = function.load.set(self.routers.calls(uid), now);
        if is_news && matches!(&function.plan, Plan::Deployed(plan) if plan.follows_load) {
            self.effects
                .push(Effect::Wake(Topic::Function, function.key.clone()));
        }
    }

    /// `id` is a pod's, or a function's for calls through its Service.
    pub(super) fn note_used(&mut self, id: &Uid, now: Timestamp) {
        let uid = match self.pods.get_mut(id) {
            Some(pod) => {
                pod.last_used = now;
                Some(pod.function.clone())
            }
            None => self.named(id),
        };
        if let Some(uid) = uid {
            self.note_active(&uid, now);
        }
    }

    pub(super) fn note_called(&mut self, id: &Uid, now: Timestamp) {
        let Some(function) = self.named(id).and_then(|uid| self.functions.get_mut(&uid)) else {
            return;
        };
        function.load.used(now);
        if function.load.is_sustained(now) && function.plan.is_hybrid_on_the_pool() {
            self.effects
                .push(Effect::Wake(Topic::Function, function.key.clone()));
        }
    }

    pub(super) fn note_drained(&mut self, router: &Uid, uid: &Uid, now: Timestamp) {
        let Some(pod) = self.pods.get_mut(uid) else {
            return;
        };
        pod.drained_by.insert(router.clone());
        if let Some(function) = self.functions.get(&pod.function) {
            if !pod.is_pooled() {
                self.effects
                    .push(Effect::Wake(Topic::Function, function.key.clone()));
            }
            self.effects
                .push(Effect::Wake(Topic::Record, function.key.clone()));
        }
        // A deleted pod has held its place under `concurrency` until now.
        if pod.is_pooled() && pod.facts.terminating {
            let function = pod.function.clone();
            self.supply(&function, now);
        }
    }

    pub(super) fn note_outcome(&mut self, outcome: &Outcome) {
        let uid = self.named(&outcome.function);
        let Some(function) = uid.and_then(|uid| self.functions.get_mut(&uid)) else {
            return;
        };
        // A report covers the last second, in which the revision may have changed.
        let pod = outcome.pod.as_ref().and_then(|pod| self.pods.get(pod));
        if pod.is_some_and(|pod| pod.revision != function.proven) {
            return;
        }
        let before = function.answers.as_ref().map(Answers::are_failing);
        let answers = function.answers.get_or_insert_default();
        answers.note(outcome.answered, outcome.failed);
        if before != Some(answers.are_failing()) {
            self.effects
                .push(Effect::Wake(Topic::Function, function.key.clone()));
        }
    }
}
