//! Messages as SQS and SNS have them.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use serde_json::{Map, Value, json};

use crate::{
    protocol::{durable::new_id, trigger::Subscription},
    queues::{message::Message, queue::Unpublished},
};

const MAX_ATTRIBUTES: usize = 10;
const MAX_NAME_BYTES: usize = 256;
/// An attribute of a message whose body is in base64, since both services take only text.
const ENCODING: &str = "Content-Transfer-Encoding";

fn text<'a>(value: &'a Value, field: &str) -> &'a str {
    value[field].as_str().unwrap_or_default()
}

fn attributes(of: &Value) -> impl Iterator<Item = (&String, &Value)> {
    of["MessageAttributes"].as_object().into_iter().flatten()
}

fn bytes(type_: &str, value: &str) -> Bytes {
    let decoded = type_
        .starts_with("Binary")
        .then(|| BASE64_STANDARD.decode(value).ok())
        .flatten();
    decoded.unwrap_or_else(|| value.into()).into()
}

/// What SNS wraps a message in, unless its subscription has raw delivery.
fn envelope(body: &str) -> Option<Value> {
    let envelope: Value = serde_json::from_str(body).ok()?;
    let is_one = envelope["Type"] == "Notification"
        && envelope["TopicArn"].is_string()
        && envelope["Message"].is_string();
    is_one.then_some(envelope)
}

pub fn read(received: &Value, subscription: &Subscription, arn: &str) -> Message {
    let id = text(received, "MessageId");
    let mut body = text(received, "Body").to_owned();
    let mut headers = Vec::new();
    for (name, it) in attributes(received) {
        let value = it["StringValue"]
            .as_str()
            .unwrap_or(text(it, "BinaryValue"));
        headers.push((name.clone(), bytes(text(it, "DataType"), value)));
    }
    if let Some(envelope) = subscription.option("unwrap").and_then(|_| envelope(&body)) {
        body = text(&envelope, "Message").to_owned();
        for (name, it) in attributes(&envelope) {
            headers.push((name.clone(), bytes(text(it, "Type"), text(it, "Value"))));
        }
        for (name, field) in [
            ("X-Amz-Sns-Topic-Arn", "TopicArn"),
            ("X-Amz-Sns-Message-Id", "MessageId"),
            ("X-Amz-Sns-Subject", "Subject"),
        ] {
            headers.extend(
                envelope[field]
                    .as_str()
                    .map(|it| (name.to_owned(), it.to_owned().into())),
            );
        }
    }
    let is_fifo = subscription.topic.ends_with(".fifo");
    Message {
        id: id.to_owned(),
        place: format!("message {id} of queue {}", subscription.topic),
        receipt: text(received, "ReceiptHandle").to_owned(),
        group: is_fifo.then(|| text(&received["Attributes"], "MessageGroupId").to_owned()),
        key: None,
        is_noted: false,
        headers,
        body: Some(body.into()),
        record: if subscription.batch.is_some() {
            record(received, subscription, arn)
        } else {
            Map::new()
        },
    }
}

/// The fields that Lambda's event has.
fn record(received: &Value, subscription: &Subscription, arn: &str) -> Map<String, Value> {
    let attribute = |(name, it): (&String, &Value)| {
        let mut attribute =
            json!({"dataType": it["DataType"], "stringListValues": [], "binaryListValues": []});
        match it["StringValue"].as_str() {
            Some(value) => attribute["stringValue"] = value.into(),
            None => attribute["binaryValue"] = it["BinaryValue"].clone(),
        }
        (name.clone(), attribute)
    };
    let fields = [
        ("receiptHandle", received["ReceiptHandle"].clone()),
        ("attributes", received["Attributes"].clone()),
        (
            "messageAttributes",
            attributes(received).map(attribute).collect(),
        ),
        ("md5OfBody", received["MD5OfBody"].clone()),
        ("eventSource", "aws:sqs".into()),
        ("eventSourceARN", arn.into()),
        ("awsRegion", subscription.option("region").into()),
    ];
    fields
        .into_iter()
        .map(|(name, value)| (name.to_owned(), value))
        .collect()
}

/// Text of the characters that XML has, which is all that either service takes.
fn as_text(bytes: &[u8]) -> Option<&str> {
    let is_allowed = |it: char| matches!(it, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..);
    str::from_utf8(bytes)
        .ok()
        .filter(|it| it.chars().all(is_allowed))
}

fn is_attribute_name(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    let first = name
        .split('.')
        .next()
        .unwrap_or_default()
        .to_ascii_lowercase();
    name.len() <= MAX_NAME_BYTES
        && name
            .split('.')
            .all(|part| !part.is_empty() && part.bytes().all(is_allowed))
        && !(name.contains('.') && ["aws", "amazon"].contains(&&*first))
}

pub struct Outgoing {
    body: String,
    /// By name: the type, which is String or Binary, and the value.
    attributes: BTreeMap<String, (&'static str, String)>,
    /// For a FIFO queue or topic: the group, and the id that tells it from a duplicate.
    order: Option<(String, String)>,
}

impl Outgoing {
    /// An answer loses the headers that do not fit. A failed message counts as too large, so that it
    /// is stored without its notes and with all that it came with.
    pub fn of(message: &Message, topic: &str) -> Result<Self, Unpublished> {
        let mut attributes = BTreeMap::new();
        let body = as_text(message.body()).map_or_else(
            || {
                attributes.insert(ENCODING.to_owned(), ("String", "base64".to_owned()));
                BASE64_STANDARD.encode(message.body())
            },
            str::to_owned,
        );
        for (name, value) in message
            .headers
            .iter()
            .filter(|(name, value)| is_attribute_name(name) && !value.is_empty())
        {
            if attributes.len() == MAX_ATTRIBUTES && message.is_noted {
                return Err(Unpublished::TooLarge);
            }
            if attributes.len() < MAX_ATTRIBUTES {
                let text = as_text(value).map(|it| ("String", it.to_owned()));
                attributes.insert(
                    name.clone(),
                    text.unwrap_or_else(|| ("Binary", BASE64_STANDARD.encode(value))),
                );
            }
        }
        let group = message.group.clone().unwrap_or_else(|| "fissile".into());
        Ok(Self {
            body,
            attributes,
            order: topic.ends_with(".fifo").then(|| (group, new_id())),
        })
    }

    pub fn for_sqs(self, url: &str) -> Value {
        let attribute = |(name, (type_, value))| {
            (
                name,
                json!({"DataType": type_, format!("{type_}Value"): value}),
            )
        };
        let attributes = Value::from_iter(self.attributes.into_iter().map(attribute));
        let mut input =
            json!({"QueueUrl": url, "MessageBody": self.body, "MessageAttributes": attributes});
        if let Some((group, id)) = self.order {
            input["MessageGroupId"] = group.into();
            input["MessageDeduplicationId"] = id.into();
        }
        input
    }

    pub fn for_sns(self, arn: &str) -> Vec<(String, String)> {
        let fixed = [
            ("Action", "Publish"),
            ("Version", "2010-03-31"),
            ("TopicArn", arn),
            ("Message", &self.body),
        ];
        let mut fields = Vec::from(fixed.map(|(name, value)| (name.to_owned(), value.to_owned())));
        for (number, (name, (type_, value))) in (1..).zip(self.attributes) {
            let entry = format!("MessageAttributes.entry.{number}");
            fields.push((format!("{entry}.Name"), name));
            fields.push((format!("{entry}.Value.DataType"), type_.to_owned()));
            fields.push((format!("{entry}.Value.{type_}Value"), value));
        }
        if let Some((group, id)) = self.order {
            fields.push(("MessageGroupId".into(), group));
            fields.push(("MessageDeduplicationId".into(), id));
        }
        fields
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_services_take_is_sent() {
        let names = ["ok", "AWS.x", "a b", ".a", "a..b"]
            .map(str::to_owned)
            .into_iter()
            .chain((0..20).map(|it| format!("x{it}")));
        let headers = names.map(|name| (name, Bytes::from_static(b"\0")));
        let answer = Message {
            headers: headers.collect(),
            body: Some(Bytes::from_static(b"\x01")),
            ..Message::default()
        };
        let sent = Outgoing::of(&answer, "out.fifo")
            .ok()
            .unwrap()
            .for_sqs("url");
        let attributes = sent["MessageAttributes"].as_object().unwrap();
        assert_eq!(
            Vec::from_iter(attributes.keys())[..3],
            [ENCODING, "ok", "x0"]
        );
        assert_eq!(
            (attributes.len(), &attributes["ok"]["BinaryValue"]),
            (10, &json!("AA=="))
        );
        assert_eq!(
            (&sent["MessageBody"], &sent["MessageGroupId"]),
            (&json!("AQ=="), &json!("fissile"))
        );
    }
}
