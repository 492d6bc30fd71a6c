//! Stores answers and failed messages in JetStream.

use async_nats::{
    HeaderMap, HeaderName, HeaderValue,
    jetstream::{Context, stream},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;

use crate::queues::{
    message::Message,
    queue::{Publisher, Unpublished},
    session::FAILED_RETENTION,
};

pub struct StreamPublisher {
    pub context: Context,
    /// The stream that is read. One that is made for its failed messages is stored as safely.
    pub source: stream::Config,
}

#[async_trait::async_trait]
impl Publisher for StreamPublisher {
    async fn provide(&self, subject: &str) -> Result<(), String> {
        if self.context.stream_by_subject(subject).await.is_ok() {
            return Ok(());
        }
        let config = stream::Config {
            name: subject.replace('.', "_"),
            description: Some(format!(
                "Messages of stream {} that failed, kept by Fissile",
                self.source.name
            )),
            subjects: vec![subject.to_owned()],
            max_age: FAILED_RETENTION,
            storage: self.source.storage,
            num_replicas: self.source.num_replicas,
            ..Default::default()
        };
        match self.context.create_stream(config).await {
            Ok(_) => Ok(()),
            Err(error) => Err(error.to_string()),
        }
    }

    async fn publish(&self, subject: &str, message: &Message) -> Result<(), Unpublished> {
        let headers = nats_headers(&message.headers);
        let body = message.body.clone().unwrap_or_default();
        if wire_size(&headers) + body.len() > self.context.client().server_info().max_payload {
            return Err(Unpublished::TooLarge);
        }
        let store = async {
            let acknowledgement = self
                .context
                .publish_with_headers(subject.to_owned(), headers, body)
                .await?;
            acknowledgement.await
        };
        match store.await.map_err(|error| error.to_string()) {
            Ok(_) => Ok(()),
            Err(cause) if cause.contains("message size exceeds") => Err(Unpublished::TooLarge),
            Err(cause) => Err(Unpublished::ForNow(cause)),
        }
    }
}

fn nats_headers(headers: &[(String, Bytes)]) -> HeaderMap {
    let mut map = HeaderMap::new();
    for (name, value) in headers {
        // These are orders to the server. With `Nats-Msg-Id` it would drop the copy as a duplicate.
        if name.to_ascii_lowercase().starts_with("nats-") {
            continue;
        }
        if let Some((name, value)) = nats_header(name, value) {
            map.append(name, value);
        }
    }
    map
}

/// A value in NATS is one line of UTF-8, but one in HTTP may have other bytes. Such a value travels
/// as gRPC sends binary metadata: in base64, under its name and `-bin`.
fn nats_header(name: &str, value: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    if let Ok(text) = str::from_utf8(value)
        && let Ok(value) = text.parse()
    {
        return Some((name.parse().ok()?, value));
    }
    let name = format!("{name}-bin").parse().ok()?;
    Some((name, BASE64_STANDARD.encode(value).parse().ok()?))
}

/// The bytes that headers count towards the server's limit.
fn wire_size(headers: &HeaderMap) -> usize {
    if headers.is_empty() {
        return 0;
    }
    let mut size = "NATS/1.0\r\n\r\n".len();
    for (name, values) in headers.iter() {
        let name: &str = name.as_ref();
        for value in values {
            size += name.len() + value.as_str().len() + ": \r\n".len();
        }
    }
    size
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one(name: &str, value: &'static [u8]) -> HeaderMap {
        nats_headers(&[(name.to_owned(), Bytes::from_static(value))])
    }

    #[test]
    fn text_is_published_as_it_is() {
        let headers = one("x-name", "café".as_bytes());
        assert_eq!(headers.get("x-name").unwrap().as_str(), "café");
        assert_eq!(
            wire_size(&headers),
            "NATS/1.0\r\nx-name: café\r\n\r\n".len()
        );
    }

    #[test]
    fn other_bytes_are_neither_altered_nor_lost() {
        for value in [b"caf\xe9".as_slice(), b"two\nlines"] {
            let headers = one("x-name", value);
            assert_eq!(headers.get("x-name"), None);
            let encoded = headers.get("x-name-bin").unwrap().as_str();
            assert_eq!(BASE64_STANDARD.decode(encoded).unwrap(), value);
        }
    }

    #[test]
    fn orders_to_the_server_are_left_out() {
        assert_eq!(wire_size(&one("Nats-Msg-Id", b"1")), 0);
    }
}
