//! Sends the outbox to the store, and has it delete the logs of deleted functions.

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::ensure;
use futures::future::join_all;
use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout_at};

use super::outbox::Outbox;
use crate::{
    api::Function,
    engine::{Cache, Writer},
    protocol::{
        logs::{LogId, encode},
        store::Right,
    },
    queries::{Settings, Shared, store::Store, watched},
    support::{Backoff, download::succeeded, kubernetes::uid, sha256, web},
};

/// The lines that come within this time share a write.
const GATHER: Duration = Duration::from_millis(200);
const WRITES_AT_ONCE: usize = 4;
/// A sweep lists every function, so deletions within this time share one.
const SWEEP_PAUSE: Duration = Duration::from_secs(5);
/// For one request.
const DEADLINE: Duration = Duration::from_secs(30);
/// How long its grant is good, which allows for clocks that differ.
const GRANT: Duration = Duration::from_secs(300);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const SLOWEST_RETRY: Duration = Duration::from_secs(30);

pub struct Sender {
    settings: Arc<Settings>,
    functions: Cache<Function>,
    store: Store,
    outbox: Arc<Outbox>,
    /// Whether the store may hold the log of a function that has gone.
    needs_sweep: Arc<AtomicBool>,
}

impl Sender {
    pub fn new(shared: &Shared, outbox: Arc<Outbox>) -> Self {
        Self {
            settings: shared.settings.clone(),
            functions: watched::functions(&shared.caches)
                .indexed(|it: &Function| vec![uid(&it.metadata).to_owned()]),
            store: Store::new(shared),
            outbox,
            // One may have gone while there was no leader.
            needs_sweep: AtomicBool::new(true).into(),
        }
    }

    fn subscribe(&self) {
        let outbox = self.outbox.clone();
        self.store.on_change(move || outbox.news.notify_one());
        let outbox = self.outbox.clone();
        let needs_sweep = self.needs_sweep.clone();
        self.functions.on_change(move |delta| {
            if delta.gone.is_some() {
                needs_sweep.store(true, Ordering::SeqCst);
                outbox.news.notify_one();
            }
        });
    }

    /// Never returns. Writes and sweeps take turns, so a sweep cannot delete the log of a function
    /// that is newer than its list.
    pub async fn run(&self, writer: &Writer) {
        self.subscribe();
        let mut backoff = Backoff::new(FIRST_RETRY, SLOWEST_RETRY);
        let mut next_sweep = Instant::now();
        loop {
            sleep(GATHER).await;
            if self.store.problem().is_some() {
                self.outbox.news.notified().await;
                continue;
            }
            let sent = self.send_waiting(writer).await;
            let mut swept = Ok(());
            if Instant::now() >= next_sweep && self.needs_sweep.swap(false, Ordering::SeqCst) {
                swept = self.sweep(writer).await;
                self.needs_sweep.fetch_or(swept.is_err(), Ordering::SeqCst);
                next_sweep = Instant::now() + SWEEP_PAUSE;
            }
            if let Err(error) = sent.and(swept) {
                tracing::warn!("cannot update the logs in the store: {error:#}");
                sleep(backoff.next()).await;
                continue;
            }
            backoff.reset();
            let news = self.outbox.news.notified();
            if self.needs_sweep.load(Ordering::SeqCst) {
                let _ = timeout_at(next_sweep, news).await;
            } else {
                news.await;
            }
        }
    }

    /// Gives one turn to each function that has lines now.
    async fn send_waiting(&self, writer: &Writer) -> anyhow::Result<()> {
        let waiting = self.outbox.count();
        if waiting == 0 {
            return Ok(());
        }
        let client = web::client_trusting(&self.settings.ca())?;
        for _ in 0..waiting.div_ceil(WRITES_AT_ONCE) {
            let writes = (0..WRITES_AT_ONCE).map(|_| self.send_next(&client, writer));
            for written in join_all(writes).await {
                written?;
            }
        }
        Ok(())
    }

    async fn send_next(&self, client: &web::Client, writer: &Writer) -> anyhow::Result<()> {
        let Some((log, lines)) = self.outbox.take() else {
            return Ok(());
        };
        // Its function has gone since the lines were read.
        if !self.functions.any(log.uid()) {
            self.needs_sweep.store(true, Ordering::SeqCst);
        }
        let right = Right::AppendLog {
            log: &log,
            until: grant_expiry(),
        };
        let sent = self.post(client, right, encode(&lines), writer).await;
        if sent.is_err() {
            self.outbox.add(&log, lines);
        }
        sent
    }

    /// The logs of all functions, those that cannot be read included.
    fn existing(&self) -> HashSet<LogId> {
        let functions = self.functions.identities();
        let ids = functions.iter();
        ids.filter_map(|(key, uid)| LogId::new(&key.namespace, uid))
            .collect()
    }

    async fn sweep(&self, writer: &Writer) -> anyhow::Result<()> {
        let body = serde_json::to_string(&self.existing())?;
        let right = Right::SweepLogs {
            sha256: &sha256(body.as_bytes()),
            until: grant_expiry(),
        };
        let client = web::client_trusting(&self.settings.ca())?;
        self.post(&client, right, body, writer).await
    }

    async fn post(
        &self,
        client: &web::Client,
        right: Right<'_>,
        body: String,
        writer: &Writer,
    ) -> anyhow::Result<()> {
        ensure!(writer.leads(), "this replica no longer leads");
        let url = right.url(&self.settings.namespace, &self.settings.store_key);
        succeeded(web::send(client.post(url).timeout(DEADLINE).body(body)).await?)?;
        Ok(())
    }
}

fn grant_expiry() -> i64 {
    (Timestamp::now() + GRANT).as_second()
}
