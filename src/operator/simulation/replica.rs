//! One real operator, with watches that the simulation feeds and requests that it answers.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::combinators::BoxBody;
use jiff::Timestamp;
use kube::{Client, client::Body};
use serde_json::from_value;
use tokio::sync::{mpsc, oneshot};

use super::api_server::{ApiServer, key};
use crate::{
    operator::assembly::Operator,
    queries::testing::settings,
    support::{
        clock::Clock,
        kubernetes::{Change, Key},
    },
};

/// Longer than any run, so that a replica which has been replaced still believes that it leads.
const TERM: Duration = Duration::from_secs(86_400);

pub type Answer = Response<BoxBody<Bytes, Infallible>>;
pub type Reply = oneshot::Sender<Answer>;

pub struct Replica {
    pub id: u64,
    pub operator: Operator,
    pub requests: mpsc::UnboundedReceiver<(Request<Body>, Reply)>,
    /// It crashes right after this many more writes.
    pub writes_left: Option<u32>,
    /// For each kind that it watches, how much of the API server's log it has seen.
    pub cursors: BTreeMap<String, usize>,
    /// By the index of its driver: when each object is to be stepped.
    pub due: BTreeMap<(usize, Key), Timestamp>,
    /// Whether its watches have delivered anything since that was last asked.
    pub has_news: bool,
}

impl Replica {
    pub fn start(id: u64, api: &ApiServer, clock: Clock) -> Self {
        let (sender, requests) = mpsc::unbounded_channel();
        let service = tower::service_fn(move |request| {
            let (reply, answer) = oneshot::channel();
            let _ = sender.send((request, reply));
            answer
        });
        let client = Client::new(service, "system");
        let mut replica = Self {
            id,
            operator: Operator::new(settings(), client, clock.clone()).unwrap(),
            requests,
            writes_left: None,
            cursors: BTreeMap::new(),
            due: BTreeMap::new(),
            has_news: false,
        };
        for kind in replica.operator.shared.caches.kinds() {
            replica.relist(&kind, api);
        }
        let operator = &replica.operator;
        operator.begin_to_lead(tokio::time::Instant::now() + TERM);
        for driver in &operator.controllers.drivers {
            driver.waker().start();
            driver.waker().keys(driver.keys());
        }
        replica
    }

    /// All events since the cursor are lost.
    pub fn relist(&mut self, kind: &str, api: &ApiServer) {
        let caches = &self.operator.shared.caches;
        for object in api.list(kind) {
            caches.feed(kind, || Change::Applied(object.clone()));
        }
        caches.feed(kind, || Change::Listed(api.list(kind).map(key).collect()));
        let end = api.log.get(kind).map_or(0, Vec::len);
        self.cursors.insert(kind.to_owned(), end);
        self.has_news = true;
    }

    pub fn catch_up(&mut self, kind: &str, api: &ApiServer) {
        let Some(log) = api.log.get(kind) else { return };
        let cursor = self.cursors.get_mut(kind).unwrap();
        for entry in &log[*cursor..] {
            self.operator.shared.caches.feed(kind, || {
                if entry.is_deletion {
                    Change::Deleted(from_value(entry.object["metadata"].clone()).unwrap())
                } else {
                    Change::Applied(entry.object.clone())
                }
            });
            self.has_news = true;
        }
        *cursor = log.len();
    }

    pub fn is_up_to_date(&self, api: &ApiServer) -> bool {
        let mut logs = api.log.iter();
        logs.all(|(kind, log)| self.cursors[kind] == log.len())
    }

    pub fn collect_wakes(&mut self, now: Timestamp) {
        for (index, driver) in self.operator.controllers.drivers.iter().enumerate() {
            for key in driver.waker().take() {
                self.due.insert((index, key), now);
            }
        }
    }

    /// An object that nothing has woken, and that has set no timer, must have nothing to write.
    pub fn check_watches_are_complete(&self, now: Timestamp) {
        // A record keeps the time for its function's retries, and is about to pass that on.
        let is_next = |key: &Key| {
            self.due
                .iter()
                .any(|((_, due), at)| due == key && *at <= now)
        };
        for (index, driver) in self.operator.controllers.drivers.iter().enumerate() {
            for key in driver.keys() {
                if !self.due.contains_key(&(index, key.clone())) && !is_next(&key) {
                    let writes = driver.pending_writes(&key);
                    let name = driver.name();
                    assert!(writes.is_empty(), "{name} {key} was not woken: {writes:?}");
                }
            }
        }
    }
}
