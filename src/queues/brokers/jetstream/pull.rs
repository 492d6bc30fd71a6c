//! Pulls messages, and tells the server what has become of them.

use std::{sync::Arc, time::Duration};

use async_nats::jetstream::{self, AckKind, consumer::PullConsumer};
use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};

use super::{
    connect::{bind, connect, filter, find_stream, refusal},
    publisher::StreamPublisher,
};
use crate::{
    api::common::Problem,
    protocol::trigger::Subscription,
    queues::{
        message::Message,
        queue::{Publisher, Queue, Unpublished},
        session::unreachable,
    },
};

/// A request that expires at 0 would never.
const SHORTEST_WAIT: Duration = Duration::from_millis(1);

pub struct Nats {
    subscription: Arc<Subscription>,
    consumer: PullConsumer,
    publisher: StreamPublisher,
}

impl Nats {
    /// The client connects again by itself.
    pub async fn open(subscription: &Arc<Subscription>) -> Result<Self, Problem> {
        let context = jetstream::new(connect(subscription).await?);
        let stream = find_stream(&context, subscription, subscription.option("stream")).await?;
        Ok(Self {
            subscription: subscription.clone(),
            consumer: bind(&stream, subscription).await?,
            publisher: StreamPublisher {
                context,
                source: stream.cached_info().config.clone(),
            },
        })
    }

    async fn pull(&self, most: usize, wait: Duration) -> Result<Vec<Message>, async_nats::Error> {
        // A request for several that may wait would keep the first until the last had come.
        if most > 1 {
            let there = self.consumer.fetch().max_messages(most).messages().await?;
            let there: Vec<_> = there.map_ok(|it| read(&it)).try_collect().await?;
            if !there.is_empty() {
                return Ok(there);
            }
        }
        let request = self
            .consumer
            .batch()
            .max_messages(1)
            .expires(wait.max(SHORTEST_WAIT));
        let next = request.messages().await?.next().await.transpose()?;
        Ok(next.iter().map(read).collect())
    }

    async fn reply(&self, receipts: &[&str], kind: AckKind) -> Result<(), Problem> {
        let client = self.publisher.context.client();
        for receipt in receipts {
            let sent = client.publish((*receipt).to_owned(), kind.into()).await;
            sent.map_err(|error| unreachable(&self.subscription, error))?;
        }
        Ok(())
    }
}

#[async_trait]
impl Publisher for Nats {
    async fn publish(&self, subject: &str, message: &Message) -> Result<(), Unpublished> {
        self.publisher.publish(subject, message).await
    }

    async fn provide(&self, subject: &str) -> Result<(), String> {
        self.publisher.provide(subject).await
    }
}

#[async_trait]
impl Queue for Nats {
    async fn receive(&self, most: usize, wait: Duration) -> Result<Vec<Message>, Problem> {
        self.pull(most, wait)
            .await
            .map_err(|error| unreachable(&self.subscription, error))
    }

    async fn acknowledge(&self, receipts: &[&str]) -> Result<(), Problem> {
        self.reply(receipts, AckKind::Ack).await
    }

    async fn release(&self, receipts: &[&str]) -> Result<(), Problem> {
        self.reply(receipts, AckKind::Nak(None)).await
    }

    async fn extend(&self, receipts: &[&str]) -> Result<(), Problem> {
        self.reply(receipts, AckKind::Progress).await
    }

    async fn lag(&self, _: u64) -> Result<u64, Problem> {
        let info = self.consumer.get_info().await;
        let info = info.map_err(|error| unreachable(&self.subscription, error))?;
        let subjects = filter(&info.config);
        if subjects != filter(&self.consumer.cached_info().config) {
            return Err(refusal(
                &self.subscription,
                format!("it now reads {subjects}"),
            ));
        }
        Ok(info.num_pending + info.num_ack_pending as u64)
    }

    fn lease(&self) -> Option<Duration> {
        Some(self.consumer.cached_info().config.ack_wait)
    }

    async fn close(&self) {
        let _ = self.publisher.context.client().flush().await;
    }
}

fn read(taken: &jetstream::Message) -> Message {
    let mut headers = Vec::new();
    if let Some(map) = &taken.headers {
        for (name, values) in map.iter() {
            for value in values {
                headers.push((name.to_string(), Bytes::from(value.to_string())));
            }
        }
    }
    let (stream, sequence) = taken
        .info()
        .map(|it| (it.stream, it.stream_sequence))
        .unwrap_or_default();
    Message {
        id: format!("{stream}/{sequence}"),
        place: format!("message {sequence} of stream {stream}"),
        receipt: taken.reply.as_deref().unwrap_or_default().to_owned(),
        headers,
        body: Some(taken.payload.clone()),
        ..Message::default()
    }
}
