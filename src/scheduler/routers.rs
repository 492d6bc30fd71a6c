//! Routers as they come and go, what they want, and the steps that wait for them.

use std::net::SocketAddr;

use jiff::Timestamp;

use super::{
    effect::{Effect, Topic},
    ledger::Ledger,
    life::Stage,
    plan::Plan,
    roster::{Awaited, Router},
};
use crate::{
    api::{common::Problem, reason::Reason},
    protocol::{
        Uid,
        fetcher::Blob,
        router::{FromRouter, Rejection},
    },
    support::kubernetes::Key,
};

impl Ledger {
    pub fn expect_routers(&mut self, mut routers: Vec<(Uid, SocketAddr)>, secret: Blob) {
        routers.sort();
        if routers == self.routers.expected {
            return;
        }
        self.routers.expected = routers;
        self.routers.secret = secret;
        self.effects
            .push(Effect::Tell(None, self.routers.announcement()));
        self.wake_all_known();
    }

    pub fn hears_every_router(&self, now: Timestamp) -> bool {
        self.routers.all_heard(now)
    }

    pub fn routers_know(&self, object: &Uid, generation: i64) -> bool {
        self.routers.all_know(object, generation)
    }

    pub(super) fn await_routers(&mut self, object: Uid, generation: i64, topic: Topic, key: Key) {
        let awaited = Awaited {
            generation,
            topic,
            key,
        };
        self.routers.awaited.insert(object.clone(), awaited);
        self.wake_if_known(&object);
    }

    pub fn stop_awaiting(&mut self, object: &str) {
        self.routers.awaited.remove(object);
    }

    fn wake_if_known(&mut self, object: &Uid) {
        let Some(awaited) = self.routers.awaited.get(object) else {
            return;
        };
        if self.routers.all_know(object, awaited.generation) {
            self.effects
                .push(Effect::Wake(awaited.topic, awaited.key.clone()));
            self.routers.awaited.remove(object);
        }
    }

    fn wake_all_known(&mut self) {
        let objects: Vec<_> = self.routers.awaited.keys().cloned().collect();
        for object in &objects {
            self.wake_if_known(object);
        }
    }

    pub fn router_joined(&mut self, router: &Uid, now: Timestamp) {
        self.router_left(router, now);
        self.routers
            .connected
            .insert(router.clone(), Router::default());
        self.effects.push(Effect::Tell(
            Some(router.clone()),
            self.routers.announcement(),
        ));
        let mut draining: Vec<_> = self
            .pods
            .values()
            .filter(|pod| pod.stage == Stage::Draining && pod.published)
            .collect();
        draining.sort_by_key(|pod| &pod.facts.uid);
        for pod in draining {
            self.effects
                .push(Effect::Tell(Some(router.clone()), pod.retirement()));
        }
    }

    pub fn router_left(&mut self, router: &Uid, now: Timestamp) {
        if let Some(gone) = self.routers.connected.remove(router) {
            for function in gone.load.keys() {
                self.add_up_load(function, now);
            }
        }
        for function in self.functions.values_mut() {
            function.demand.remove(router);
        }
        self.wake_all_known();
    }

    pub fn router_said(&mut self, router: &Uid, message: FromRouter, now: Timestamp) {
        let Some(entry) = self.routers.connected.get_mut(router) else {
            return;
        };
        match message {
            FromRouter::Want { function, pods } => {
                if let Some(function) = self.named(&function) {
                    self.want(router, &function, pods, now);
                }
            }
            FromRouter::Reject { pod, why } => {
                if why == Rejection::Spent {
                    self.note_spent(&pod);
                }
                self.retire(&pod, fault(why), now);
            }
            // They are not about pods.
            FromRouter::Samples(_)
            | FromRouter::UnknownKey { .. }
            | FromRouter::WantsDurable
            | FromRouter::Counted(_)
            | FromRouter::Ask { .. } => {}
            FromRouter::Outcomes(outcomes) => {
                for outcome in &outcomes {
                    self.note_outcome(outcome);
                }
            }
            FromRouter::Knows(versions) => {
                for (object, generation) in &versions {
                    self.routers.note_known(router, object, *generation);
                }
                for (object, _) in &versions {
                    self.wake_if_known(object);
                }
            }
            FromRouter::Report {
                used,
                drained,
                load,
                called,
            } => {
                entry.note_report(now);
                self.note_load(router, load, now);
                for id in &used {
                    self.note_used(id, now);
                }
                for function in &called {
                    self.note_called(function, now);
                }
                for pod in &drained {
                    self.note_drained(router, pod, now);
                }
            }
        }
    }

    fn want(&mut self, router: &Uid, uid: &Uid, pods: u32, now: Timestamp) {
        let function = self.functions.get(uid);
        let was_waiting = function.is_some_and(|function| function.demand.contains_key(router));
        if pods > 0 || was_waiting {
            self.note_active(uid, now);
        }
        let Some(function) = self.functions.get_mut(uid) else {
            return;
        };
        if pods == 0 {
            function.demand.remove(router);
            return;
        }
        if function.demand.is_empty() {
            function.waiting_since = now;
            // A new leader may not have come to it yet.
            if function.plan == Plan::Unknown {
                self.effects
                    .push(Effect::Wake(Topic::Function, function.key.clone()));
            }
        }
        function.demand.insert(router.clone(), pods);
        if !was_waiting && !function.setbacks.is_empty() {
            // Its step keeps the time for the retry.
            self.effects
                .push(Effect::Wake(Topic::Record, function.key.clone()));
        }
        self.supply(uid, now);
    }
}

fn fault(why: Rejection) -> Option<Problem> {
    match why {
        Rejection::Spent => None,
        Rejection::Unresponsive => Some(Problem::new(
            Reason::Unresponsive,
            "a call outlived its deadline and never returned",
        )),
        Rejection::Unreachable => Some(Problem::new(
            Reason::Unreachable,
            "a router could not connect to the pod",
        )),
    }
}
