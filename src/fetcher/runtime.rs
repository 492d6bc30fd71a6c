//! The runtime container, as seen over loopback: whether it listens, when it exits, and Fission's
//! specialize calls.

use std::{
    net::Ipv4Addr,
    path::Path,
    sync::atomic::{AtomicU16, Ordering},
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::{
    HeaderMap, Request, Response, StatusCode,
    header::{CONTENT_TYPE, HOST},
};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::{
    io::AsyncReadExt,
    net::TcpStream,
    time::{sleep, timeout},
};

use super::sockets;
use crate::{
    api::{common::Problem, reason::Reason},
    protocol::fetcher::{Abilities, Assignment, RUNTIME_PORT},
};

const FEATURES_HEADER: &str = "x-fissile-features";
const MEMORY_LIMIT_HEADER: &str = "x-fissile-memory-limit";
const TOKEN_DIGEST_HEADER: &str = "x-fissile-call-token-sha256";
const BACKGROUND_HEADER: &str = "x-fissile-background-seconds";
/// The kernel rounds a limit down to whole pages.
const LARGEST_PAGE: u64 = 64 << 10;
const HEALTH_TIMEOUT: Duration = Duration::from_secs(2);
/// While a call may be waiting for the answer.
const FAST_POLL: Duration = Duration::from_millis(4);
/// For a runtime that has been starting for long.
const SLOW_POLL: Duration = Duration::from_millis(250);
/// While the pod shuts down.
const EXIT_POLL: Duration = Duration::from_millis(50);
/// So that a runtime that closes each idle connection at once is not dialled in a tight loop.
const REDIAL_PAUSE: Duration = Duration::from_millis(20);
/// How much of a refusal is read. It ends up in status.
const MAX_REFUSAL_BYTES: usize = 1024;

#[derive(Default)]
pub struct Runtime {
    /// The local port of the connection that [`Process`] holds, which is no caller's.
    held_port: AtomicU16,
}

/// One run of the runtime. A container that exits listens again, empty, up to a second before the
/// pod's status says so; an idle connection tells at once.
pub struct Process<'a> {
    runtime: &'a Runtime,
    held: TcpStream,
    listeners: Vec<u64>,
}

async fn connect() -> std::io::Result<TcpStream> {
    TcpStream::connect((Ipv4Addr::LOCALHOST, RUNTIME_PORT)).await
}

/// Resolves once nothing listens.
pub async fn gone() {
    while connect().await.is_ok() {
        sleep(EXIT_POLL).await;
    }
}

/// The headers of a generic runtime's /healthz. It need not have one.
async fn health() -> HeaderMap {
    let request = send(Request::get("/healthz"), String::new());
    match timeout(HEALTH_TIMEOUT, request).await {
        Ok(Ok(answer)) => answer.headers().clone(),
        _ => HeaderMap::new(),
    }
}

fn memory_limit(health: &HeaderMap) -> Option<u64> {
    health.get(MEMORY_LIMIT_HEADER)?.to_str().ok()?.parse().ok()
}

pub async fn abilities() -> Abilities {
    let health = health().await;
    let features = health
        .get(FEATURES_HEADER)
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default();
    let has = |feature| features.split(',').any(|it| it.trim() == feature);
    Abilities {
        env: has("env"),
        memory_limit: memory_limit(&health).is_some(),
        call_token: has("call-token"),
        layers: has("layers"),
        prime: has("prime"),
        load: has("load"),
    }
}

/// The operator gives the pod up if this takes long.
pub async fn memory_limit_becomes(bytes: u64) {
    while memory_limit(&health().await).is_none_or(|limit| limit.abs_diff(bytes) >= LARGEST_PAGE) {
        sleep(FAST_POLL).await;
    }
}

async fn send(request: http::request::Builder, body: String) -> anyhow::Result<Response<Incoming>> {
    let request = request
        .header(HOST, format!("127.0.0.1:{RUNTIME_PORT}"))
        .body(Full::new(Bytes::from(body)))?;
    let stream = connect().await?;
    stream.set_nodelay(true)?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender.send_request(request).await?)
}

impl Runtime {
    async fn hold(&self) -> std::io::Result<TcpStream> {
        let stream = connect().await?;
        self.held_port
            .store(stream.local_addr()?.port(), Ordering::Relaxed);
        Ok(stream)
    }

    pub async fn listening(&self) -> Process<'_> {
        let began = Instant::now();
        loop {
            if let Ok(held) = self.hold().await {
                return Process {
                    runtime: self,
                    held,
                    listeners: Vec::new(),
                };
            }
            // Polling adds about a hundredth to the time that the runtime takes to start.
            sleep((began.elapsed() / 100).clamp(FAST_POLL, SLOW_POLL)).await;
        }
    }

    /// Whether anyone but the fetcher has a connection to the runtime.
    pub fn has_callers(&self) -> bool {
        sockets::peer_ports(RUNTIME_PORT)
            .iter()
            .any(|port| *port != self.held_port.load(Ordering::Relaxed))
    }

    pub async fn specialize(&self, assignment: &Assignment, code: &Path) -> Result<(), Problem> {
        let body = specialize_body(assignment, code)?;
        match post(assignment, body).await {
            Ok((status, _)) if status.as_u16() < 300 => Ok(()),
            Ok((status, text)) => {
                let message = format!(
                    "the runtime refused the code ({}): {}",
                    status.as_u16(),
                    text.trim()
                );
                Err(Problem::new(Reason::LoadFailed, message))
            }
            Err(error) => Err(Problem::new(
                Reason::RuntimeExited,
                format!("the runtime hung up while loading the code: {error}"),
            )),
        }
    }
}

/// Version 1 of Fission's interface has no body.
fn specialize_body(assignment: &Assignment, code: &Path) -> Result<String, Problem> {
    if assignment.interface == 1 {
        return Ok(String::new());
    }
    let claim = &assignment.claim;
    let mut body = json!({
        "filepath": code,
        "functionName": assignment.entry_point,
        "url": "",
        "envVersion": assignment.interface,
        "FunctionMetadata": {
            "name": claim.name,
            "namespace": claim.namespace,
            "uid": claim.function,
        },
    });
    for (name, value) in &assignment.env {
        let Ok(text) = value.text() else {
            let message = format!("the variable {name} is not text in UTF-8");
            return Err(Problem::new(Reason::LoadFailed, message));
        };
        body["env"][name] = text.into();
    }
    Ok(body.to_string())
}

async fn post(assignment: &Assignment, body: String) -> anyhow::Result<(StatusCode, String)> {
    let (path, content_type) = if assignment.interface == 1 {
        ("/specialize", "text/plain")
    } else {
        ("/v2/specialize", "application/json")
    };
    let request = Request::post(path)
        .header(CONTENT_TYPE, content_type)
        .header("content-length", body.len())
        .header(TOKEN_DIGEST_HEADER, &assignment.call_token_sha256)
        .header(BACKGROUND_HEADER, assignment.background_seconds);
    let (head, mut body) = send(request, body).await?.into_parts();
    let mut text = Vec::new();
    while head.status.as_u16() >= 300
        && text.len() < MAX_REFUSAL_BYTES
        && let Some(Ok(frame)) = body.frame().await
    {
        text.extend(frame.into_data().unwrap_or_default());
    }
    // This is only shown to a person, and may have been cut within a character.
    Ok((head.status, String::from_utf8_lossy(&text).into_owned()))
}

impl Process<'_> {
    /// Its listening sockets. Finding them walks the node's whole socket table, so it is not done
    /// while a call waits.
    pub fn identify(&mut self) -> &[u64] {
        if self.listeners.is_empty() {
            self.listeners = sockets::listeners(RUNTIME_PORT);
        }
        &self.listeners
    }

    /// Resolves when this run has ended. Safe to cancel.
    pub async fn exited(&mut self) {
        let mut last_dial = Instant::now();
        loop {
            while self
                .held
                .read(&mut [0; 256])
                .await
                .is_ok_and(|bytes| bytes > 0)
            {}
            // Servers also close idle connections. The same listening socket means the same
            // process.
            let now = sockets::listeners(RUNTIME_PORT);
            if !self.listeners.is_empty()
                && !now.iter().any(|socket| self.listeners.contains(socket))
            {
                return;
            }
            sleep(REDIAL_PAUSE.saturating_sub(last_dial.elapsed())).await;
            last_dial = Instant::now();
            match self.runtime.hold().await {
                Ok(held) => self.held = held,
                Err(_) => return,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::fetcher::Blob;

    fn body_with_variable(value: &'static [u8]) -> Result<String, Problem> {
        let assignment = Assignment {
            interface: 2,
            env: [("NAME".to_owned(), Blob(value.into()))].into(),
            ..Default::default()
        };
        specialize_body(&assignment, Path::new("/code"))
    }

    #[test]
    fn a_variable_arrives_unchanged_or_the_load_fails() {
        let body = body_with_variable("café".as_bytes()).unwrap();
        assert!(body.contains(r#""env":{"NAME":"café"}"#), "{body}");
        let problem = body_with_variable(b"caf\xe9").unwrap_err();
        assert!(problem.to_string().contains("NAME is not text"));
    }
}
