//! Sends an event to a router, as often as its policy allows.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use tokio::{
    sync::RwLock,
    time::{Instant, sleep, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::{
    event::{Answer, Event, answered},
    report::Reporter,
    retry::{Miss, Next, Policy, Tries, backoff, refusal},
};
use crate::{
    api::{common::Problem, reason::Reason},
    protocol::{
        router::COMPONENT_HEADER,
        trigger::{Destination, GRANT_HEADER, REQUEST_ID_HEADER},
    },
    support::web,
};

/// The most of an answer that is kept to be published.
const MAX_ANSWER_BYTES: usize = 8 << 20;
/// How long a handler may work on after its deadline, until its pod is stopped.
pub const WIND_DOWN: Duration = Duration::from_secs(5);
/// Far more than any error that a router writes.
const MAX_ERROR_BYTES: usize = 16 << 10;
/// Routers are in the cluster. One that takes longer is gone, and the next try may find another.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Finds a router that vanished during a long call.
const KEEPALIVE: Duration = Duration::from_secs(15);
/// Well before a router would close an idle connection, so that no call crosses its close.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);

pub type Connections = Client<HttpConnector, Full<Bytes>>;

pub fn connections() -> Connections {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
    connector.set_keepalive(Some(KEEPALIVE));
    Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_TIMEOUT)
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

/// How a try ended.
struct Tried {
    answer: Result<Answer, Miss>,
    /// Empty if no router answered.
    request_id: String,
}

impl From<Miss> for Tried {
    fn from(miss: Miss) -> Self {
        Self {
            answer: Err(miss),
            request_id: String::new(),
        }
    }
}

impl Courier {
    /// The function's 2xx answer, or why there was none.
    pub async fn deliver(&self, event: &Event, policy: Policy) -> Result<Answer, String> {
        let never = CancellationToken::new();
        let (Ok(last) | Err(last)) = self.keep_trying(event, policy, &never).await;
        last.answer.map_err(Miss::into_message)
    }

    /// As [`Self::deliver`], but `None` if `stop` cuts one of the policy's delays short. It never
    /// cuts a call short.
    pub async fn deliver_until(
        &self,
        event: &Event,
        policy: Policy,
        stop: &CancellationToken,
    ) -> Option<Result<Answer, String>> {
        let last = self.keep_trying(event, policy, stop).await.ok()?;
        Some(last.answer.map_err(Miss::into_message))
    }

    /// As [`Self::deliver`], for an event that needs nothing done after its call.
    pub async fn announce(&self, event: &Event, policy: Policy) {
        let never = CancellationToken::new();
        let (Ok(last) | Err(last)) = self.keep_trying(event, policy, &never).await;
        self.reporter
            .note(|progress| progress.request_id = last.request_id);
        let answer = last.answer.map_err(Miss::into_message);
        self.reporter
            .delivered(answer.map(|answer| answer.summary()));
    }

    pub fn stalled(&self, reason: Reason, cause: String) {
        self.reporter
            .note(|progress| progress.stall = Some(Problem::new(reason, cause)));
    }

    /// The last try. It is an error if `stop` has prevented another.
    async fn keep_trying(
        &self,
        event: &Event,
        policy: Policy,
        stop: &CancellationToken,
    ) -> Result<Tried, Tried> {
        let mut tries = Tries::default();
        let mut backoff = backoff();
        loop {
            let tried = if tries.must_go_alone() {
                let _alone = self.floor.write().await;
                self.attempt(event, policy.keep_answer).await
            } else {
                let _shared = self.floor.read().await;
                self.attempt(event, policy.keep_answer).await
            };
            let Err(miss) = &tried.answer else {
                return Ok(tried);
            };
            if miss.may_still_run(&policy) {
                sleep(WIND_DOWN).await;
            }
            let next = tries.after(miss, &policy);
            let pause = match next {
                Next::Never => return Ok(tried),
                Next::Soon => backoff.next(),
                Next::After(delay) => delay,
            };
            if policy
                .give_up
                .is_some_and(|limit| Instant::now() + pause >= limit)
            {
                return Ok(tried);
            }
            if let Miss::Unsent(cause) = miss {
                self.stalled(Reason::CallNotSent, cause.clone());
                if stop.is_cancelled() {
                    return Err(tried);
                }
            }
            if next == Next::Soon {
                sleep(pause).await;
                continue;
            }
            let cause = miss.clone().into_message();
            self.stalled(Reason::Retrying, format!("{cause}; it is tried again"));
            if stop.run_until_cancelled(sleep(pause)).await.is_none() {
                return Err(tried);
            }
        }
    }

    async fn attempt(&self, event: &Event, keep_answer: bool) -> Tried {
        let Some(destination) = (self.destination)() else {
            return Miss::Unsent("there is no such function".into()).into();
        };
        let deadline = Instant::now() + destination.patience;
        let response = match before(deadline, send(&self.connections, event, &destination)).await {
            Ok(response) => response,
            Err(miss) => return miss.into(),
        };
        let id = response.headers().get(REQUEST_ID_HEADER);
        let id = id.and_then(|id| id.to_str().ok()).unwrap_or_default();
        Tried {
            request_id: id.to_owned(),
            answer: before(deadline, receive(response, keep_answer)).await,
        }
    }
}

pub(super) async fn send(
    connections: &Connections,
    event: &Event,
    destination: &Destination,
) -> Result<Response<Incoming>, Miss> {
    match connections.request(request(event, destination)?).await {
        Ok(response) => Ok(response),
        Err(error) if error.is_connect() => Err(Miss::Unsent("no router can be reached".into())),
        Err(_) => Err(Miss::Lost("the connection to the router broke".into())),
    }
}

pub(super) async fn before<T>(
    deadline: Instant,
    work: impl Future<Output = Result<T, Miss>>,
) -> Result<T, Miss> {
    match timeout_at(deadline, work).await {
        Ok(outcome) => outcome,
        Err(_) => Err(Miss::Lost("the router did not answer".into())),
    }
}

/// The function's own answer, unless it is one of the router's errors.
pub(super) async fn own_answer(response: Response<Incoming>) -> Result<Response<Incoming>, Miss> {
    if !response.headers().contains_key(COMPONENT_HEADER) {
        return Ok(response);
    }
    let (head, body) = response.into_parts();
    let error = web::collect(body, MAX_ERROR_BYTES).await;
    Err(refusal(head.status, &error.unwrap_or_default()))
}

async fn receive(response: Response<Incoming>, keep_answer: bool) -> Result<Answer, Miss> {
    let (head, body) = own_answer(response).await?.into_parts();
    let body = read(body, keep_answer && head.status.is_success()).await;
    if !head.status.is_success() {
        return Err(Miss::Failed(answered(head.status)));
    }
    Ok(Answer {
        status: head.status,
        headers: head.headers,
        body: body?,
    })
}

fn request(event: &Event, destination: &Destination) -> Result<Request<Full<Bytes>>, Miss> {
    let grant = HeaderValue::from_bytes(&destination.grant.0)
        .map_err(|error| Miss::Unsent(error.to_string()))?;
    let mut request = Request::builder()
        .method(&event.method)
        .uri(format!("{}{}", destination.url, event.target))
        .body(Full::new(event.body.clone()))
        .map_err(|error| Miss::Failed(error.to_string()))?;
    request.headers_mut().clone_from(&event.headers);
    request.headers_mut().insert(GRANT_HEADER, grant);
    Ok(request)
}

/// It is read to its end either way: hanging up would cut the function short.
async fn read(mut body: Incoming, keep: bool) -> Result<Bytes, Miss> {
    let mut kept = Vec::new();
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|_| Miss::Lost("the function's answer was cut short".into()))?;
        if keep && let Some(data) = frame.data_ref() {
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
