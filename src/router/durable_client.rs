//! The router's requests to the durable role.

use std::{sync::atomic::Ordering, time::Duration};

use bytes::Bytes;
use http::{Method, Request, StatusCode, header::CONTENT_TYPE};
use http_body_util::Full;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    delivery::{Connections, connections},
    protocol::durable::{LONGEST_WAIT, PASSWORD_HEADER, SUBMIT_PATH},
    router::{directory::Directory, failure::Failure},
    support::web,
};

/// Long enough for the role to start, or to be replaced. Once it has been away for longer, a caller
/// is told at once.
const PATIENCE: Duration = Duration::from_secs(25);
const PAUSE: Duration = Duration::from_millis(200);
const SUBMIT_LIMIT: Duration = Duration::from_secs(10);
/// Beyond the longest wait for a result.
const MARGIN: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 16 << 20;
const AWAY: &str = "the durable role does not answer; it starts with the first asynchronous call or Workflow, \
    and the Platform's condition DurableReady says why it has not";

pub struct Client {
    url: String,
    connections: Connections,
    away_since: Mutex<Option<Instant>>,
}

fn unavailable(cause: &str) -> Failure {
    Failure::Durable(StatusCode::SERVICE_UNAVAILABLE, cause.to_owned())
}

impl Client {
    pub fn new(url: String) -> Self {
        Self {
            url,
            connections: connections(),
            away_since: Mutex::default(),
        }
    }

    /// One try.
    pub async fn ask(
        &self,
        directory: &Directory,
        method: Method,
        path: &str,
        body: Bytes,
    ) -> Result<Bytes, Failure> {
        let password = directory
            .peers
            .durable_password()
            .ok_or(Failure::NoOperator)?;
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.url))
            .header(PASSWORD_HEADER, password)
            .header(CONTENT_TYPE, "application/json")
            .body(Full::new(body))
            .map_err(|_| Failure::NoRoute)?;
        let exchange = async {
            let (head, body) = self.connections.request(request).await?.into_parts();
            anyhow::Ok((head.status, web::collect(body, MAX_ANSWER_BYTES).await?))
        };
        match timeout(LONGEST_WAIT + MARGIN, exchange).await {
            Ok(Ok((StatusCode::OK, body))) => Ok(body),
            Ok(Ok((status, cause))) => Err(Failure::Durable(
                status,
                String::from_utf8_lossy(&cause).into(),
            )),
            Ok(Err(_)) | Err(_) => Err(unavailable(AWAY)),
        }
    }

    /// Has the role started if need be. A submission has an id, so repeating it does no harm.
    pub async fn submit(&self, directory: &Directory, message: Bytes) -> Result<Bytes, Failure> {
        loop {
            let asked = self.ask(directory, Method::POST, SUBMIT_PATH, message.clone());
            let outcome = timeout(SUBMIT_LIMIT, asked)
                .await
                .unwrap_or_else(|_| Err(unavailable(AWAY)));
            if !matches!(
                outcome,
                Err(Failure::Durable(StatusCode::SERVICE_UNAVAILABLE, _))
            ) {
                *self.away_since.lock() = None;
                return outcome;
            }
            directory.wants_durable.store(true, Ordering::Relaxed);
            if self
                .away_since
                .lock()
                .get_or_insert_with(Instant::now)
                .elapsed()
                > PATIENCE
            {
                return outcome;
            }
            sleep(PAUSE).await;
        }
    }
}
