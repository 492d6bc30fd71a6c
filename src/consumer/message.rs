//! A message of any broker, and how it becomes a call.

use bytes::Bytes;
use http::Method;

use crate::{
    delivery::{Event, headers},
    protocol::trigger::{Broker, Subscription},
};

#[derive(Clone, Default)]
pub struct Message {
    /// Where it is in its topic or stream, for people.
    pub place: String,
    pub key: Option<Bytes>,
    pub headers: Vec<(String, Bytes)>,
    /// `None` for Kafka's tombstone.
    pub body: Option<Bytes>,
}

/// Whether a header is about one hop or one publication, and so must not travel with a message or
/// an answer.
pub fn is_local(name: &str) -> bool {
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
    const PREFIXES: [&str; 3] = ["x-fission-", "x-fissile-", "proxy-"];
    let name = name.to_ascii_lowercase();
    NAMES.contains(&name.as_str()) || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// The headers are those of Fission's own consumer and of KEDA's connector. A message's own win
/// over the latter.
pub fn event(subscription: &Subscription, message: &Message) -> Event {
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
        .chain(fission.into_iter().zip(values))
        .chain([("content-type", content_type)]);
    let settings = headers(settings.map(|(name, value)| (name, value.as_bytes())));
    let own = message.headers.iter().filter(|(name, _)| !is_local(name));
    let mut all = headers(own.map(|(name, value)| (name.as_str(), &value[..])));
    for (name, value) in &settings {
        if !all.contains_key(name) {
            let _ = all.try_insert(name.clone(), value.clone());
        }
    }
    Event {
        method: Method::POST,
        target: "/".into(),
        headers: all,
        body: message.body.clone().unwrap_or_default(),
    }
}
