//! Asks a pod's fetcher how loaded its runtime is.

use std::{net::SocketAddr, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header::HOST};
use http_body_util::Empty;
use hyper::{body::Incoming, client::conn::http1::SendRequest};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::{burst::window::Answer, dial::open};
use crate::{
    protocol::{
        Uid,
        call::TOKEN_HEADER,
        fetcher::{POD_UID_HEADER, SERVING_PATH},
        router::{LOAD_PATH, MAX_LOAD_BYTES},
    },
    support::web,
};

/// No call waits for this: a pod that is slow to answer gets no more calls meanwhile.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

type Connection = SendRequest<Empty<Bytes>>;

pub struct Gauge {
    pod: Uid,
    fetcher: SocketAddr,
    idle: Mutex<Option<(Connection, Instant)>>,
}

impl Gauge {
    pub fn new(pod: Uid, fetcher: SocketAddr) -> Self {
        let idle = Mutex::default();
        Self { pod, fetcher, idle }
    }

    pub async fn read(&self, token: HeaderValue) -> Answer {
        let answer = timeout(ANSWER_TIMEOUT, self.ask(token)).await;
        answer.ok().flatten().unwrap_or(Answer::Missing)
    }

    async fn ask(&self, token: HeaderValue) -> Option<Answer> {
        let kept = self.idle.lock().take();
        let mut connection = match kept {
            Some((connection, _)) => connection,
            None => self.connect().await?,
        };
        let request = Request::get(LOAD_PATH).header(TOKEN_HEADER, token);
        let response = self.send(&mut connection, request).await?;
        match response.status() {
            StatusCode::OK => {}
            StatusCode::NOT_FOUND => return Some(Answer::Never),
            _ => return None,
        }
        let body = web::collect(response, MAX_LOAD_BYTES).await.ok()?;
        *self.idle.lock() = Some((connection, Instant::now()));
        serde_json::from_slice(&body).ok().map(Answer::Load)
    }

    /// Addresses get reused, so the pod says which it is before it is shown the token.
    async fn connect(&self) -> Option<Connection> {
        let (mut connection, _) = open(self.fetcher).await.ok()?;
        let request = Request::get(SERVING_PATH);
        let response = self.send(&mut connection, request).await?;
        let is_same_pod = response.headers().get(POD_UID_HEADER)? == &*self.pod;
        is_same_pod.then_some(connection)
    }

    async fn send(
        &self,
        connection: &mut Connection,
        request: http::request::Builder,
    ) -> Option<Response<Incoming>> {
        let request = request.header(HOST, self.fetcher.to_string());
        let request = request.body(Empty::new()).ok()?;
        connection.ready().await.ok()?;
        connection.send_request(request).await.ok()
    }

    pub fn close_if_idle_for(&self, limit: Duration) {
        let mut idle = self.idle.lock();
        if idle.as_ref().is_some_and(|(_, at)| at.elapsed() >= limit) {
            *idle = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{
        protocol::router::PodLoad,
        support::net::{reply, serve_locally},
    };

    /// What the pod `asked` is heard to say by way of the fetcher of "pod", and the tokens shown.
    async fn read(asked: &str, status: StatusCode, body: &'static str) -> (Answer, usize) {
        let tokens = Arc::new(Mutex::new(0));
        let shown = tokens.clone();
        let fetcher = serve_locally(move |request| {
            *shown.lock() += usize::from(request.headers().contains_key(TOKEN_HEADER));
            let mut response = match request.uri().path() {
                LOAD_PATH => reply(status, body),
                _ => reply(StatusCode::OK, ""),
            };
            let uid = HeaderValue::from_static("pod");
            response.headers_mut().insert(POD_UID_HEADER, uid);
            async { response }
        })
        .await;
        let gauge = Gauge::new(asked.into(), fetcher);
        let answer = gauge.read(HeaderValue::from_static("token")).await;
        (answer, *tokens.lock())
    }

    #[tokio::test]
    async fn only_the_pod_that_is_meant_sees_the_token_and_only_a_load_is_believed() {
        let body = r#"{"busyMicros": 7, "memory": 9, "memoryLimit": null, "alone": false}"#;
        let load = Answer::Load(PodLoad {
            busy_micros: 7,
            memory: 9,
            memory_limit: None,
            alone: false,
        });
        let ok = StatusCode::OK;
        assert_eq!(read("pod", ok, body).await, (load, 1));
        assert_eq!(read("other", ok, body).await, (Answer::Missing, 0));
        assert_eq!(read("pod", ok, "{}").await.0, Answer::Missing);
        assert_eq!(
            read("pod", StatusCode::FORBIDDEN, "").await.0,
            Answer::Missing
        );
        assert_eq!(
            read("pod", StatusCode::NOT_FOUND, "").await.0,
            Answer::Never
        );
    }
}
