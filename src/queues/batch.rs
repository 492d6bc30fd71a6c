//! Several messages in one call. They have the form of Lambda's SQS event whatever the broker, and
//! the answer can name those that failed as Lambda's does.

use std::collections::BTreeSet;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value, json};

use super::message::Message;

/// Of the messages in one call, unless one alone has more. It is Lambda's own limit.
const MAX_BYTES: usize = 6 << 20;

/// The first messages that fit one call, and the rest.
pub fn split(messages: &[Message]) -> (&[Message], &[Message]) {
    let mut bytes = 0;
    let fitting = messages.iter().take_while(|message| {
        bytes += message.body().len();
        bytes <= MAX_BYTES
    });
    messages.split_at(fitting.count().max(1).min(messages.len()))
}

fn record(message: &Message, broker: &str) -> Value {
    let mut attributes = Map::new();
    for (name, value) in &message.headers {
        let attribute = match str::from_utf8(value) {
            Ok(text) => json!({"dataType": "String", "stringValue": text}),
            Err(_) => json!({"dataType": "Binary", "binaryValue": BASE64_STANDARD.encode(value)}),
        };
        attributes.insert(name.clone(), attribute);
    }
    let mut record = json!({"messageId": message.id, "eventSource": broker, "attributes": {}, "messageAttributes": attributes});
    match str::from_utf8(message.body()) {
        Ok(text) => record["body"] = text.into(),
        Err(_) => {
            record["body"] = BASE64_STANDARD.encode(message.body()).into();
            record["isBase64Encoded"] = true.into();
        }
    }
    if let Some(key) = &message.key {
        record["key"] = BASE64_STANDARD.encode(key).into();
    }
    for (name, value) in &message.record {
        record[name] = value.clone();
    }
    record
}

pub fn body(messages: &[&Message], broker: &str) -> String {
    json!({"Records": Vec::from_iter(messages.iter().map(|it| record(it, broker)))}).to_string()
}

/// The ids that a 2xx answer names as failed. If it cannot be told which are meant, all are.
pub fn failures<'a>(answer: &[u8], messages: &[&'a Message]) -> BTreeSet<&'a str> {
    let all = BTreeSet::from_iter(messages.iter().map(|it| it.id.as_str()));
    let answer: Value = serde_json::from_slice(answer).unwrap_or_default();
    let named = match &answer["batchItemFailures"] {
        Value::Null => return BTreeSet::new(),
        Value::Array(items) => items,
        _ => return all,
    };
    let known = |item: &Value| all.get(item["itemIdentifier"].as_str()?).copied();
    named
        .iter()
        .map(known)
        .collect::<Option<_>>()
        .unwrap_or(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(id: &str, body: &[u8]) -> Message {
        Message {
            id: id.into(),
            body: Some(body.to_vec().into()),
            ..Message::default()
        }
    }

    #[test]
    fn an_answer_fails_those_that_it_names_or_all_if_it_is_unclear() {
        let (a, b) = (message("a", b""), message("b", b""));
        for (answer, failed) in [
            ("", ""),
            ("done", ""),
            (r#"{"batchItemFailures": null}"#, ""),
            (r#"{"batchItemFailures": []}"#, ""),
            (r#"{"batchItemFailures": [{"itemIdentifier": "b"}]}"#, "b"),
            (r#"{"batchItemFailures": [{"itemIdentifier": "c"}]}"#, "ab"),
            (r#"{"batchItemFailures": [{"id": "b"}]}"#, "ab"),
            (r#"{"batchItemFailures": "b"}"#, "ab"),
        ] {
            assert_eq!(
                String::from_iter(failures(answer.as_bytes(), &[&a, &b])),
                failed,
                "{answer}"
            );
        }
    }

    #[test]
    fn bytes_that_are_no_text_arrive_and_large_messages_go_apart() {
        let sent: Value = serde_json::from_str(&body(&[&message("a", b"\xff")], "kafka")).unwrap();
        assert_eq!(sent["Records"][0]["body"], "/w==");
        assert_eq!(sent["Records"][0]["isBase64Encoded"], true);
        let large = [7, 3, 3, 1].map(|mebibytes| message("", &vec![0; mebibytes << 20]));
        assert_eq!([split(&large).0.len(), split(&large[1..]).0.len()], [1, 2]);
    }
}
