//! Moves the cluster on, and checks what must hold at every tick.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde_json::{Value, json};

use super::{cluster::Cluster, specs::CONCURRENCY};
use crate::{api::labels::LAST_GOOD, protocol::fetcher::PodState};

const TICK: Duration = Duration::from_millis(250);
/// Twenty seconds.
const QUIET_TICKS: u32 = 80;
const MOST_TICKS_TO_SETTLE: u32 = 2500;
/// Longer than a pool or a hybrid function remembers its calls.
const FORGETTING: Duration = Duration::from_secs(3 * 3600);

impl Cluster {
    pub async fn advance(&mut self) {
        self.tick += 1;
        *self.clock.lock() += TICK;
        self.node.run(&mut self.api, &mut self.rng);
        self.run_operators().await;
        self.run_fetchers();
        self.named.observe(&self.api, self.tick);
        self.run_router();
        let lost = self.node.delete_doomed(&mut self.api);
        // A new leader knows neither the last one's claims nor its pauses at once.
        if !self.is_in_handover() {
            assert!(
                lost.is_empty(),
                "claimed pods went with their pool: {lost:?}"
            );
            self.check_concurrency();
        }
    }

    pub async fn advance_by(&mut self, ticks: u32) {
        for _ in 0..ticks {
            self.advance().await;
        }
    }

    fn check_concurrency(&self) {
        let mut pods = BTreeMap::<_, usize>::new();
        for fetcher in self.node.fetchers.values().filter(|it| it.pooled) {
            if let PodState::Loading(claim) | PodState::Loaded(claim) = &fetcher.state {
                *pods.entry((&claim.function, &claim.revision)).or_default() += 1;
            }
        }
        let is_within = pods.values().all(|count| *count <= CONCURRENCY);
        assert!(is_within, "over concurrency: {pods:?}");
    }

    pub async fn settle(&mut self) {
        self.quieten().await;
        *self.clock.lock() += FORGETTING;
        self.quieten().await;
    }

    /// Runs with no faults until there has been no write or call for a while.
    async fn quieten(&mut self) {
        self.faults = 0.0;
        self.replicas.drain(..self.replicas.len() - 1);
        let began = self.tick;
        let mut last_activity = self.tick;
        while self.tick < last_activity + QUIET_TICKS {
            let version = self.api.version;
            self.advance().await;
            if self.api.version != version || self.router.is_busy() {
                last_activity = self.tick;
            }
            assert!(
                self.tick < began + MOST_TICKS_TO_SETTLE,
                "it does not settle: {:#?}",
                self.summary()
            );
        }
    }

    /// What a user could tell two clusters apart by, leaving out names, hashes, times and the
    /// record of failures.
    pub fn summary(&self) -> Vec<String> {
        // A function has a last good release only once it has loaded.
        let objects = self.api.objects.values();
        let objects = objects.filter(|it| it["metadata"]["labels"][LAST_GOOD].is_null());
        let mut all: Vec<_> = objects.map(describe).collect();
        all.sort();
        all
    }
}

fn describe(object: &Value) -> String {
    let labels = &object["metadata"]["labels"];
    let status = &object["status"];
    let conditions = status["conditions"].as_array().into_iter().flatten();
    let conditions: BTreeSet<_> = conditions
        .map(|it| format!("{}={}", it["type"], it["reason"]))
        .collect();
    let facts = json!([
        object["kind"],
        labels["executorType"],
        labels["managed"],
        object["spec"]["replicas"],
        status["phase"],
        status["endpoints"],
    ]);
    format!("{facts} {conditions:?}")
}
