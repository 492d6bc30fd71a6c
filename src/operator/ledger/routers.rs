//! What routers want, use and know. A router that cannot be heard from is never taken to be idle.

use std::{collections::HashMap, net::SocketAddr, time::Duration};

use jiff::Timestamp;

use super::{Effect, Ledger, Member, Plan, Stage, pods::UNRESPONSIVE};
use crate::{
    api::common::Problem,
    operator::action::{MachineId, age},
    protocol::{
        Uid,
        fetcher::Blob,
        router::{FromRouter, REPORT_PERIOD, Rejection, ToRouter},
    },
    support::kubernetes::Key,
};

/// How long a router may go without a report and still count as heard.
const SILENCE: Duration = REPORT_PERIOD.saturating_mul(4);

#[derive(Default)]
pub(super) struct Routers {
    /// Router pods that are Ready, and so may have calls.
    expected: Vec<(Uid, SocketAddr)>,
    secret: Blob,
    connected: HashMap<Uid, Router>,
    /// Routes and records whose step waits for routers to reach this generation.
    awaited: HashMap<Uid, (i64, MachineId, Key)>,
}

#[derive(Default)]
struct Router {
    reported: Option<Timestamp>,
    /// When its reports began, or resumed after a silence.
    heard_since: Option<Timestamp>,
    /// Calls in flight or waiting at its last report, by function.
    load: HashMap<Uid, u32>,
    knows: HashMap<Uid, i64>,
}

impl Routers {
    fn all_connected(&self) -> bool {
        self.expected
            .iter()
            .all(|(router, _)| self.connected.contains_key(router))
    }

    fn roster(&self) -> ToRouter {
        ToRouter::Routers {
            secret: self.secret.clone(),
            ready: self.expected.clone(),
        }
    }

    pub fn heard_until(&self, now: Timestamp) -> Option<Timestamp> {
        self.connected
            .values()
            .map(|router| router.reported)
            .min()
            .unwrap_or(Some(now))
            .filter(|_| self.all_connected())
    }

    pub fn have_drained(&self, pod: &Member) -> bool {
        let all_said_so = self.all_connected()
            && self
                .connected
                .keys()
                .all(|router| pod.drained_by.contains(router));
        pod.stage == Stage::Draining && (!pod.published || all_said_so)
    }
}

impl Ledger {
    pub fn expect_routers(&mut self, mut routers: Vec<(Uid, SocketAddr)>, secret: Blob) {
        routers.sort();
        if routers == self.routers.expected {
            return;
        }
        (self.routers.expected, self.routers.secret) = (routers, secret);
        self.effects.push(Effect::Tell(None, self.routers.roster()));
        self.wake_awaiting(self.routers.awaited.keys().cloned().collect());
    }

    pub fn hears_every_router(&self, now: Timestamp) -> bool {
        self.routers
            .heard_until(now)
            .is_some_and(|heard| age(heard, now) < SILENCE)
    }

    pub(super) fn all_heard_since(&self, now: Timestamp) -> Option<Timestamp> {
        let since = self
            .routers
            .connected
            .values()
            .filter_map(|router| router.heard_since)
            .max();
        since.filter(|_| self.hears_every_router(now))
    }

    /// Sums the routers' word on these functions, and wakes those that scale on it.
    fn add_up_load(&mut self, functions: impl Iterator<Item = Uid>, now: Timestamp) {
        for uid in functions {
            let calls = self
                .routers
                .connected
                .values()
                .filter_map(|router| router.load.get(&uid).copied());
            let Some(function) = self.functions.get_mut(&uid) else {
                continue;
            };
            let news = function.load.set(calls.fold(0, u32::saturating_add), now);
            if news && matches!(&function.plan, Plan::Deployed(plan) if plan.follows_load) {
                self.effects
                    .push(Effect::Wake(MachineId::Function, function.key.clone()));
            }
        }
    }

    pub fn routers_know(&self, object: &Uid, generation: i64) -> bool {
        let knows = |router: &Router| {
            router
                .knows
                .get(object)
                .is_some_and(|known| *known >= generation)
        };
        self.routers.all_connected()
            && !self.routers.connected.is_empty()
            && self.routers.connected.values().all(knows)
    }

    pub(super) fn await_routers(
        &mut self,
        object: Uid,
        generation: i64,
        machine: MachineId,
        key: Key,
    ) {
        self.routers
            .awaited
            .insert(object.clone(), (generation, machine, key));
        self.wake_awaiting(vec![object]);
    }

    pub fn stop_awaiting(&mut self, object: &str) {
        self.routers.awaited.remove(object);
    }

    fn wake_awaiting(&mut self, objects: Vec<Uid>) {
        for object in objects {
            if self
                .routers
                .awaited
                .get(&object)
                .is_some_and(|(generation, ..)| self.routers_know(&object, *generation))
            {
                self.effects.extend(
                    self.routers
                        .awaited
                        .remove(&object)
                        .map(|(_, machine, key)| Effect::Wake(machine, key)),
                );
            }
        }
    }

    pub fn router_joined(&mut self, router: &Uid, now: Timestamp) {
        self.router_left(router, now);
        self.routers
            .connected
            .insert(router.clone(), Router::default());
        let greeting = [self.routers.roster()]
            .into_iter()
            .chain(self.routes.all_keys());
        self.effects
            .extend(greeting.map(|message| Effect::Tell(Some(router.clone()), message)));
        for pod in self
            .pods
            .values()
            .filter(|pod| pod.stage == Stage::Draining && pod.published)
        {
            let retire = ToRouter::Retire {
                function: pod.function_id(),
                pod: pod.uid(),
            };
            self.effects
                .push(Effect::Tell(Some(router.clone()), retire));
        }
    }

    pub fn router_left(&mut self, router: &Uid, now: Timestamp) {
        let gone = self.routers.connected.remove(router);
        self.add_up_load(gone.into_iter().flat_map(|gone| gone.load.into_keys()), now);
        self.functions
            .values_mut()
            .for_each(|function| _ = function.demand.remove(router));
        self.wake_awaiting(self.routers.awaited.keys().cloned().collect());
    }

    pub fn router_said(&mut self, router: &Uid, message: FromRouter, now: Timestamp) {
        let Some(entry) = self.routers.connected.get_mut(router) else {
            return;
        };
        match message {
            FromRouter::Want { function, pods } => self
                .named(&function)
                .into_iter()
                .for_each(|uid| self.want(router, &uid, pods, now)),
            FromRouter::Reject { pod, why } => self.retire(&pod, fault(why), now),
            FromRouter::Samples(samples) => samples
                .into_iter()
                .for_each(|sample| self.routes.count(sample)),
            FromRouter::Outcomes(outcomes) => {
                for outcome in outcomes {
                    self.note_outcome(outcome);
                }
            }
            FromRouter::Knows(versions) => {
                for (object, generation) in &versions {
                    match generation {
                        0 => entry.knows.remove(object),
                        _ => entry.knows.insert(object.clone(), *generation),
                    };
                }
                self.wake_awaiting(versions.into_iter().map(|(object, _)| object).collect());
            }
            FromRouter::Report {
                used,
                drained,
                load,
                called,
            } => {
                if entry
                    .reported
                    .replace(now)
                    .is_none_or(|last| age(last, now) >= SILENCE)
                {
                    entry.heard_since = Some(now);
                }
                self.note_load(router, load, now);
                for pod in used {
                    let function = self.pods.get_mut(&pod).map(|pod| {
                        pod.last_used = now;
                        pod.function.clone()
                    });
                    let function = function.or_else(|| self.named(&pod));
                    let Some(function) = function.and_then(|uid| self.functions.get_mut(&uid))
                    else {
                        continue;
                    };
                    function.last_active = now;
                }
                for id in called {
                    let Some(function) =
                        self.named(&id).and_then(|uid| self.functions.get_mut(&uid))
                    else {
                        continue;
                    };
                    function.load.used(now);
                    if function.load.is_sustained(now)
                        && matches!(&function.plan, Plan::Pool(plan) if plan.hybrid)
                    {
                        self.effects
                            .push(Effect::Wake(MachineId::Function, function.key.clone()));
                    }
                }
                for pod in drained {
                    let Some(pod) = self.pods.get_mut(&pod) else {
                        continue;
                    };
                    pod.drained_by.insert(router.clone());
                    let record = self
                        .functions
                        .get(&pod.function)
                        .map(|function| function.key.clone());
                    self.effects.extend(
                        record
                            .clone()
                            .filter(|_| !pod.is_pooled())
                            .map(|key| Effect::Wake(MachineId::Function, key)),
                    );
                    self.effects
                        .extend(record.map(|key| Effect::Wake(MachineId::Record, key)));
                    // A deleted pod has held its place under `concurrency` until now.
                    if pod.is_pooled() && pod.facts.terminating {
                        let function = pod.function.clone();
                        self.supply(&function, now);
                    }
                }
            }
        }
    }

    fn note_load(&mut self, router: &Uid, load: Vec<(Uid, u32)>, now: Timestamp) {
        let load: HashMap<_, _> = load
            .into_iter()
            .filter_map(|(id, calls)| Some((self.named(&id)?, calls)))
            .collect();
        let Some(entry) = self.routers.connected.get_mut(router) else {
            return;
        };
        let before = std::mem::replace(&mut entry.load, load.clone());
        self.add_up_load(before.into_keys().chain(load.into_keys()), now);
    }

    /// The UID of the function that a router means, if it is in the namespace that the router says.
    pub(super) fn named(&self, id: &str) -> Option<Uid> {
        let (namespace, uid) = id.split_once('/')?;
        self.functions
            .get_key_value(uid)
            .filter(|(_, function)| function.key.namespace == namespace)
            .map(|(uid, _)| uid.clone())
    }

    fn want(&mut self, router: &Uid, uid: &Uid, pods: u32, now: Timestamp) {
        let Some(function) = self.functions.get_mut(uid) else {
            return;
        };
        if pods > 0 || function.demand.contains_key(router) {
            function.last_active = now;
        }
        if pods == 0 {
            function.demand.remove(router);
            return;
        }
        if function.demand.is_empty() {
            function.waiting_since = now;
            // A new leader may not have come to it yet.
            self.effects.extend(
                (function.plan == Plan::Unknown)
                    .then(|| Effect::Wake(MachineId::Function, function.key.clone())),
            );
        }
        if function.demand.insert(router.clone(), pods).is_none() && !function.setbacks.is_empty() {
            // Its step keeps the time for the retry.
            self.effects
                .push(Effect::Wake(MachineId::Record, function.key.clone()));
        }
        self.supply(uid, now);
    }
}

fn fault(why: Rejection) -> Option<Problem> {
    match why {
        Rejection::Spent => None,
        Rejection::Unresponsive => Some(Problem::new(
            UNRESPONSIVE,
            "a call outlived its deadline and never returned",
        )),
        Rejection::Unreachable => Some(Problem::new(
            "Unreachable",
            "a router could not connect to the pod",
        )),
    }
}
