//! What happens to a message, whatever its broker. It is acknowledged only once [`Handler::settle`]
//! says that it is done.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    batch,
    message::{Message, batch_event, event, is_local},
    queue::{Publisher, Unpublished},
    session::{BROKER_TIMEOUT, Session},
};
use crate::{
    api::reason::Reason,
    delivery::{Answer, Courier, Policy, Reporter, backoff},
    protocol::trigger::Subscription,
};

/// A broker that is short of disk may hold a publisher for as long as that lasts.
const PUBLISH_TIMEOUT: Duration = Duration::from_secs(30);
const NAMED: &str = "the function named it in batchItemFailures";

#[must_use]
#[derive(Debug, PartialEq)]
pub enum Settlement {
    Done,
    /// The broker must deliver it again.
    Postponed,
}

pub struct Handler {
    subscription: Arc<Subscription>,
    courier: Courier,
    publisher: Arc<dyn Publisher>,
}

/// Counts messages as in flight, also if their call is abandoned.
struct InFlight<'a>(&'a Reporter, u32);

impl<'a> InFlight<'a> {
    fn begin(reporter: &'a Reporter, messages: &[Message]) -> Self {
        let count = u32::try_from(messages.len()).unwrap_or_default();
        reporter.note(|progress| progress.in_flight += count);
        Self(reporter, count)
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0
            .note(|progress| progress.in_flight = progress.in_flight.saturating_sub(self.1));
    }
}

impl Handler {
    pub fn new(session: &Session, publisher: Arc<dyn Publisher>) -> Arc<Self> {
        Arc::new(Self {
            subscription: session.subscription.clone(),
            courier: session.courier.clone(),
            publisher,
        })
    }

    /// Returns when each has succeeded and its answer is stored, or it has been set aside, or when
    /// `stop` finds one waiting for a retry.
    pub async fn settle(&self, mut messages: &[Message], stop: &CancellationToken) -> Settlement {
        let _in_flight = InFlight::begin(&self.courier.reporter, messages);
        while let [first, others @ ..] = messages {
            let (settled, rest) = if self.subscription.batch.is_some() {
                let (batch, rest) = batch::split(messages);
                (self.settle_batch(batch, stop).await, rest)
            } else {
                (self.settle_one(first, stop).await, others)
            };
            if settled.is_none() {
                return Settlement::Postponed;
            }
            messages = rest;
        }
        Settlement::Done
    }

    fn policy(&self) -> Policy {
        Policy {
            retries: self.subscription.retries,
            delays: self.subscription.delays,
            at_least_once: true,
            give_up: None,
            keep_answer: !self.subscription.response_topic.is_empty(),
        }
    }

    async fn settle_one(&self, message: &Message, stop: &CancellationToken) -> Option<()> {
        let event = event(&self.subscription, message);
        let outcome = match self
            .courier
            .deliver_until(&event, self.policy(), stop)
            .await?
        {
            Ok(answer) => self.respond(message, answer).await,
            Err(cause) => Err(cause),
        };
        self.conclude(message, outcome).await;
        Some(())
    }

    /// Each attempt has only those that have failed so far.
    async fn settle_batch(&self, messages: &[Message], stop: &CancellationToken) -> Option<()> {
        let mut open = Vec::from_iter(messages);
        let mut backoff = backoff();
        let mut failures = 0;
        let outcome = loop {
            let outcome = self.try_batch(&mut open, stop).await?;
            failures += 1;
            if open.is_empty() || failures > self.subscription.retries {
                break outcome;
            }
            let cause = outcome.err().unwrap_or_else(|| NAMED.into());
            self.courier
                .stalled(Reason::Retrying, format!("{cause}; it is tried again"));
            let pause = self
                .subscription
                .delays
                .map_or_else(|| backoff.next(), |it| it.after(failures));
            stop.run_until_cancelled(sleep(pause)).await?;
        };
        // One message may have failed the whole call, and must take no other with it.
        let is_unclear = outcome.is_err() && open.len() > 1;
        for message in open {
            let mut alone = vec![message];
            let outcome = if is_unclear {
                self.try_batch(&mut alone, stop).await?
            } else {
                outcome.clone()
            };
            if !alone.is_empty() {
                self.conclude(message, Err(outcome.err().unwrap_or_else(|| NAMED.into())))
                    .await;
            }
        }
        Some(())
    }

    /// Leaves in `open` those that have failed. It is an error if the whole call has.
    async fn try_batch(
        &self,
        open: &mut Vec<&Message>,
        stop: &CancellationToken,
    ) -> Option<Result<(), String>> {
        let body = batch::body(open, &self.subscription.broker);
        let event = batch_event(&self.subscription, open, body);
        let policy = Policy {
            retries: 0,
            keep_answer: true,
            ..self.policy()
        };
        let answer = match self.courier.deliver_until(&event, policy, stop).await? {
            Ok(answer) => answer,
            Err(cause) => return Some(Err(cause)),
        };
        let failed = batch::failures(&answer.body, open);
        let (failed, done): (Vec<&Message>, Vec<&Message>) =
            open.iter().partition(|it| failed.contains(it.id.as_str()));
        if let Some(first) = done.first() {
            let summary = match self.respond(first, answer).await {
                Ok(summary) => summary,
                Err(cause) => return Some(Err(cause)),
            };
            for _ in &done {
                self.courier.reporter.delivered(Ok(summary.clone()));
            }
        }
        *open = failed;
        Some(Ok(()))
    }

    async fn conclude(&self, message: &Message, outcome: Result<String, String>) {
        let outcome = match outcome {
            Ok(summary) => Ok(summary),
            Err(cause) => {
                let fate = self.set_aside(message, &cause).await;
                let summary = format!("{}: {cause}; {fate}", message.place);
                tracing::warn!(trigger = self.subscription.name, "{summary}");
                Err(summary)
            }
        };
        self.courier.reporter.delivered(outcome);
    }

    /// Stores the function's answer, if the trigger has a topic for it.
    async fn respond(&self, message: &Message, answer: Answer) -> Result<String, String> {
        let summary = answer.summary();
        let response_topic = &self.subscription.response_topic;
        if !response_topic.is_empty() {
            let mut headers = Vec::new();
            for (name, value) in &answer.headers {
                if !is_local(name.as_str()) {
                    headers.push((name.to_string(), Bytes::copy_from_slice(value.as_bytes())));
                }
            }
            let answer = Message {
                key: message.key.clone(),
                headers,
                body: Some(answer.body),
                group: message.group.clone(),
                ..Message::default()
            };
            if !self.store(response_topic, &answer).await {
                return Err("the function's answer is too large for respTopic".into());
            }
        }
        Ok(summary)
    }

    /// Says what became of the message.
    async fn set_aside(&self, message: &Message, cause: &str) -> String {
        let Subscription {
            topic,
            error_topic,
            failed_topic,
            ..
        } = &*self.subscription;
        let (error_topic, fate) = match (error_topic.as_str(), failed_topic.as_str()) {
            ("", "") => return "it was passed over, as failedMessages is drop".into(),
            ("", own) => (own, format!("it is kept in {own}")),
            (named, _) => (named, "it went to errorTopic".into()),
        };
        let notes = [
            ("MessageSource", &**topic),
            ("X-Fissile-Place", &message.place),
            ("X-Fissile-Error", cause),
        ];
        let mut noted = Message {
            is_noted: true,
            ..message.clone()
        };
        for (name, text) in notes {
            noted.headers.retain(|(existing, _)| existing != name);
            let value = Bytes::copy_from_slice(text.as_bytes());
            noted.headers.push((name.to_owned(), value));
        }
        // The notes may be just what makes it too large.
        while !self.store(error_topic, &noted).await && !self.store(error_topic, message).await {
            self.courier.stalled(
                Reason::PublishFailed,
                format!("{} is too large for {error_topic}", message.place),
            );
            sleep(BROKER_TIMEOUT).await;
        }
        fate
    }

    /// Tries until the broker has it. False if it is too large.
    async fn store(&self, topic: &str, message: &Message) -> bool {
        let mut backoff = backoff();
        loop {
            // First, or a broker that makes topics by itself would give this one its usual short
            // retention. The topic may be there although this login may not make one.
            let is_own = topic == self.subscription.failed_topic;
            let not_made = if is_own {
                timeout(PUBLISH_TIMEOUT, self.publisher.provide(topic))
                    .await
                    .ok()
                    .and_then(Result::err)
            } else {
                None
            };
            let stored = timeout(PUBLISH_TIMEOUT, self.publisher.publish(topic, message)).await;
            match stored.unwrap_or_else(|_| Err(Unpublished::ForNow("it does not answer".into()))) {
                Ok(()) => return true,
                Err(Unpublished::TooLarge) => return false,
                Err(Unpublished::ForNow(cause)) => {
                    let message = match not_made {
                        Some(cause) => {
                            format!("cannot make {topic}: {cause}; make it, or name an errorTopic")
                        }
                        None => format!("cannot publish to {topic}: {cause}"),
                    };
                    self.courier.stalled(Reason::PublishFailed, message);
                }
            }
            sleep(backoff.next()).await;
        }
    }
}
