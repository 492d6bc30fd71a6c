//! The runtime container, as seen over loopback: whether it listens, what it offers and when it
//! exits.

use std::{
    net::Ipv4Addr,
    sync::atomic::{AtomicU16, Ordering},
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::{
    HeaderMap, Request, Response, StatusCode,
    header::{CONTENT_TYPE, HOST},
};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::{
    io::AsyncReadExt,
    net::TcpStream,
    time::{sleep, timeout},
};

use super::sockets;
use crate::{protocol::fetcher::Abilities, support::web};

const FEATURES_HEADER: &str = "x-fissile-features";
const WAITS_FOR_HEADER: &str = "x-fissile-waits-for";
const MEMORY_LIMIT_HEADER: &str = "x-fissile-memory-limit";
pub const ASK_HEADER: &str = "x-fissile-ask";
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
const MAX_ANSWER_BYTES: usize = 1 << 20;

pub struct Runtime {
    port: u16,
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

/// What a generic runtime has said of itself.
pub struct Offer {
    pub abilities: Abilities,
    /// It makes code wait for a layer's files with these suffixes, while they are pending.
    pub waits_for: Vec<String>,
}

fn memory_limit(health: &HeaderMap) -> Option<u64> {
    health.get(MEMORY_LIMIT_HEADER)?.to_str().ok()?.parse().ok()
}

fn list(health: &HeaderMap, name: &str) -> Vec<String> {
    let text = health.get(name).and_then(|value| value.to_str().ok());
    text.unwrap_or_default()
        .split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
        .map(str::to_owned)
        .collect()
}

impl Runtime {
    pub fn new(port: u16) -> Self {
        Self {
            port,
            held_port: AtomicU16::new(0),
        }
    }

    async fn connect(&self) -> std::io::Result<TcpStream> {
        TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).await
    }

    /// Resolves once nothing listens.
    pub async fn gone(&self) {
        while self.connect().await.is_ok() {
            sleep(EXIT_POLL).await;
        }
    }

    /// The headers of a generic runtime's /healthz. It need not have one.
    async fn health(&self) -> HeaderMap {
        let request = self.send(Request::get("/healthz"), String::new());
        match timeout(HEALTH_TIMEOUT, request).await {
            Ok(Ok(answer)) => answer.headers().clone(),
            _ => HeaderMap::new(),
        }
    }

    pub async fn offer(&self) -> Offer {
        let health = self.health().await;
        let features = list(&health, FEATURES_HEADER);
        let has = |feature| features.iter().any(|it| it == feature);
        let abilities = Abilities {
            env: has("env"),
            memory_limit: memory_limit(&health).is_some(),
            call_token: has("call-token"),
            layers: has("layers"),
            prime: has("prime"),
            load: has("load"),
        };
        // Only a runtime that is told of layers is told what is pending.
        let waits_for = if abilities.layers {
            list(&health, WAITS_FOR_HEADER)
        } else {
            Vec::new()
        };
        Offer {
            abilities,
            waits_for,
        }
    }

    /// The operator gives the pod up if this takes long.
    pub async fn memory_limit_becomes(&self, bytes: u64) {
        let differs = |limit: u64| limit.abs_diff(bytes) >= LARGEST_PAGE;
        while memory_limit(&self.health().await).is_none_or(differs) {
            sleep(FAST_POLL).await;
        }
    }

    /// What the function has imported from its layers. `None` if the runtime is too busy to say.
    pub async fn imports(&self) -> Option<Vec<String>> {
        let request = Request::get("/healthz").header(ASK_HEADER, "imports");
        let answer = timeout(HEALTH_TIMEOUT, self.exchange(request, String::new())).await;
        match answer {
            Ok(Ok((StatusCode::OK, json))) => serde_json::from_slice(&json).ok(),
            _ => None,
        }
    }

    pub async fn post_json(&self, path: &str, body: String) -> anyhow::Result<(StatusCode, Bytes)> {
        let request = Request::post(path).header(CONTENT_TYPE, "application/json");
        self.exchange(request, body).await
    }

    async fn exchange(
        &self,
        request: http::request::Builder,
        body: String,
    ) -> anyhow::Result<(StatusCode, Bytes)> {
        let answer = self.send(request, body).await?;
        let status = answer.status();
        Ok((status, web::collect(answer, MAX_ANSWER_BYTES).await?))
    }

    pub async fn send(
        &self,
        request: http::request::Builder,
        body: String,
    ) -> anyhow::Result<Response<Incoming>> {
        let request = request
            .header(HOST, format!("127.0.0.1:{}", self.port))
            .body(Full::new(Bytes::from(body)))?;
        let stream = self.connect().await?;
        stream.set_nodelay(true)?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(sender.send_request(request).await?)
    }

    async fn hold(&self) -> std::io::Result<TcpStream> {
        let stream = self.connect().await?;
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
        sockets::peer_ports(self.port)
            .iter()
            .any(|port| *port != self.held_port.load(Ordering::Relaxed))
    }
}

impl Process<'_> {
    /// Its listening sockets. Finding them walks the node's whole socket table, so it is not done
    /// while a call waits.
    pub fn identify(&mut self) -> &[u64] {
        if self.listeners.is_empty() {
            self.listeners = sockets::listeners(self.runtime.port);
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
            let now = sockets::listeners(self.runtime.port);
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
