//! The routers, and what each has said. One that cannot be heard from is never taken to be idle.

use std::{
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
    time::Duration,
};

use jiff::Timestamp;

use super::{effect::Topic, life::Stage, member::Member};
use crate::{
    protocol::{
        Uid,
        fetcher::Blob,
        router::{REPORT_PERIOD, ToRouter},
    },
    support::{clock::age, kubernetes::Key},
};

/// How long a router may go without a report and still count as heard.
const SILENCE: Duration = REPORT_PERIOD.saturating_mul(4);
/// The generation by which a router says that it has dropped an object.
const DROPPED: i64 = 0;

#[derive(Default)]
pub(super) struct Roster {
    /// Router pods that are Ready, and so may have calls.
    pub expected: Vec<(Uid, SocketAddr)>,
    pub secret: Blob,
    pub connected: BTreeMap<Uid, Router>,
    /// By the UID of the route or record.
    pub awaited: BTreeMap<Uid, Awaited>,
}

/// A step that waits for routers to have this generation of its object.
pub(super) struct Awaited {
    pub generation: i64,
    pub topic: Topic,
    pub key: Key,
}

#[derive(Default)]
pub(super) struct Router {
    reported: Option<Timestamp>,
    /// When its reports began, or resumed after a silence.
    heard_since: Option<Timestamp>,
    /// Calls in flight or waiting at its last report, by function.
    pub load: BTreeMap<Uid, u32>,
    /// The generation that it has of each route and record.
    knows: HashMap<Uid, i64>,
}

impl Router {
    pub fn note_report(&mut self, now: Timestamp) {
        if self.reported.is_none_or(|last| age(last, now) >= SILENCE) {
            self.heard_since = Some(now);
        }
        self.reported = Some(now);
    }

    fn has(&self, object: &Uid, generation: i64) -> bool {
        self.knows
            .get(object)
            .is_some_and(|known| *known >= generation)
    }
}

impl Roster {
    fn all_connected(&self) -> bool {
        self.expected
            .iter()
            .all(|(router, _)| self.connected.contains_key(router))
    }

    pub fn announcement(&self) -> ToRouter {
        ToRouter::Routers {
            secret: self.secret.clone(),
            ready: self.expected.clone(),
        }
    }

    pub fn heard_until(&self, now: Timestamp) -> Option<Timestamp> {
        if !self.all_connected() {
            return None;
        }
        // A router that has yet to report is the least, as `None`.
        let earliest = self.connected.values().map(|router| router.reported).min();
        earliest.unwrap_or(Some(now))
    }

    pub fn all_heard(&self, now: Timestamp) -> bool {
        self.heard_until(now)
            .is_some_and(|heard| age(heard, now) < SILENCE)
    }

    pub fn all_heard_since(&self, now: Timestamp) -> Option<Timestamp> {
        if !self.all_heard(now) {
            return None;
        }
        self.connected
            .values()
            .filter_map(|router| router.heard_since)
            .max()
    }

    /// Routers know much the same, so they share the text of each UID.
    pub fn note_known(&mut self, router: &Uid, object: &Uid, generation: i64) {
        let mut routers = self.connected.values();
        let shared = routers.find_map(|it| it.knows.get_key_value(object));
        let object = shared.map_or(object, |(uid, _)| uid).clone();
        let Some(router) = self.connected.get_mut(router) else {
            return;
        };
        if generation == DROPPED {
            router.knows.remove(&object);
        } else {
            router.knows.insert(object, generation);
        }
    }

    pub fn all_know(&self, object: &Uid, generation: i64) -> bool {
        self.all_connected()
            && !self.connected.is_empty()
            && self
                .connected
                .values()
                .all(|router| router.has(object, generation))
    }

    pub fn have_drained(&self, pod: &Member) -> bool {
        if pod.stage != Stage::Draining {
            return false;
        }
        let all_said_so = self.all_connected()
            && self
                .connected
                .keys()
                .all(|router| pod.drained_by.contains(router));
        !pod.published || all_said_so
    }

    /// The function's calls in flight or waiting, at all routers.
    pub fn calls(&self, function: &Uid) -> u32 {
        self.connected
            .values()
            .filter_map(|router| router.load.get(function).copied())
            .fold(0, u32::saturating_add)
    }
}
