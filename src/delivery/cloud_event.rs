//! The headers of a CloudEvent in binary mode, whose data is the call's body.

use http::{HeaderMap, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::support::kubernetes::Key;

/// As the specification's HTTP binding asks.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');

pub struct CloudEvent<'a> {
    /// Of the trigger's kind.
    pub plural: &'a str,
    pub trigger: &'a Key,
    /// What follows `io.fissile.`.
    pub type_: &'a str,
    /// The same whenever this event is sent again.
    pub id: &'a str,
    /// These two may be empty.
    pub subject: &'a str,
    pub time: &'a str,
}

pub fn attribute(text: &str) -> Option<HeaderValue> {
    utf8_percent_encode(text, ESCAPED)
        .to_string()
        .try_into()
        .ok()
}

impl CloudEvent<'_> {
    pub fn describe(&self, headers: &mut HeaderMap) {
        let Key { namespace, name } = self.trigger;
        let source = format!(
            "/apis/fission.io/v1/namespaces/{namespace}/{}/{name}",
            self.plural
        );
        for (name, text) in [
            ("ce-specversion", "1.0"),
            ("ce-source", &source),
            ("ce-type", &format!("io.fissile.{}", self.type_)),
            ("ce-id", self.id),
            ("ce-subject", self.subject),
            ("ce-time", self.time),
        ] {
            if let Some(value) = attribute(text).filter(|it| !it.is_empty()) {
                let _ = headers.try_insert(name, value);
            }
        }
    }
}
