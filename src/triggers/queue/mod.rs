//! What happens to a message, whatever its broker. It is acknowledged only once [`Handler::settle`] has returned.

mod jetstream;
mod kafka;
mod lanes;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderName, Method};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::delivery::{Courier, Event, Policy, answered, backoff, headers};
use crate::{
    api::common::Problem,
    protocol::trigger::{Broker, Subscription},
};

/// How long calls in flight get to end when a consumer stops or loses a partition. The rest are delivered again.
const DRAIN: Duration = Duration::from_secs(25);
/// How often the broker is asked for the lag, which also shows that it is there.
const LAG_PERIOD: Duration = Duration::from_secs(2);
const BROKER_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the topic that is made for failed messages keeps them.
const FAILED_RETENTION: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Clone, Default)]
struct Message {
    /// Where it is in its topic or stream, for people.
    place: String,
    key: Option<Bytes>,
    headers: Vec<(String, Bytes)>,
    /// `None` for Kafka's tombstone.
    body: Option<Bytes>,
}

enum Unpublished {
    /// Another try would not help.
    TooLarge,
    ForNow(String),
}

trait Publisher: Send + Sync + 'static {
    /// Returns once the broker has stored it.
    fn publish(
        &self,
        topic: &str,
        message: &Message,
    ) -> impl Future<Output = Result<(), Unpublished>> + Send;

    /// Makes a topic for failed messages, unless it exists.
    fn provide(&self, topic: &str) -> impl Future<Output = Result<(), String>> + Send;
}

/// Subscribes again after any failure, until told to stop.
pub async fn consume(subscription: Subscription, courier: Courier, stop: &CancellationToken) {
    let (subscription, mut backoff) = (Arc::new(subscription), backoff());
    while !stop.is_cancelled() {
        let began = Instant::now();
        let outcome = match &subscription.broker {
            Broker::Kafka { since } => kafka::session(&subscription, *since, &courier, stop).await,
            Broker::JetStream { stream, ack_wait } => {
                jetstream::session(&subscription, stream.as_deref(), *ack_wait, &courier, stop)
                    .await
            }
        };
        if let Err(problem) = outcome {
            tracing::warn!(reason = problem.reason, "{problem}");
            courier
                .reporter
                .note(|progress| (progress.lag, progress.stall) = Default::default());
            courier.reporter.source(Err(problem));
        }
        if began.elapsed() > DRAIN {
            backoff.reset();
        }
        stop.run_until_cancelled(sleep(backoff.next())).await;
    }
}

fn unreachable(subscription: &Subscription, cause: impl std::fmt::Display) -> Problem {
    Problem::new(
        "BrokerUnreachable",
        format!("{}: {cause}", subscription.servers.join(",")),
    )
}

/// Whether a header is about one hop or one publication, and so must not travel with a message or an answer.
fn is_local(name: &str) -> bool {
    const NAMES: [&str; 10] = [
        "connection",
        "content-length",
        "date",
        "expect",
        "host",
        "keep-alive",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    ];
    let name = name.to_ascii_lowercase();
    NAMES.contains(&&*name)
        || ["x-fission-", "x-fissile-", "proxy-"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
}

/// The headers are those of Fission's own consumer and of KEDA's connector. A message's own win over the latter.
fn event(subscription: &Subscription, message: &Message) -> Event {
    let Subscription {
        name,
        topic,
        response_topic,
        error_topic,
        content_type,
        ..
    } = subscription;
    let connector = match subscription.broker {
        Broker::Kafka { .. } => [
            "keda-topic",
            "keda-response-topic",
            "keda-error-topic",
            "keda-source-name",
        ],
        Broker::JetStream { .. } => ["topic", "resptopic", "errortopic", "source-name"],
    };
    let fission = [
        "x-fission-mqtrigger-topic",
        "x-fission-mqtrigger-resptopic",
        "x-fission-mqtrigger-errortopic",
    ];
    let values = [topic, response_topic, error_topic, name];
    let settings = connector
        .into_iter()
        .zip(values)
        .chain(fission.into_iter().zip(values));
    let own: Vec<_> = message
        .headers
        .iter()
        .filter(|(name, _)| !is_local(name))
        .collect();
    let mut all = headers(own.iter().map(|(name, value)| (name.as_str(), &value[..])));
    let settings = headers(
        settings
            .chain([("content-type", content_type)])
            .map(|(name, value)| (name, value.as_bytes())),
    );
    for (name, value) in &settings {
        if !all.contains_key(name) {
            _ = all.try_insert(HeaderName::clone(name), value.clone());
        }
    }
    Event {
        method: Method::POST,
        target: "/".into(),
        headers: all,
        body: message.body.clone().unwrap_or_default(),
    }
}

struct Handler<P> {
    subscription: Arc<Subscription>,
    courier: Courier,
    publisher: P,
}

/// Counts a message as in flight, also if its call is abandoned.
struct InFlight<'a>(&'a Courier);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0
            .reporter
            .note(|progress| progress.in_flight = progress.in_flight.saturating_sub(1));
    }
}

impl<P: Publisher> Handler<P> {
    fn new(subscription: &Arc<Subscription>, courier: &Courier, publisher: P) -> Arc<Self> {
        Arc::new(Self {
            subscription: subscription.clone(),
            courier: courier.clone(),
            publisher,
        })
    }

    /// Returns when the function has succeeded and its answer is stored, or the message has been set aside.
    async fn settle(&self, message: &Message) {
        self.courier
            .reporter
            .note(|progress| progress.in_flight += 1);
        let _counted = InFlight(&self.courier);
        let outcome = match self.call(message).await {
            Ok(said) => Ok(said),
            Err(cause) => {
                let said = format!(
                    "{}: {cause}; {}",
                    message.place,
                    self.set_aside(message, &cause).await
                );
                tracing::warn!("{said}");
                Err(said)
            }
        };
        self.courier.reporter.delivered(outcome);
    }

    async fn call(&self, message: &Message) -> Result<String, String> {
        let Subscription {
            response_topic,
            retries,
            ..
        } = &*self.subscription;
        let keep_answer = !response_topic.is_empty();
        let policy = Policy {
            retries: *retries,
            at_least_once: true,
            give_up: None,
            keep_answer,
        };
        let answer = self
            .courier
            .deliver(&event(&self.subscription, message), policy)
            .await?;
        if keep_answer {
            let headers = answer
                .headers
                .iter()
                .filter(|(name, _)| !is_local(name.as_str()));
            let headers = headers
                .map(|(name, value)| (name.to_string(), Bytes::copy_from_slice(value.as_bytes())));
            let answer = Message {
                key: message.key.clone(),
                headers: headers.collect(),
                body: Some(answer.body),
                place: String::new(),
            };
            if !self.store(response_topic, &answer).await {
                return Err("the function's answer is too large for respTopic".into());
            }
        }
        Ok(answered(answer.status))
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
        let mut noted = message.clone();
        noted
            .headers
            .retain(|(name, _)| notes.iter().all(|(note, _)| name != note));
        noted.headers.extend(
            notes.map(|(name, text)| (name.to_owned(), Bytes::copy_from_slice(text.as_bytes()))),
        );
        // The notes may be just what makes it too large.
        while !self.store(error_topic, &noted).await && !self.store(error_topic, message).await {
            self.courier.stalled(
                "PublishFailed",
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
            // First, or a broker that makes topics by itself would give this one its usual short retention. The topic
            // may be there although this login may not make one.
            let is_own = topic == self.subscription.failed_topic;
            let not_made = if is_own {
                self.publisher.provide(topic).await.err()
            } else {
                None
            };
            match self.publisher.publish(topic, message).await {
                Ok(()) => return true,
                Err(Unpublished::TooLarge) => return false,
                Err(Unpublished::ForNow(cause)) => {
                    let message = match not_made {
                        Some(cause) => {
                            format!("cannot make {topic}: {cause}; make it, or name an errorTopic")
                        }
                        None => format!("cannot publish to {topic}: {cause}"),
                    };
                    self.courier.stalled("PublishFailed", message);
                }
            }
            sleep(backoff.next()).await;
        }
    }
}
