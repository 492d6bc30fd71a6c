//! What a function is called with, and what it answers.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};

use crate::protocol::durable::RUN_HEADER;

/// Far more than a router takes, and far fewer than would fill a map, which then panics.
const MAX_HEADERS: usize = 1000;

pub struct Event {
    pub method: Method,
    /// The path and query that the function sees.
    pub target: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Answer {
    /// For a trigger's status.
    pub fn summary(&self) -> String {
        let run = self
            .headers
            .get(RUN_HEADER)
            .filter(|_| self.status == StatusCode::ACCEPTED);
        match run.and_then(|it| it.to_str().ok()) {
            Some(run) => format!("run {run} has started"),
            None => answered(self.status),
        }
    }
}

pub fn answered(status: StatusCode) -> String {
    format!("the function answered {}", status.as_u16())
}

/// Users' text stays text: a header that HTTP cannot carry is left out.
pub fn headers<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> HeaderMap {
    let mut headers = HeaderMap::new();
    for (name, value) in pairs.into_iter().take(MAX_HEADERS) {
        if let Ok(name) = HeaderName::try_from(name)
            && let Ok(value) = HeaderValue::from_bytes(value)
        {
            let _ = headers.try_append(name, value);
        }
    }
    headers
}
