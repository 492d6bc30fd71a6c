//! Reads pods' logs from the API server into the outbox, within bounds.

use std::{io, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, api::LogParams};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{sleep, timeout},
};

use super::{endings::Read, outbox::Outbox};
use crate::{
    protocol::logs::{Line, LogId, MAX_TAIL_LINES, Reader},
    support::{Backoff, kubernetes::Key, shares::Shares},
};

/// Logs that are being followed. Each is a connection that may last for a pod's grace period.
const FOLLOWED: usize = 256;
const FOLLOWED_PER_NAMESPACE: usize = 32;
/// Reads of what a log holds now, which are over in moments.
const SNAPSHOTS: usize = 32;
const SNAPSHOTS_PER_NAMESPACE: usize = 8;
/// A node that does not answer must not hold a slot for long.
const SNAPSHOT_DEADLINE: Duration = Duration::from_secs(10);
/// A pod on a lost node stays for ever.
const FOLLOW_DEADLINE: Duration = Duration::from_secs(3600);
/// The longest wait for a slot to follow a pod, after which it has most likely gone.
const FOLLOW_WAIT: Duration = Duration::from_secs(30);
const MAX_LINE_BYTES: usize = 8 << 10;
/// For one request. The API's `limitBytes` is no use: it cuts off the newest lines.
const MAX_READ_BYTES: usize = 4 << 20;
/// A log that is over that is opened again at this many lines from its end. containerd counts each
/// 16 KiB of a longer line as one, so these fit.
const FEWER_LINES: i64 = 200;
/// Requests for one log, be it that they fail or that they are over the limit.
const TRIES: usize = 4;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(1);
const GAP: &str = "[fissile: the pod printed too much, and lines may be missing here]";

/// The container whose log is read, and the log that its lines go to.
#[derive(Clone)]
pub struct Source {
    pub pod: Key,
    pub container: String,
    pub log: LogId,
    /// The version that it runs, or empty.
    pub version: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Present,
    PresentAndFuture,
    PreviousRun,
}

/// A bound on all namespaces together, of which each has only a share.
struct Slots {
    all: Arc<Semaphore>,
    shares: Shares<String>,
}

impl Slots {
    fn new(all: usize, each: usize) -> Self {
        Self {
            all: Semaphore::new(all).into(),
            shares: Shares::new(each),
        }
    }

    async fn take(&self, source: &Source) -> [Option<OwnedSemaphorePermit>; 2] {
        let share = self.shares.take(source.pod.namespace.clone()).await;
        [share, self.all.clone().acquire_owned().await.ok()]
    }
}

pub struct Readers {
    client: Client,
    outbox: Arc<Outbox>,
    followed: Slots,
    snapshots: Slots,
}

impl Readers {
    pub fn new(client: Client, outbox: Arc<Outbox>) -> Self {
        Self {
            client,
            outbox,
            followed: Slots::new(FOLLOWED, FOLLOWED_PER_NAMESPACE),
            snapshots: Slots::new(SNAPSHOTS, SNAPSHOTS_PER_NAMESPACE),
        }
    }

    pub async fn read(&self, source: &Source, read: Read) {
        match read {
            Read::ToTheEnd => self.follow(source).await,
            // The kubelet may restart the container at any moment, which turns its present log
            // into the previous one. In this order, one of the two reads has it.
            Read::AfterExit => {
                self.snapshot(source, &[Part::Present, Part::PreviousRun])
                    .await;
            }
        }
    }

    /// With no slot free, what the log holds now is saved first.
    async fn follow(&self, source: &Source) {
        let mut slot = timeout(Duration::ZERO, self.followed.take(source)).await;
        if slot.is_err() {
            self.snapshot(source, &[Part::Present]).await;
            slot = timeout(FOLLOW_WAIT, self.followed.take(source)).await;
        }
        if slot.is_ok() {
            self.copy(source, Part::PresentAndFuture, FOLLOW_DEADLINE)
                .await;
        }
    }

    async fn snapshot(&self, source: &Source, parts: &[Part]) {
        let _slot = self.snapshots.take(source).await;
        for part in parts {
            self.copy(source, *part, SNAPSHOT_DEADLINE).await;
        }
    }

    async fn copy(&self, source: &Source, part: Part, deadline: Duration) {
        let copied = timeout(deadline, self.copy_with_retries(source, part)).await;
        if let Err(error) = copied.unwrap_or_else(|late| Err(late.into())) {
            tracing::info!(pod = %source.pod, "its log may not be kept whole: {error:#}");
        }
    }

    async fn copy_with_retries(&self, source: &Source, part: Part) -> anyhow::Result<()> {
        let mut params = LogParams {
            container: Some(source.container.clone()),
            follow: part == Part::PresentAndFuture,
            previous: part == Part::PreviousRun,
            tail_lines: Some(MAX_TAIL_LINES as i64),
            timestamps: true,
            ..Default::default()
        };
        let mut backoff = Backoff::new(FIRST_RETRY, SLOWEST_RETRY);
        for _ in 1..TRIES {
            match self.copy_once(source, &params).await {
                Ok(()) => return Ok(()),
                Err(error) if error.downcast_ref().is_some_and(is_over_budget) => {
                    params.tail_lines = Some(FEWER_LINES);
                }
                Err(_) => sleep(backoff.next()).await,
            }
        }
        self.copy_once(source, &params).await
    }

    async fn copy_once(&self, source: &Source, params: &LogParams) -> anyhow::Result<()> {
        let pods = Api::<Pod>::namespaced(self.client.clone(), &source.pod.namespace);
        let stream = match pods.log_stream(&source.pod.name, params).await {
            // The container has had no such run, or the pod has gone.
            Err(kube::Error::Api(status)) if matches!(status.code, 400 | 404) => return Ok(()),
            stream => Box::pin(stream?),
        };
        let mut reader = Reader::new(stream, &source.pod.name, MAX_LINE_BYTES)
            .of_version(&source.version)
            .with_budget(MAX_READ_BYTES);
        let mut last_time = None;
        loop {
            match reader.next().await {
                Ok(Some(line)) => {
                    last_time = Some(line.time);
                    self.outbox.add(&source.log, [line]);
                    // A buffer full of short lines must not keep the thread from a cold start.
                    tokio::task::consume_budget().await;
                }
                Ok(None) => return Ok(()),
                Err(error) => {
                    if is_over_budget(&error)
                        && let Some(time) = last_time
                    {
                        self.outbox.add(&source.log, [gap(source, time)]);
                    }
                    return Err(error.into());
                }
            }
        }
    }
}

fn is_over_budget(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::QuotaExceeded
}

fn gap(source: &Source, time: jiff::Timestamp) -> Line {
    Line {
        time,
        pod: source.pod.name.as_str().into(),
        version: source.version.as_str().into(),
        position: u32::MAX,
        repeat: 0,
        text: GAP.to_owned(),
    }
}

#[cfg(test)]
mod tests;
