//! A message of any broker, and how it becomes a call.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, header::CONTENT_TYPE};
use serde_json::{Map, Value};

use crate::{
    delivery::{
        Event,
        cloud_event::{CloudEvent, attribute},
        headers,
    },
    protocol::trigger::Subscription,
    support::kubernetes::Key,
};

const JSON: &str = "application/json";
/// On a call with a batch: how many messages it has. Fissile's runtimes go by it.
const BATCH_HEADER: &str = "x-fission-mqtrigger-batch";

#[derive(Clone, Default)]
pub struct Message {
    /// The same each time that it is delivered, if the broker has such a thing. Empty for an answer.
    pub id: String,
    /// Where it is in its topic or stream, for people.
    pub place: String,
    /// What the broker knows this delivery by.
    pub receipt: String,
    /// Those that share one are settled in order.
    pub group: Option<String>,
    pub key: Option<Bytes>,
    pub headers: Vec<(String, Bytes)>,
    /// `None` for Kafka's tombstone.
    pub body: Option<Bytes>,
    /// Whether some of its headers are notes on its failure, which it can do without.
    pub is_noted: bool,
    /// The broker's own fields of its record in a batch.
    pub record: Map<String, Value>,
}

impl Message {
    pub fn body(&self) -> &[u8] {
        self.body.as_deref().unwrap_or_default()
    }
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
fn request_headers(subscription: &Subscription, own: &[(String, Bytes)]) -> HeaderMap {
    let Subscription {
        name,
        topic,
        response_topic,
        error_topic,
        ..
    } = subscription;
    let content_type = match &*subscription.content_type {
        "" => JSON.to_owned(),
        given => given.to_owned(),
    };
    let connector = match &*subscription.broker {
        "nats-jetstream" => ["topic", "resptopic", "errortopic", "source-name"],
        _ => [
            "keda-topic",
            "keda-response-topic",
            "keda-error-topic",
            "keda-source-name",
        ],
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
        .chain([("content-type", &content_type)]);
    let settings = headers(settings.map(|(name, value)| (name, value.as_bytes())));
    let own = own.iter().filter(|(name, _)| !is_local(name));
    let mut all = headers(own.map(|(name, value)| (name.as_str(), &value[..])));
    for (name, value) in &settings {
        if !all.contains_key(name) || (name == CONTENT_TYPE && subscription.forces_content_type) {
            let _ = all.try_insert(name.clone(), value.clone());
        }
    }
    all
}

fn post(headers: HeaderMap, body: Bytes) -> Event {
    Event {
        method: Method::POST,
        target: "/".into(),
        headers,
        body,
    }
}

fn describe(subscription: &Subscription, type_: &str, id: &str, headers: &mut HeaderMap) {
    let trigger = &Key::new(&subscription.namespace, &subscription.name);
    let subject = &subscription.topic;
    CloudEvent {
        plural: "messagequeuetriggers",
        trigger,
        type_,
        id,
        subject,
        time: "",
    }
    .describe(headers);
}

/// The attributes of a message that is a binary-mode CloudEvent already, as the bindings for Kafka
/// and AMQP name them.
fn own_attributes(message: &Message) -> HeaderMap {
    let renamed = message.headers.iter().filter_map(|(name, value)| {
        let prefixes = ["ce_", "cloudEvents_", "cloudEvents:"];
        let name = prefixes.iter().find_map(|it| name.strip_prefix(it))?;
        Some((
            format!("ce-{name}"),
            attribute(str::from_utf8(value).ok()?)?,
        ))
    });
    let renamed = Vec::from_iter(renamed);
    headers(
        renamed
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_bytes())),
    )
}

pub fn event(subscription: &Subscription, message: &Message) -> Event {
    let mut headers = request_headers(subscription, &message.headers);
    if subscription.cloud_events {
        for (name, value) in &own_attributes(message) {
            let _ = headers.try_insert(name.clone(), value.clone());
        }
        let content_type = headers.get("content-type").map(|it| it.as_bytes());
        let is_structured =
            content_type.is_some_and(|it| it.starts_with(b"application/cloudevents"));
        if !is_structured && !headers.contains_key("ce-specversion") {
            describe(subscription, "queue.message", &message.id, &mut headers);
        }
    }
    post(headers, message.body.clone().unwrap_or_default())
}

pub fn batch_event(subscription: &Subscription, messages: &[&Message], body: String) -> Event {
    let mut headers = request_headers(subscription, &[]);
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(JSON));
    headers.insert(BATCH_HEADER, messages.len().into());
    if subscription.cloud_events {
        let ids = Vec::from_iter(messages.iter().map(|it| it.id.as_str())).join(" ");
        describe(
            subscription,
            "queue.batch",
            &crate::support::sha256(ids.as_bytes()),
            &mut headers,
        );
    }
    post(headers, body.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_with_any_number_of_headers_leaves_room_for_more() {
        let headers = (0..40_000).map(|it| (format!("h{it}"), Bytes::new()));
        let message = Message {
            headers: headers.collect(),
            ..Message::default()
        };
        assert!(
            event(&Subscription::default(), &message)
                .headers
                .try_reserve(100)
                .is_ok()
        );
    }

    #[test]
    fn a_message_that_is_a_cloud_event_keeps_its_attributes() {
        let subscription = Subscription {
            cloud_events: true,
            ..Subscription::default()
        };
        let with = |names: &[(&str, &'static str)]| {
            let headers = names
                .iter()
                .map(|(name, value)| ((*name).to_owned(), Bytes::from(*value)));
            event(
                &subscription,
                &Message {
                    id: "a b".into(),
                    headers: headers.collect(),
                    ..Message::default()
                },
            )
            .headers
        };
        assert_eq!(with(&[])["ce-id"], "a%20b");
        let own = with(&[("ce_specversion", "1.0"), ("ce_id", "é")]);
        assert!(own["ce-id"] == "%C3%A9" && !own.contains_key("ce-type"));
    }
}
