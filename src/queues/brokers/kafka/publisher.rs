//! Stores answers and failed messages in Kafka.

use std::{sync::Arc, time::Duration};

use krafka::{Kafka, KrafkaError, Record, admin::NewTopic, error::ErrorCode, producer::Producer};
use tokio::{sync::OnceCell, time::timeout};

use super::connect::connect;
use crate::protocol::trigger::Subscription;
use crate::queues::{
    message::Message,
    queue::{Publisher, Unpublished},
    session::{BROKER_TIMEOUT, FAILED_RETENTION},
};

/// Failed messages are few, and one partition keeps them in order.
const FAILED_PARTITIONS: i32 = 1;
/// Asks for the broker's own number of replicas.
const DEFAULT_REPLICAS: i16 = -1;
/// Whatever size the trigger's topic takes, the topic for its failed messages must.
const MAX_MESSAGE_BYTES: usize = 100 << 20;

pub struct TopicPublisher {
    subscription: Arc<Subscription>,
    /// Not the consumer's: a broker answers a connection's requests in order, so each record would
    /// wait for a fetch to end.
    kafka: OnceCell<Kafka>,
    /// Made when it is first needed, since a login that may only read cannot have one.
    producer: OnceCell<Producer>,
}

impl TopicPublisher {
    pub fn new(subscription: &Arc<Subscription>) -> Self {
        Self {
            subscription: subscription.clone(),
            kafka: OnceCell::new(),
            producer: OnceCell::new(),
        }
    }

    async fn kafka(&self) -> Result<&Kafka, String> {
        let connected = self.kafka.get_or_try_init(|| connect(&self.subscription));
        connected.await.map_err(|problem| problem.message)
    }

    async fn send(&self, kafka: &Kafka, record: Record) -> krafka::Result<()> {
        let build = || {
            kafka
                .producer()
                .linger(Duration::ZERO)
                .max_block(BROKER_TIMEOUT)
                .build()
        };
        let producer = self.producer.get_or_try_init(build).await?;
        producer.send(record).await.map(drop)
    }

    async fn create(kafka: &Kafka, topic: &str) -> krafka::Result<()> {
        let new = NewTopic::new(topic, FAILED_PARTITIONS, DEFAULT_REPLICAS)?
            .with_config("retention.ms", FAILED_RETENTION.as_millis().to_string())
            .with_config("max.message.bytes", MAX_MESSAGE_BYTES.to_string());
        let admin = kafka.admin();
        let outcomes = admin.create_topics([new], Default::default()).await?;
        outcomes.into_values().collect()
    }
}

#[async_trait::async_trait]
impl Publisher for TopicPublisher {
    async fn provide(&self, topic: &str) -> Result<(), String> {
        let kafka = self.kafka().await?;
        let Ok(outcome) = timeout(BROKER_TIMEOUT, Self::create(kafka, topic)).await else {
            return Err("the broker does not answer".into());
        };
        match outcome {
            Ok(())
            | Err(KrafkaError::Broker {
                code: ErrorCode::TopicAlreadyExists,
                ..
            }) => Ok(()),
            Err(error) => Err(error.to_string()),
        }
    }

    async fn publish(&self, topic: &str, message: &Message) -> Result<(), Unpublished> {
        let mut record = Record::new(topic, "");
        record.key = message.key.clone();
        record.value = message.body.clone();
        for (name, value) in &message.headers {
            record = record.header(name, value.clone());
        }
        let kafka = self.kafka().await.map_err(Unpublished::ForNow)?;
        match self.send(kafka, record).await {
            Ok(()) => Ok(()),
            Err(KrafkaError::Broker {
                code: ErrorCode::MessageTooLarge | ErrorCode::RecordListTooLarge,
                ..
            }) => Err(Unpublished::TooLarge),
            Err(error) => Err(Unpublished::ForNow(error.to_string())),
        }
    }
}
