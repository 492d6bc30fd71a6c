//! Kafka, as a member of a consumer group. Only offsets whose messages are settled are committed.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use krafka::{
    Kafka, KrafkaError, Record,
    admin::NewTopic,
    auth::{AuthConfig, TlsConfig},
    consumer::{
        AutoOffsetReset, Consumer, ConsumerRebalanceListener, ConsumerRecord, IsolationLevel,
        OffsetAndMetadata, TopicPartition,
    },
    error::ErrorCode,
    producer::Producer,
};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    BROKER_TIMEOUT, DRAIN, FAILED_RETENTION, Handler, LAG_PERIOD, Message, Publisher, Unpublished,
    lanes::Lanes, unreachable,
};
use crate::{
    api::common::Problem,
    protocol::trigger::{Login, Mechanism, Subscription},
    triggers::delivery::Courier,
};

/// Also how often offsets are committed, and so about how much is delivered twice after a crash.
const POLL: Duration = Duration::from_millis(200);
/// How long a consumer that has crashed keeps its partitions.
const SESSION: Duration = Duration::from_secs(10);
/// In place of a time, this asks for the end of a partition.
const LATEST: i64 = -1;
/// Lag is reported for this many partitions one by one; the rest are added to the last.
const REPORTED_PARTITIONS: i32 = 500;

struct Member {
    topic: String,
    lanes: Lanes<Outlet>,
    consumer: OnceLock<Weak<Consumer>>,
}

pub async fn session(
    subscription: &Arc<Subscription>,
    since: Option<i64>,
    courier: &Courier,
    stop: &CancellationToken,
) -> Result<(), Problem> {
    let explain = |error| match error {
        // The crate counts a certificate that is not trusted as a failure to log in.
        KrafkaError::Auth { message, .. } if message.contains("TLS handshake") => {
            unreachable(subscription, message)
        }
        KrafkaError::Auth { message, .. } => Problem::new("LoginRefused", message),
        KrafkaError::UnknownTopic { topic } => {
            Problem::new("TopicNotFound", format!("topic {topic} does not exist"))
        }
        KrafkaError::Config { message } => Problem::new("InvalidSettings", message),
        KrafkaError::Broker { .. } => Problem::new("SubscriptionRefused", error.to_string()),
        other => unreachable(subscription, other),
    };
    let Some(joined) = stop
        .run_until_cancelled(join(subscription, since, courier))
        .await
    else {
        return Ok(());
    };
    let (member, consumer) = joined.map_err(explain)?;
    let outcome = tokio::select! {
        outcome = member.pump(&consumer, stop) => outcome,
        outcome = member.watch_lag(&consumer, courier) => outcome,
    };
    let patience = if outcome.is_ok() {
        DRAIN
    } else {
        Duration::ZERO
    };
    member
        .commit(
            &member
                .lanes
                .close(|_| true, Instant::now() + patience)
                .await,
        )
        .await;
    let _ = timeout(BROKER_TIMEOUT, consumer.close()).await;
    outcome.map_err(explain)
}

fn security(subscription: &Subscription) -> AuthConfig {
    let login = match &subscription.login {
        Some(Login::Password {
            mechanism,
            user,
            password,
        }) => match mechanism {
            Mechanism::Plain => AuthConfig::sasl_plain(user, password.text()),
            Mechanism::ScramSha256 => AuthConfig::sasl_scram_sha256(user, password.text()),
            Mechanism::ScramSha512 => AuthConfig::sasl_scram_sha512(user, password.text()),
        },
        _ => AuthConfig::plaintext(),
    };
    let Some(tls) = &subscription.tls else {
        return login;
    };
    let config = tls.ca.iter().fold(TlsConfig::new(), |config, ca| {
        config.with_ca_cert_pem(ca.0.to_vec())
    });
    let identity = tls.identity.iter();
    login.with_tls(identity.fold(config, |config, (cert, key)| {
        config.with_client_cert_pem(cert.0.to_vec(), key.0.to_vec())
    }))
}

async fn join(
    subscription: &Arc<Subscription>,
    since: Option<i64>,
    courier: &Courier,
) -> krafka::Result<(Arc<Member>, Arc<Consumer>)> {
    let (topic, builder) = (
        &subscription.topic,
        Kafka::builder(subscription.servers.join(",")).client_id("fissile"),
    );
    // It is the broker's own setting that decides whether a missing topic is made.
    let builder = builder
        .allow_auto_create_topics(true)
        .connect_timeout(BROKER_TIMEOUT);
    let kafka = builder.security(security(subscription)).connect().await?;
    let producer = kafka
        .producer()
        .linger(Duration::ZERO)
        .max_block(BROKER_TIMEOUT)
        .build()
        .await?;
    let lanes = Lanes::new(Handler::new(
        subscription,
        courier,
        Outlet {
            kafka: kafka.clone(),
            producer,
        },
    ));
    let member = Arc::new(Member {
        topic: topic.clone(),
        lanes,
        consumer: OnceLock::new(),
    });
    let consumer = kafka
        .consumer(&subscription.group)
        .enable_auto_commit(false)
        .initial_offsets(starts(&kafka, topic, since).await?)
        // For a partition that is added later, or whose offset has been deleted by retention.
        .auto_offset_reset(AutoOffsetReset::Earliest)
        .isolation_level(IsolationLevel::ReadCommitted)
        .fetch_max_bytes(8 << 20)
        .max_poll_records(500)
        // Or what was fetched for a full lane would keep the others from being fetched. Pausing bounds it.
        .max_buffered_records(0)
        .session_timeout(SESSION)
        .heartbeat_interval(SESSION / 5)
        .rebalance_listener(Listener(member.clone()));
    let consumer = Arc::new(consumer.build().await?);
    let _ = member.consumer.set(Arc::downgrade(&consumer));
    consumer.subscribe([topic]).await?;
    Ok((member, consumer))
}

/// Where partitions with no committed offset start. "At the end, whenever that is" would skip what was published
/// while a consumer that had yet to commit was down.
async fn starts(
    kafka: &Kafka,
    topic: &str,
    since: Option<i64>,
) -> krafka::Result<Vec<(TopicPartition, i64)>> {
    let reader = kafka
        .consumer_without_group()
        .isolation_level(IsolationLevel::ReadCommitted)
        .build()
        .await?;
    // In this order, so that a message which comes in between is not passed.
    let ends = offsets(&reader, topic, LATEST).await?;
    let Some(since) = since else {
        return Ok(Vec::new());
    };
    let firsts = offsets(&reader, topic, since).await?;
    let start = |(partition, end): (i32, i64)| {
        let first = firsts.get(&partition).copied().filter(|first| *first >= 0);
        (TopicPartition::new(topic, partition), first.unwrap_or(end))
    };
    Ok(ends.into_iter().map(start).collect())
}

async fn offsets(
    consumer: &Consumer,
    topic: &str,
    time: i64,
) -> krafka::Result<BTreeMap<i32, i64>> {
    let found = timeout(
        BROKER_TIMEOUT * 2,
        consumer.offsets_for_times_for_topic(topic, time),
    )
    .await;
    let found = found.map_err(|_| KrafkaError::Timeout {
        operation: "listing offsets".into(),
    })??;
    found
        .into_iter()
        .map(|(partition, offset)| Ok((partition, offset?)))
        .collect()
}

impl Member {
    /// It polls however slow the function is, so the group never takes it for dead.
    async fn pump(&self, consumer: &Consumer, stop: &CancellationToken) -> krafka::Result<()> {
        let (mut committed, mut last_commit) = (BTreeMap::new(), Instant::now());
        while !stop.is_cancelled() {
            match consumer.poll(POLL).await {
                // It can return at once and without yielding, as when every lane is full.
                Ok(records) if records.is_empty() => sleep(POLL / 20).await,
                Ok(records) => records
                    .into_iter()
                    .for_each(|it| self.lanes.push(it.partition, it.offset, read(it))),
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
        let Some(consumer) = self
            .consumer
            .get()
            .and_then(Weak::upgrade)
            .filter(|_| !settled.is_empty())
        else {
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
        let outcome = timeout(BROKER_TIMEOUT, consumer.commit_offsets(offsets)).await;
        matches!(
            outcome.map(|it| it.inspect_err(|error| tracing::warn!("cannot commit: {error}"))),
            Ok(Ok(()))
        )
    }

    /// Returns when the broker has not answered three times in a row. A change of a partition's leader is shorter.
    async fn watch_lag(&self, consumer: &Consumer, courier: &Courier) -> krafka::Result<()> {
        let mut failures = 0;
        loop {
            match offsets(consumer, &self.topic, LATEST).await {
                Err(error) if failures >= 2 => return Err(error),
                Err(_) => failures += 1,
                Ok(ends) => {
                    let (positions, held, mut lag) = (
                        consumer.lag().await,
                        self.lanes.unsettled(),
                        BTreeMap::new(),
                    );
                    for (assigned, found) in positions {
                        let partition = assigned.partition();
                        if let Some((end, next)) = ends
                            .get(&partition)
                            .zip(held.get(&partition).copied().or(found.position))
                        {
                            *lag.entry(partition.min(REPORTED_PARTITIONS)).or_default() +=
                                (end - next).max(0).unsigned_abs();
                        }
                    }
                    let joined = consumer.group_metadata().await.is_some();
                    courier.reporter.note(|progress| {
                        progress.lag = lag;
                        progress.source = joined.then_some(Ok(())).or(progress.source.take());
                    });
                    failures = 0;
                }
            }
            sleep(LAG_PERIOD).await;
        }
    }
}

fn read(record: ConsumerRecord) -> Message {
    Message {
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
    }
}

struct Listener(Arc<Member>);

impl ConsumerRebalanceListener for Listener {
    async fn on_partitions_assigned<'a>(&'a self, _: &'a [TopicPartition]) {}

    async fn on_partitions_revoked<'a>(&'a self, revoked: &'a [TopicPartition]) {
        let is_among = |partition| revoked.iter().any(|it| it.partition() == partition);
        self.0
            .commit(&self.0.lanes.close(is_among, Instant::now() + DRAIN).await)
            .await;
    }

    /// Another member may have them already, so nothing is committed.
    async fn on_partitions_lost<'a>(&'a self, lost: &'a [TopicPartition]) {
        self.0
            .lanes
            .close(
                |partition| lost.iter().any(|it| it.partition() == partition),
                Instant::now(),
            )
            .await;
    }
}

struct Outlet {
    kafka: Kafka,
    producer: Producer,
}

impl Publisher for Outlet {
    async fn provide(&self, topic: &str) -> Result<(), String> {
        /// Asks for the broker's own number of replicas.
        const DEFAULT: i16 = -1;
        /// Whatever size the trigger's topic takes, this one must.
        const MAX_BYTES: &str = "104857600";
        let create = async {
            let new = NewTopic::new(topic, 1, DEFAULT)?
                .with_config("retention.ms", FAILED_RETENTION.as_millis().to_string())
                .with_config("max.message.bytes", MAX_BYTES);
            self.kafka
                .admin()
                .create_topics([new], Default::default())
                .await?
                .into_values()
                .collect()
        };
        match timeout(BROKER_TIMEOUT, create).await {
            Ok(
                Ok(())
                | Err(KrafkaError::Broker {
                    code: ErrorCode::TopicAlreadyExists,
                    ..
                }),
            ) => Ok(()),
            Ok(Err(error)) => Err(error.to_string()),
            Err(_) => Err("the broker does not answer".into()),
        }
    }

    async fn publish(&self, topic: &str, message: &Message) -> Result<(), Unpublished> {
        let mut record = Record::new(topic, "");
        (record.key, record.value) = (message.key.clone(), message.body.clone());
        let record = message
            .headers
            .iter()
            .fold(record, |record, (name, value)| {
                record.header(name, value.clone())
            });
        self.producer
            .send(record)
            .await
            .map(drop)
            .map_err(|error| match error {
                KrafkaError::Broker {
                    code: ErrorCode::MessageTooLarge | ErrorCode::RecordListTooLarge,
                    ..
                } => Unpublished::TooLarge,
                other => Unpublished::ForNow(other.to_string()),
            })
    }
}
