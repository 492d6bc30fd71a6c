//! Membership of the group: polls for messages, commits offsets and gives up partitions.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use krafka::{
    Kafka,
    consumer::{
        AutoOffsetReset, Consumer, ConsumerRebalanceListener, ConsumerRecord, IsolationLevel,
        OffsetAndMetadata, TopicPartition,
    },
};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    connect::{connect, explain},
    lanes::Lanes,
    offsets,
    publisher::TopicPublisher,
};
use crate::{
    api::common::Problem,
    delivery::Reporter,
    queues::{
        handler::Handler,
        message::Message,
        session::{BROKER_TIMEOUT, DRAIN, LAG_PERIOD, Session},
    },
};

/// Also how often offsets are committed, and so about how much is delivered twice after a crash.
const POLL: Duration = Duration::from_millis(200);
/// How long a consumer that has crashed keeps its partitions.
const SESSION_TIMEOUT: Duration = Duration::from_secs(10);
/// Several may be lost before the session times out.
const HEARTBEAT_PERIOD: Duration = Duration::from_secs(2);
/// A poll can return at once and without yielding, as when every lane is full.
const EMPTY_POLL_PAUSE: Duration = Duration::from_millis(10);
/// These two bound the memory that one poll takes.
const MAX_FETCH_BYTES: i32 = 8 << 20;
const MAX_POLL_RECORDS: i32 = 500;
/// So many unanswered requests in a row outlast a change of a partition's leader.
const MAX_LAG_FAILURES: u32 = 3;
/// Lag is reported for this many partitions one by one; the rest are added to the last.
const REPORTED_PARTITIONS: i32 = 500;

struct Member {
    topic: String,
    lanes: Lanes,
    consumer: OnceLock<Weak<Consumer>>,
}

pub async fn consume(session: &Session, stop: &CancellationToken) -> Result<(), Problem> {
    let subscription = &session.subscription;
    let joining = async {
        let kafka = connect(subscription).await?;
        let joined = join(&kafka, session).await;
        joined.map_err(|error| explain(subscription, error))
    };
    let Some(joined) = stop.run_until_cancelled(joining).await else {
        return Ok(());
    };
    let (member, consumer) = joined?;
    let outcome = tokio::select! {
        outcome = member.pump(&consumer, stop) => outcome,
        outcome = member.watch_lag(&consumer, &session.courier.reporter) => outcome,
    };
    let deadline = match outcome {
        Ok(()) => Instant::now() + DRAIN,
        Err(_) => Instant::now(),
    };
    let settled = member.lanes.close(|_| true, deadline).await;
    member.commit(&settled).await;
    let _ = timeout(BROKER_TIMEOUT, consumer.close()).await;
    outcome.map_err(|error| explain(subscription, error))
}

async fn join(kafka: &Kafka, session: &Session) -> krafka::Result<(Arc<Member>, Arc<Consumer>)> {
    let subscription = &session.subscription;
    let topic = &subscription.topic;
    let handler = Handler::new(session, Arc::new(TopicPublisher::new(subscription)));
    let lanes = Lanes::new(handler, session);
    let member = Arc::new(Member {
        topic: topic.clone(),
        lanes,
        consumer: OnceLock::new(),
    });
    let consumer = kafka
        .consumer(&subscription.group)
        .enable_auto_commit(false)
        .initial_offsets(offsets::starts(kafka, topic, subscription.created).await?)
        // For a partition that is added later, or whose offset has been deleted by retention.
        .auto_offset_reset(AutoOffsetReset::Earliest)
        .isolation_level(IsolationLevel::ReadCommitted)
        .fetch_max_bytes(MAX_FETCH_BYTES)
        .max_poll_records(MAX_POLL_RECORDS)
        // Or what was fetched for a full lane would keep the others from being fetched. Pausing
        // bounds it.
        .max_buffered_records(0)
        .session_timeout(SESSION_TIMEOUT)
        .heartbeat_interval(HEARTBEAT_PERIOD)
        .rebalance_listener(Listener(member.clone()));
    let consumer = Arc::new(consumer.build().await?);
    let _ = member.consumer.set(Arc::downgrade(&consumer));
    consumer.subscribe([topic]).await?;
    Ok((member, consumer))
}

impl Member {
    /// It polls however slow the function is, so the group never takes it for dead.
    async fn pump(&self, consumer: &Consumer, stop: &CancellationToken) -> krafka::Result<()> {
        let mut committed = BTreeMap::new();
        let mut last_commit = Instant::now();
        while !stop.is_cancelled() {
            match consumer.poll(POLL).await {
                Ok(records) if records.is_empty() => sleep(EMPTY_POLL_PAUSE).await,
                Ok(records) => {
                    for record in records {
                        self.lanes
                            .push(record.partition, record.offset, read(record));
                    }
                }
                Err(error) if error.is_retriable() => sleep(POLL).await,
                Err(error) => return Err(error),
            }
            for (partition, full) in self.lanes.are_full() {
                if full {
                    consumer.pause(&self.topic, &[partition]).await;
                } else {
                    consumer.resume(&self.topic, &[partition]).await;
                }
            }
            let settled = self.lanes.settled();
            if settled != committed && last_commit.elapsed() >= POLL {
                last_commit = Instant::now();
                if self.commit(&settled).await {
                    committed = settled;
                }
            }
        }
        Ok(())
    }

    /// A commit that fails loses nothing: the next covers it, or the messages come again.
    async fn commit(&self, settled: &BTreeMap<i32, i64>) -> bool {
        if settled.is_empty() {
            return true;
        }
        let Some(consumer) = self.consumer.get().and_then(Weak::upgrade) else {
            return true;
        };
        let offsets: Vec<_> = settled
            .iter()
            .map(|(partition, offset)| {
                (
                    TopicPartition::new(&self.topic, *partition),
                    OffsetAndMetadata::new(*offset),
                )
            })
            .collect();
        match timeout(BROKER_TIMEOUT, consumer.commit_offsets(offsets)).await {
            Ok(Ok(())) => true,
            Ok(Err(error)) => {
                tracing::warn!("cannot commit: {error}");
                false
            }
            Err(_) => false,
        }
    }

    /// Reports the lag, until the broker stops answering.
    async fn watch_lag(&self, consumer: &Consumer, reporter: &Reporter) -> krafka::Result<()> {
        let mut failures = 0;
        loop {
            match offsets::ends(consumer, &self.topic).await {
                Ok(ends) => {
                    failures = 0;
                    let lag = self.lag(consumer, &ends).await;
                    let joined = consumer.group_metadata().await.is_some();
                    reporter.note(|progress| {
                        progress.lag = lag;
                        if joined {
                            progress.source = Some(Ok(()));
                        }
                    });
                }
                Err(error) => {
                    failures += 1;
                    if failures >= MAX_LAG_FAILURES {
                        return Err(error);
                    }
                }
            }
            sleep(LAG_PERIOD).await;
        }
    }

    /// The messages that are not settled, by partition.
    async fn lag(&self, consumer: &Consumer, ends: &BTreeMap<i32, i64>) -> BTreeMap<i32, u64> {
        let positions = consumer.lag().await;
        let unsettled = self.lanes.unsettled();
        let mut lag = BTreeMap::new();
        for (assigned, found) in positions {
            let partition = assigned.partition();
            if let Some(end) = ends.get(&partition)
                && let Some(next) = unsettled.get(&partition).copied().or(found.position)
            {
                let behind = (end - next).max(0).unsigned_abs();
                *lag.entry(partition.min(REPORTED_PARTITIONS)).or_default() += behind;
            }
        }
        lag
    }
}

fn read(record: ConsumerRecord) -> Message {
    Message {
        id: format!("{}/{}/{}", record.topic, record.partition, record.offset),
        place: format!(
            "offset {} of partition {} of {}",
            record.offset, record.partition, record.topic
        ),
        key: record.key,
        headers: record
            .headers
            .into_iter()
            .map(|(name, value)| (name, value.unwrap_or_default()))
            .collect(),
        body: record.value,
        ..Message::default()
    }
}

struct Listener(Arc<Member>);

impl ConsumerRebalanceListener for Listener {
    async fn on_partitions_assigned<'a>(&'a self, _: &'a [TopicPartition]) {}

    async fn on_partitions_revoked<'a>(&'a self, revoked: &'a [TopicPartition]) {
        let is_among = |partition| revoked.iter().any(|it| it.partition() == partition);
        let settled = self.0.lanes.close(is_among, Instant::now() + DRAIN).await;
        self.0.commit(&settled).await;
    }

    /// Another member may have them already, so nothing is committed.
    async fn on_partitions_lost<'a>(&'a self, lost: &'a [TopicPartition]) {
        let is_among = |partition| lost.iter().any(|it| it.partition() == partition);
        self.0.lanes.close(is_among, Instant::now()).await;
    }
}
