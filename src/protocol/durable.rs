//! How routers hand work to the durable role, and how that delivers it.
//!
//! The role takes requests only from routers, which have checked the caller and name the namespace.
//! It calls functions through them, as a trigger does.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use http::{HeaderMap, HeaderName, HeaderValue};
use jiff::Timestamp;
use ring::hmac;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::api::{invocation::Invocation, workflow_run::Phase};

/// The name of its Deployment, Service and volume claim.
pub const DURABLE: &str = "durable";
pub const PORT: u16 = 8890;
/// Fission's history endpoint, and backups. It listens on loopback, so only a port-forward, which
/// Kubernetes authorizes, reaches it.
pub const FORWARDED_PORT: u16 = 8892;
pub const VOLUME_DIR: &str = "/data";

pub const SUBMIT_PATH: &str = "/v1/submit";
/// Followed by a namespace, and then a tenant's own path.
pub const NAMESPACES_PATH: &str = "/v1/namespaces/";
pub const DEAD_LETTERS_PATH: &str = "/v1/async/dlq/";
pub const BACKUP_PATH: &str = "/v1/backup";
pub const LEAVE_PATH: &str = "/v1/leave";

/// On the Platform while `fissile durable move` runs: an id of that move.
pub const MOVE_ANNOTATION: &str = "fissile.io/durable-move";

/// From a caller: `async`.
pub const MODE_HEADER: &str = "x-fission-invoke-mode";
pub const DEDUP_HEADER: &str = "x-fission-dedup-key";
pub const DELAY_HEADER: &str = "x-fission-delay";
pub const ID_HEADER: &str = "x-fission-invocation-id";
pub const RUN_HEADER: &str = "x-fission-workflow-run";

/// Between a router and the role, in both directions: the [`password`].
pub const PASSWORD_HEADER: &str = "x-fission-durable";
/// On a delivery: the milliseconds that it may run, if that is less than the function's own limit.
pub const LIMIT_HEADER: &str = "x-fission-durable-limit";
/// On a delivery that is to load a pod, and call nothing.
pub const LOAD_HEADER: &str = "x-fission-durable-load";

/// Of a call's request and its kept answer, of a run's input, and of a signal.
pub const MAX_BODY_BYTES: usize = 256 << 10;
/// The longest that one request waits for a result.
pub const LONGEST_WAIT: Duration = Duration::from_secs(300);

const PASSWORD_LABEL: &[u8] = b"the durable role";

/// `key` is the routers'.
pub fn password(key: &hmac::Key) -> String {
    hex::encode(hmac::sign(key, PASSWORD_LABEL))
}

pub fn has_password(key: &hmac::Key, headers: &HeaderMap) -> bool {
    let given = headers
        .get(PASSWORD_HEADER)
        .and_then(|it| hex::decode(it).ok());
    given.is_some_and(|tag| hmac::verify(key, PASSWORD_LABEL, &tag).is_ok())
}

/// Later ones sort later, so that listings are in order and the database's index grows at its end.
pub fn new_id() -> String {
    let milliseconds = Timestamp::now().as_millisecond();
    format!("{milliseconds:012x}{:020x}", fastrand::u128(..1 << 80))
}

/// Headers as JSON can hold them: each byte of a value is one character.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Headers(pub Vec<(String, String)>);

impl Headers {
    pub fn of(headers: &HeaderMap) -> Self {
        let text =
            |value: &HeaderValue| value.as_bytes().iter().map(|it| char::from(*it)).collect();
        Self(
            headers
                .iter()
                .map(|(name, value)| (name.to_string(), text(value)))
                .collect(),
        )
    }

    pub fn trace_context(&self) -> Self {
        let kept = self
            .0
            .iter()
            .filter(|(name, _)| name == "traceparent" || name == "tracestate");
        Self(kept.cloned().collect())
    }

    pub fn to_map(&self) -> HeaderMap {
        let pair = |(name, text): &(String, String)| {
            let bytes: Option<Vec<u8>> = text.chars().map(|it| u8::try_from(it).ok()).collect();
            Some((
                HeaderName::try_from(name).ok()?,
                HeaderValue::try_from(bytes?).ok()?,
            ))
        };
        self.0.iter().filter_map(pair).collect()
    }
}

/// A call, or the start of a run. It is sent as one line of JSON, and then the body.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Submission {
    /// Sending it twice does no harm.
    pub id: String,
    pub namespace: String,
    pub target: String,
    /// The [id](super::router::function_id) that a trigger's grant names. Only the role knows a
    /// workflow's.
    pub granted: Option<String>,
    pub method: String,
    /// With the query.
    pub path: String,
    pub headers: Headers,
    pub invocation: Invocation,
    pub delay: Duration,
    pub dedup_key: String,
    /// A digest of who asks for what. A duplicate may read the result only if it has the same.
    pub caller: String,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    /// For a duplicate, that of the first.
    pub id: String,
    pub is_callers: bool,
}

/// A call, as its namespace sees it.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CallView {
    pub id: String,
    pub namespace: String,
    pub function: String,
    /// queued, running, succeeded, failed or cancelled.
    pub state: String,
    pub attempts: u32,
    pub enqueued_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub due_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Timestamp>,
    /// Why it is a dead letter, in Fission's words.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// How its last try ended.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<RequestView>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response: Option<ResponseView>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RequestView {
    pub method: String,
    pub path: String,
    #[serde(flatten)]
    pub body: BodyView,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ResponseView {
    pub status_code: u16,
    pub content_type: String,
    pub truncated: bool,
    #[serde(flatten)]
    pub body: BodyView,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum BodyView {
    Body(String),
    /// For bytes that are not UTF-8.
    BodyBase64(String),
}

/// A run, as its namespace sees it.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunView {
    pub id: String,
    pub name: String,
    pub workflow: String,
    pub phase: Phase,
    /// Where it is, or where it ended.
    pub state: String,
    pub started_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Timestamp>,
    /// In a Parallel or a Map: how many branches have ended, and how many there are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branches: Option<(i64, i64)>,
    /// Why its step has not been sent, if that has been tried.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub waiting: String,
    /// What each Task's target stands for in this run.
    pub versions: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<Box<RawValue>>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub error_type: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Box<RawValue>>,
}

/// One entry of a run's history, in Fission's form.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Event {
    pub seq: i64,
    pub at: Timestamp,
    #[serde(rename = "type")]
    pub type_: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub state: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u32>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub branch: String,
    /// `STATE@VISIT` of the Parallel or Map that the branch is in.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub region: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub signal: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spec: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<Box<RawValue>>,
    /// The whole document, unless it is large.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub error_type: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Box<RawValue>>,
}

/// What a caller outside may know of its call or run.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub id: String,
    /// queued, running, succeeded, failed or cancelled.
    pub state: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response: Option<ResponseView>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<Box<RawValue>>,
}

impl Outcome {
    pub fn has_ended(&self) -> bool {
        !matches!(&*self.state, "queued" | "running")
    }
}

/// The answer to a change of many calls.
#[derive(Debug, Serialize, Deserialize)]
pub struct Count {
    pub count: i64,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Restored {
    pub rows: i64,
    /// Those that do not exist, and whose rows have been left out.
    pub skipped_namespaces: BTreeSet<String>,
}
