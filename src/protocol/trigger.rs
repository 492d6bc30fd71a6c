//! How a trigger may call its function, and what a queue's consumer and the operator say to each
//! other.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use ring::hmac;
use serde::{Deserialize, Serialize};

use super::fetcher::Blob;
use crate::api::{common::Problem, retry::Delays, trigger::Delivery, watch_trigger::Checkpoint};

/// On a trigger's call to a router. It lets the call name its function, which then needs no route.
pub const GRANT_HEADER: &str = "x-fission-grant";
/// On a router's answer: the id that the function saw.
pub const REQUEST_ID_HEADER: &str = "x-fission-request-id";
/// How often a consumer reports when it has no news.
pub const REPORT_PERIOD: Duration = Duration::from_secs(3);
/// The most calls that one queue has in flight.
pub const MAX_PARALLEL: usize = 256;

/// The right to call the function with this [id](super::router::function_id) until a Unix time.
/// `key` is the routers'.
pub fn grant(key: &hmac::Key, function: &str, until: i64) -> String {
    let claim = format!("{function} {until}");
    let tag = hmac::sign(key, format!("call:{claim}").as_bytes());
    format!("{claim} {}", hex::encode(tag))
}

/// The id of the function that a grant is good for at this Unix time.
pub fn granted<'a>(key: &hmac::Key, grant: &'a str, now: i64) -> Option<&'a str> {
    let (claim, tag) = grant.rsplit_once(' ')?;
    let tag = hex::decode(tag).ok()?;
    hmac::verify(key, format!("call:{claim}").as_bytes(), &tag).ok()?;
    let (function, until) = claim.split_once(' ')?;
    (until.parse::<i64>().ok()? >= now).then_some(function)
}

/// A function, as a trigger reaches it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Destination {
    /// Its address on the router, with no final slash.
    pub url: String,
    pub grant: Blob,
    /// Longer than the router lets a call wait and run.
    pub patience: Duration,
}

/// A consumer answers with pairs of a trigger's UID and its [`Progress`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToConsumer {
    Order(Box<Order>),
    /// End the subscriptions of all but the triggers with these UIDs.
    Keep(BTreeSet<String>),
}

/// What a consumer is to do for one trigger. It holds the credentials, so that the pod needs no Secret
/// and an edit restarts nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Order {
    /// Its UID.
    pub trigger: String,
    /// It changes when the subscription does.
    pub id: String,
    pub subscription: Arc<Subscription>,
    /// `None` if the function does not exist.
    pub destination: Option<Destination>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Subscription {
    /// The trigger's name.
    pub name: String,
    pub namespace: String,
    pub topic: String,
    pub response_topic: String,
    pub error_topic: String,
    /// With no `error_topic`: the topic that the consumer makes for messages that fail. Empty to
    /// drop them.
    pub failed_topic: String,
    /// Empty for JSON.
    pub content_type: String,
    /// Whether that wins over a message's own.
    pub forces_content_type: bool,
    pub retries: u32,

    pub delays: Option<Delays>,
    pub parallel: usize,
    pub servers: Vec<String>,
    /// The name under which the broker notes what has been read.
    pub group: String,
    pub login: Option<Login>,
    pub tls: Option<Tls>,
    /// The `messageQueueType`.
    pub broker: String,
    /// The settings that only this broker has.
    pub options: BTreeMap<String, Blob>,
    /// How long after a crash the messages that were held come again.
    pub lease: Duration,
    pub batch: Option<Batch>,
    pub cloud_events: bool,
    /// When the trigger was made, in Unix milliseconds.
    pub created: Option<i64>,
}

impl Subscription {
    pub fn option(&self, name: &str) -> Option<&str> {
        str::from_utf8(&self.options.get(name)?.0).ok()
    }

    pub fn set_option(&mut self, name: &str, value: Option<String>) {
        if let Some(value) = value {
            self.options.insert(name.into(), Blob(value.into()));
        }
    }

    pub fn batch_size(&self) -> usize {
        self.batch.map_or(1, |it| it.size)
    }

    /// The most messages that are held at once.
    pub fn window(&self) -> usize {
        self.parallel * self.batch_size()
    }

    /// With the public authorities, unless it has others.
    pub fn require_tls(&mut self) {
        self.tls.get_or_insert_default();
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    pub size: usize,
    /// How long its first message waits for more.
    pub wait: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Login {
    Password {
        mechanism: Mechanism,
        user: String,
        password: Blob,
    },
    Token(Blob),
    /// The content of a NATS credentials file.
    Credentials(Blob),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Mechanism {
    Plain,
    ScramSha256,
    ScramSha512,
    /// The user and the password are an OAuth client's id and secret.
    OAuth,
    /// They are the two parts of an access key.
    AwsIam,
}

/// All in PEM.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tls {
    /// Default: the public authorities.
    pub ca: Option<Blob>,
    /// A certificate and its key.
    pub identity: Option<(Blob, Blob)>,
}

/// What a timer's run, a watch or a consumer says of itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// Of the order that it is about.
    pub id: String,
    /// Whether events can be had. `None` until it has tried.
    pub source: Option<Result<(), Problem>>,
    /// Why an event in hand cannot be finished for now.
    pub stall: Option<Problem>,
    pub last: Option<Delivery>,
    pub last_failure: Option<Delivery>,
    /// Of a timer's call, once it has ended.
    #[serde(skip)]
    pub request_id: String,
    /// Deliveries that ended since the report before.
    pub succeeded: u64,
    pub failed: u64,
    pub in_flight: u32,
    /// By partition.
    pub lag: BTreeMap<i32, u64>,
    pub checkpoint: Option<Checkpoint>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_names_one_function_under_one_key_until_it_expires() {
        let key = |bytes| hmac::Key::new(hmac::HMAC_SHA256, bytes);
        let own = key(b"key");
        let given = grant(&own, "ns/f", 10);
        assert_eq!(granted(&own, &given, 10), Some("ns/f"));
        assert_eq!(granted(&own, &given, 11), None);
        assert_eq!(granted(&key(b"new"), &given, 10), None);
        for forged in [
            given.replace("ns/f", "ns/g"),
            given.replacen(" 10 ", " 99 ", 1),
            "ns/f 10 ".into(),
        ] {
            assert_eq!(granted(&own, &forged, 10), None, "{forged}");
        }
    }
}
