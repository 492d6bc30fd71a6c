//! Calls a function for an event, through a router and so under the same admission as any other call.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use serde_json::Value;
use tokio::{
    sync::RwLock,
    time::{Instant, sleep, timeout},
};

use super::report::Reporter;
use crate::{
    api::common::Problem,
    protocol::{
        router::COMPONENT_HEADER,
        trigger::{Destination, GRANT_HEADER},
    },
    support::{Backoff, web},
};

/// The most of an answer that is kept to be published.
const MAX_ANSWER_BYTES: usize = 8 << 20;
/// How often an event may be lost with a router before that counts against it. It may be the cause.
const FORGIVEN_LOSSES: u32 = 5;
/// How long a handler may work on after its deadline, until its pod is stopped.
const WIND_DOWN: Duration = Duration::from_secs(5);
/// The router's reasons for a call that has passed a deadline.
const LATE: [&str; 3] = ["function_timeout", "stream_idle", "stream_max_duration"];
/// The router's reasons for a call that no function has seen.
const UNSENT: [&str; 7] = [
    "route_not_found",
    "capacity_exceeded",
    "specialization_failed",
    "function_unavailable",
    "executor_unavailable",
    "dial_error",
    "router_full",
];

pub struct Event {
    pub method: Method,
    /// The path and query that the function sees.
    pub target: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

/// A call that was not sent is always tried again, until `give_up`.
#[derive(Clone, Copy, Default)]
pub struct Policy {
    /// More tries of a call that the function failed.
    pub retries: u32,
    /// Whether a call is sent again when a router went down with it.
    pub at_least_once: bool,
    pub give_up: Option<Instant>,
    pub keep_answer: bool,
}

pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

/// Why a try did not succeed.
#[derive(Clone, Debug, PartialEq)]
enum Miss {
    Unsent(String),
    /// The function may have run, and is not to blame.
    Lost(String),
    /// Its pod died, perhaps of another event.
    Died(String),
    /// It passed its deadline, and may still be running.
    Late(String),
    Failed(String),
}

#[derive(Default)]
struct Tries {
    failures: u32,
    losses: u32,
    /// A pod has died with it. From then on it is sent alone, so that an event which kills pods takes no other along.
    suspect: bool,
}

impl Tries {
    fn allow_another(&mut self, miss: &Miss, policy: &Policy) -> bool {
        match miss {
            Miss::Unsent(_) => true,
            Miss::Lost(_) if policy.at_least_once && self.losses < FORGIVEN_LOSSES => {
                self.losses += 1;
                true
            }
            Miss::Died(_) if policy.at_least_once && !self.suspect => {
                self.suspect = true;
                true
            }
            Miss::Lost(_) | Miss::Died(_) | Miss::Late(_) | Miss::Failed(_) => {
                self.failures = self.failures.saturating_add(1);
                self.failures <= policy.retries
            }
        }
    }
}

/// Reads one of the router's own errors.
fn refusal(status: StatusCode, body: &[u8]) -> Miss {
    let error: Value = serde_json::from_slice(body).unwrap_or_default();
    let (reason, message) = (
        error["reason"].as_str().unwrap_or_default(),
        error["message"].as_str(),
    );
    let message = message.map_or_else(|| format!("the router answered {status}"), str::to_owned);
    match reason {
        "router_lost" => Miss::Lost(message),
        "function_error" => Miss::Died(message),
        // The answer to HEAD has no body.
        "" if matches!(status.as_u16(), 404 | 429 | 503) => Miss::Unsent(message),
        "" if status == StatusCode::GATEWAY_TIMEOUT => Miss::Late(message),
        _ if LATE.contains(&reason) => Miss::Late(message),
        _ if UNSENT.contains(&reason) => Miss::Unsent(message),
        _ => Miss::Failed(message),
    }
}

pub type Connections = Client<HttpConnector, Full<Bytes>>;

/// Idle ones are closed well before a router would, so that no call crosses its close.
pub fn connections() -> Connections {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    connector.set_connect_timeout(Some(Duration::from_secs(2)));
    connector.set_keepalive(Some(Duration::from_secs(15)));
    let mut builder = Client::builder(TokioExecutor::new());
    builder
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(Duration::from_secs(2))
        .build(connector)
}

#[derive(Clone)]
pub struct Courier {
    pub connections: Connections,
    /// Asked before each try. `None` while there is no such function.
    pub destination: Arc<dyn Fn() -> Option<Destination> + Send + Sync>,
    pub reporter: Reporter,
    /// Shared by calls in flight, or held by one that goes alone.
    pub floor: Arc<RwLock<()>>,
}

impl Courier {
    /// The function's 2xx answer, or why there was none.
    pub async fn deliver(&self, event: &Event, policy: Policy) -> Result<Answer, String> {
        let (mut tries, mut backoff) = (Tries::default(), backoff());
        loop {
            let turn = match tries.suspect {
                true => (Some(self.floor.write().await), None),
                false => (None, Some(self.floor.read().await)),
            };
            let outcome = self.attempt(event, policy.keep_answer).await;
            drop(turn);
            let miss = match outcome {
                Ok(answer) => return Ok(answer),
                Err(miss) => miss,
            };
            // Neither the next try nor a timer's next run may overlap this one. An answer that is cut short at its
            // deadline looks like any lost call.
            if matches!(miss, Miss::Late(_))
                || (matches!(miss, Miss::Lost(_)) && !policy.at_least_once)
            {
                sleep(WIND_DOWN).await;
            }
            let pause = backoff.next();
            let in_time = policy
                .give_up
                .is_none_or(|limit| Instant::now() + pause < limit);
            match (tries.allow_another(&miss, &policy) && in_time, miss) {
                (false, Miss::Unsent(cause)) => {
                    return Err(format!("the call was not sent: {cause}"));
                }
                (
                    false,
                    Miss::Lost(cause) | Miss::Died(cause) | Miss::Late(cause) | Miss::Failed(cause),
                ) => {
                    return Err(cause);
                }
                (true, Miss::Unsent(cause)) => self.stalled("CallNotSent", cause),
                (true, _) => {}
            }
            sleep(pause).await;
        }
    }

    /// As [`Self::deliver`], for an event that needs nothing done after its call.
    pub async fn announce(&self, event: &Event, policy: Policy) {
        let outcome = self.deliver(event, policy).await;
        self.reporter
            .delivered(outcome.map(|answer| answered(answer.status)));
    }

    pub fn stalled(&self, reason: &str, cause: String) {
        self.reporter
            .note(|progress| progress.stall = Some(Problem::new(reason, cause)));
    }

    async fn attempt(&self, event: &Event, keep_answer: bool) -> Result<Answer, Miss> {
        let to =
            (self.destination)().ok_or_else(|| Miss::Unsent("there is no such function".into()))?;
        let grant = HeaderValue::from_bytes(&to.grant.0)
            .map_err(|error| Miss::Unsent(error.to_string()))?;
        let request = Request::builder()
            .method(&event.method)
            .uri(format!("{}{}", to.url, event.target));
        let mut request = request
            .body(Full::new(event.body.clone()))
            .map_err(|it| Miss::Failed(it.to_string()))?;
        request.headers_mut().clone_from(&event.headers);
        request.headers_mut().insert(GRANT_HEADER, grant);
        let exchange = async {
            let (head, body) = match self.connections.request(request).await {
                Ok(response) => response.into_parts(),
                Err(error) if error.is_connect() => {
                    return Err(Miss::Unsent("no router can be reached".into()));
                }
                Err(_) => return Err(Miss::Lost("the connection to the router broke".into())),
            };
            if head.headers.contains_key(COMPONENT_HEADER) {
                return Err(refusal(
                    head.status,
                    &web::collect(body, 16 << 10).await.unwrap_or_default(),
                ));
            }
            let body = read(body, keep_answer && head.status.is_success()).await;
            if !head.status.is_success() {
                return Err(Miss::Failed(answered(head.status)));
            }
            Ok(Answer {
                status: head.status,
                headers: head.headers,
                body: body?,
            })
        };
        timeout(to.patience, exchange)
            .await
            .unwrap_or_else(|_| Err(Miss::Lost("the router did not answer".into())))
    }
}

pub fn backoff() -> Backoff {
    Backoff::new(Duration::from_millis(100), Duration::from_secs(5))
}

pub fn answered(status: StatusCode) -> String {
    format!("the function answered {}", status.as_u16())
}

/// It is read to its end either way: hanging up would cut the function short.
async fn read(mut body: Incoming, keep: bool) -> Result<Bytes, Miss> {
    let mut kept = Vec::new();
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|_| Miss::Lost("the function's answer was cut short".into()))?;
        if let Some(data) = frame.data_ref().filter(|_| keep) {
            if kept.len() + data.len() > MAX_ANSWER_BYTES {
                return Err(Miss::Failed(format!(
                    "the function's answer is over {MAX_ANSWER_BYTES} bytes"
                )));
            }
            kept.extend_from_slice(data);
        }
    }
    Ok(kept.into())
}

/// Users' text stays text: a header that HTTP cannot carry is left out.
pub fn headers<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> HeaderMap {
    let valid = |(name, value)| {
        Some((
            http::HeaderName::try_from(name).ok()?,
            HeaderValue::from_bytes(value).ok()?,
        ))
    };
    let mut headers = HeaderMap::new();
    // A map that is full refuses the rest. The router refuses far fewer.
    pairs
        .into_iter()
        .filter_map(valid)
        .for_each(|(name, value)| _ = headers.try_append(name, value));
    headers
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many tries are made, up to 20, if each misses so.
    fn tries(miss: Miss, retries: u32, at_least_once: bool) -> usize {
        let (mut tries, policy) = (
            Tries::default(),
            Policy {
                retries,
                at_least_once,
                ..Default::default()
            },
        );
        1 + (1..20)
            .take_while(|_| tries.allow_another(&miss, &policy))
            .count()
    }

    #[test]
    fn only_calls_that_may_have_run_use_up_retries() {
        let [unsent, lost, failed] =
            [Miss::Unsent, Miss::Lost, Miss::Failed].map(|miss| miss(String::new()));
        assert_eq!(tries(unsent, 0, false), 20);
        assert_eq!(
            [tries(failed.clone(), 0, true), tries(failed, 3, true)],
            [1, 4]
        );
        assert_eq!(
            [tries(lost.clone(), 0, false), tries(lost, 0, true)],
            [1, 6]
        );
        let died = || Miss::Died(String::new());
        assert_eq!(
            [
                tries(died(), 0, false),
                tries(died(), 0, true),
                tries(died(), 2, true)
            ],
            [1, 2, 4]
        );
    }

    #[test]
    fn the_routers_reason_says_whether_the_function_may_have_run() {
        let read = |reason: &str| {
            refusal(
                StatusCode::BAD_GATEWAY,
                serde_json::json!({"reason": reason, "message": ""})
                    .to_string()
                    .as_bytes(),
            )
        };
        let expected =
            [Miss::Unsent, Miss::Lost, Miss::Late, Miss::Failed].map(|miss| miss(String::new()));
        assert_eq!(
            [
                "dial_error",
                "router_lost",
                "function_timeout",
                "a_later_releases"
            ]
            .map(read),
            expected
        );
    }
}
