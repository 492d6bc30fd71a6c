//! The runtime container, as seen over loopback: whether it listens, when it exits, and Fission's specialize calls.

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
    api::common::Problem,
    protocol::fetcher::{Abilities, Assignment, RUNTIME_EXITED, RUNTIME_PORT},
};

const FEATURES_HEADER: &str = "x-fissile-features";
const MEMORY_LIMIT_HEADER: &str = "x-fissile-memory-limit";
const TOKEN_DIGEST_HEADER: &str = "x-fissile-call-token-sha256";
const BACKGROUND_HEADER: &str = "x-fissile-background-seconds";
/// The kernel rounds a limit down to whole pages.
const LARGEST_PAGE: u64 = 64 << 10;

#[derive(Default)]
pub struct Runtime {
    /// The local port of the connection that [`Process`] holds, which is no caller's.
    held_port: AtomicU16,
}

/// One run of the runtime. A container that exits listens again, empty, up to a second before the pod's status says
/// so; an idle connection tells at once.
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
        sleep(Duration::from_millis(50)).await;
    }
}

/// The headers of a generic runtime's /healthz. It need not have one.
async fn health() -> HeaderMap {
    let answer = timeout(
        Duration::from_secs(2),
        send(Request::get("/healthz"), String::new()),
    )
    .await;
    answer
        .ok()
        .and_then(Result::ok)
        .map(|answer| answer.into_parts().0.headers)
        .unwrap_or_default()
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
    }
}

/// The operator gives the pod up if this takes long.
pub async fn memory_limit_becomes(bytes: u64) {
    while memory_limit(&health().await).is_none_or(|limit| limit.abs_diff(bytes) >= LARGEST_PAGE) {
        sleep(Duration::from_millis(4)).await;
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
            sleep(
                (began.elapsed() / 100).clamp(Duration::from_millis(4), Duration::from_millis(250)),
            )
            .await;
        }
    }

    /// Whether anyone but the fetcher has a connection to the runtime.
    pub fn has_callers(&self) -> bool {
        sockets::peer_ports(RUNTIME_PORT)
            .iter()
            .any(|port| *port != self.held_port.load(Ordering::Relaxed))
    }

    pub async fn specialize(&self, assignment: &Assignment, code: &Path) -> Result<(), Problem> {
        match post(assignment, code).await {
            Ok((status, _)) if status.as_u16() < 300 => Ok(()),
            Ok((status, text)) => {
                let message = format!(
                    "the runtime refused the code ({}): {}",
                    status.as_u16(),
                    text.trim()
                );
                Err(Problem::new("LoadFailed", message))
            }
            Err(error) => Err(Problem::new(
                RUNTIME_EXITED,
                format!("the runtime hung up while loading the code: {error}"),
            )),
        }
    }
}

async fn post(assignment: &Assignment, code: &Path) -> anyhow::Result<(StatusCode, String)> {
    let claim = &assignment.claim;
    let (path, content_type, body) = if assignment.interface == 1 {
        ("/specialize", "text/plain", String::new())
    } else {
        let mut body = json!({
            "filepath": code, "functionName": assignment.entry_point, "url": "", "envVersion": assignment.interface,
            "FunctionMetadata": {"name": claim.name, "namespace": claim.namespace, "uid": claim.function},
        });
        if !assignment.env.is_empty() {
            body["env"] = assignment
                .env
                .iter()
                .map(|(name, value)| (name.clone(), value.text()))
                .collect();
        }
        ("/v2/specialize", "application/json", body.to_string())
    };
    let request = Request::post(path)
        .header(CONTENT_TYPE, content_type)
        .header("content-length", body.len())
        .header(TOKEN_DIGEST_HEADER, &assignment.call_token_sha256)
        .header(BACKGROUND_HEADER, assignment.background_seconds);
    let (head, mut body) = send(request, body).await?.into_parts();
    let mut text = Vec::new();
    while head.status.as_u16() >= 300
        && text.len() < 1024
        && let Some(Ok(frame)) = body.frame().await
    {
        text.extend(frame.into_data().unwrap_or_default());
    }
    Ok((head.status, String::from_utf8_lossy(&text).into_owned()))
}

impl Process<'_> {
    /// Its listening sockets. Finding them walks the node's whole socket table, so it is not done while a call waits.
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
            // Servers also close idle connections. The same listening socket means the same process.
            let now = sockets::listeners(RUNTIME_PORT);
            if !self.listeners.is_empty()
                && !now.iter().any(|socket| self.listeners.contains(socket))
            {
                return;
            }
            sleep(Duration::from_millis(20).saturating_sub(last_dial.elapsed())).await;
            last_dial = Instant::now();
            match self.runtime.hold().await {
                Ok(held) => self.held = held,
                Err(_) => return,
            }
        }
    }
}
