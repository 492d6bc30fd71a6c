//! Asks where partitions start and end.

use std::collections::BTreeMap;

use krafka::{
    Kafka, KrafkaError,
    consumer::{Consumer, IsolationLevel, TopicPartition},
};
use tokio::time::timeout;

use crate::queues::session::BROKER_TIMEOUT;

/// In place of a time, this asks for the end of a partition.
const LATEST: i64 = -1;

/// Where partitions with no committed offset start. "At the end, whenever that is" would skip what
/// was published while a consumer that had yet to commit was down.
pub async fn starts(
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
    let ends = ends(&reader, topic).await?;
    let Some(since) = since else {
        return Ok(Vec::new());
    };
    let firsts = offsets(&reader, topic, since).await?;
    let mut starts = Vec::new();
    for (partition, end) in ends {
        let first = firsts.get(&partition).copied().filter(|first| *first >= 0);
        starts.push((TopicPartition::new(topic, partition), first.unwrap_or(end)));
    }
    Ok(starts)
}

pub async fn ends(consumer: &Consumer, topic: &str) -> krafka::Result<BTreeMap<i32, i64>> {
    offsets(consumer, topic, LATEST).await
}

async fn offsets(
    consumer: &Consumer,
    topic: &str,
    time: i64,
) -> krafka::Result<BTreeMap<i32, i64>> {
    let request = consumer.offsets_for_times_for_topic(topic, time);
    // It may take two round trips: one to find the partitions' leaders, and one to ask them.
    let found = timeout(BROKER_TIMEOUT * 2, request).await;
    let found = found.map_err(|_| KrafkaError::Timeout {
        operation: "listing offsets".into(),
    })??;
    found
        .into_iter()
        .map(|(partition, offset)| Ok((partition, offset?)))
        .collect()
}
