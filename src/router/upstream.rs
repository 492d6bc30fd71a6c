//! Connections to one pod. They are pooled by the pod's UID, never by its address, because
//! addresses get reused.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use http::{HeaderValue, Request, header::HOST};
use http_body_util::Empty;
use hyper::client::conn::http1::SendRequest;
use parking_lot::Mutex;
use ring::hmac;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use super::{
    burst::window::Answer,
    caller::Via,
    dial::open,
    gate::Pod,
    gauge::Gauge,
    proof::{LENDING_EDITION, PROOF, READS, edition, proof},
    pulse::Pulse,
    settings::Settings,
    socket::Controls,
    traces::ColdStart,
    upload::Upload,
};
use crate::{
    api::function::Executor,
    protocol::{
        Uid,
        fetcher::{FETCHER_PORT, POD_UID_HEADER, SERVING_PATH, TAKE_PATH},
        router::Stages,
    },
};

/// A request that crosses the server's own idle close cannot safely be sent again, so the router
/// closes first. Servers wait as little as 2 s.
const MAX_IDLE: Duration = Duration::from_millis(1500);
/// No address is handed to another pod this soon after the operator has vouched for it.
const VOUCHED_FOR: Duration = Duration::from_millis(500);
/// A process that exits closes its sockets one by one, and on a busy node its listener can accept
/// for 200 ms more. A call sent there would be lost, so new connections wait this long after a
/// hang-up.
const DYING: Duration = VOUCHED_FOR;
/// Time for one lost SYN to be sent again.
const DIAL_TIMEOUT: Duration = Duration::from_secs(2);
/// How long dials must have gone unanswered for a pod to count as gone. A count would be met by one
/// burst.
const SILENCE: Duration = Duration::from_secs(6);

/// A connection through a Service stays on one pod, even a deleted one, so it is not kept for long.
const MAX_SERVICE_AGE: Duration = Duration::from_secs(2);
/// That of the discard protocol. The pod's kernel refuses it, unless a NetworkPolicy drops it.
const CLOSED_PORT: u16 = 9;

pub struct Connection {
    pub sender: SendRequest<Upload>,
    pub socket: Controls,
    opened: Instant,
}

/// Where calls go: a pod of this executor, or with none, the function's Service.
#[derive(Clone, Copy)]
pub struct Place {
    pub address: SocketAddr,
    pub executor: Option<Executor>,
}

impl Pod for Arc<Upstream> {
    fn is_pooled(&self) -> bool {
        self.executor == Some(Executor::Poolmgr)
    }

    fn is_service(&self) -> bool {
        self.executor.is_none() && self.router_key.is_none()
    }
}

pub struct Upstream {
    pub uid: Uid,
    pub host: HeaderValue,
    pub address: SocketAddr,
    executor: Option<Executor>,
    /// Set if it is another router, which must prove that it has this key.
    router_key: Option<hmac::Key>,
    /// What that router has said it reads.
    edition: AtomicU32,
    vouched: Option<Instant>,
    cold_start: Mutex<Option<ColdStart>>,
    idle: Mutex<Vec<(Connection, Instant)>>,
    /// When the fetcher was last asked whether the pod serves, and its answer.
    confirmed: watch::Sender<Option<(Instant, Result<(), DialError>)>>,
    confirming: tokio::sync::Mutex<()>,
    silent_since: Mutex<Option<Instant>>,
    hung_up: Mutex<Option<Instant>>,
    /// Held for reading by each call that has no connection yet.
    dialing: tokio::sync::RwLock<()>,
    gauge: Gauge,
    pub pulse: Pulse,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DialError {
    /// The pod is not there, is not the one meant, or no longer holds the code.
    Gone,
    /// It may only be busy, or the fault may be the router's.
    Doubtful,
}

impl Upstream {
    /// `granted` says that the operator has just vouched for the pod.
    pub fn new(uid: Uid, Place { address, executor }: Place, granted: Option<Stages>) -> Self {
        let host = HeaderValue::try_from(address.to_string())
            .unwrap_or(HeaderValue::from_static("function"));
        let fetcher = SocketAddr::new(address.ip(), FETCHER_PORT);
        Self {
            edition: AtomicU32::new(0),
            pulse: Pulse::new(),
            gauge: Gauge::new(uid.clone(), fetcher),
            uid,
            host,
            address,
            executor,
            router_key: None,
            vouched: granted.map(|_| Instant::now()),
            cold_start: Mutex::new(granted.map(|stages| ColdStart(stages, SystemTime::now()))),
            idle: Mutex::default(),
            confirmed: watch::Sender::new(None),
            confirming: tokio::sync::Mutex::new(()),
            silent_since: Mutex::new(None),
            hung_up: Mutex::new(None),
            dialing: tokio::sync::RwLock::new(()),
        }
    }

    pub fn router(uid: Uid, address: SocketAddr, key: hmac::Key) -> Self {
        let place = Place {
            address,
            executor: None,
        };
        Self {
            router_key: Some(key),
            ..Self::new(uid, place, None)
        }
    }

    /// The pod's cold start, for the first call that had been waiting since before it ended.
    pub fn take_cold_start(&self, arrived: Instant) -> Option<ColdStart> {
        if self.vouched? < arrived {
            return None;
        }
        self.cold_start.lock().take()
    }

    pub async fn connection(&self, settings: &Settings) -> Result<Connection, DialError> {
        let once_only = settings.once_only && self.executor == Some(Executor::Poolmgr);
        while !once_only && let Some(mut connection) = self.pooled() {
            if connection.sender.ready().await.is_ok() {
                return Ok(connection);
            }
        }
        let _dialing = self.dialing.read().await;
        let hung_up = *self.hung_up.lock();
        if let Some(at) = hung_up
            && at.elapsed() < DYING
        {
            tokio::time::sleep_until(at + DYING).await;
        }
        let has_fetcher = self.has_fetcher();
        let (mut sender, socket) = match timeout(DIAL_TIMEOUT, open(self.address)).await {
            Ok(connection) => connection.map_err(|error| classify(&error))?,
            // A full backlog drops SYNs too. If the fetcher answers, the runtime is slow, not dead.
            Err(_) if has_fetcher => {
                self.confirm_serving().await?;
                return Err(DialError::Doubtful);
            }
            Err(_) => return Err(DialError::Doubtful),
        };
        if let Some(key) = &self.router_key {
            let proved = timeout(DIAL_TIMEOUT, self.challenge(&mut sender, key)).await;
            if proved != Ok(Some(())) {
                return Err(DialError::Gone);
            }
        }
        // Asking after connecting shows that the connection reached the process that holds the
        // code.
        if once_only {
            self.confirm(TAKE_PATH).await?;
        } else if has_fetcher && self.vouched.is_none_or(|at| at.elapsed() > VOUCHED_FOR) {
            self.confirm_serving().await?;
        }
        Ok(Connection {
            sender,
            socket,
            opened: Instant::now(),
        })
    }

    fn has_fetcher(&self) -> bool {
        self.executor
            .is_some_and(|executor| executor != Executor::Container)
    }

    /// Where its node is asked for a sign of life, in turn. The function's own port comes last, as its
    /// server would see the probe, and drops it when its backlog is full.
    pub fn probe_addresses(&self) -> Vec<SocketAddr> {
        let at = |port| SocketAddr::new(self.address.ip(), port);
        if self.has_fetcher() {
            vec![at(FETCHER_PORT)]
        } else {
            vec![at(CLOSED_PORT), self.address]
        }
    }

    pub async fn load(&self, token: Option<HeaderValue>) -> Answer {
        if !self.has_fetcher() {
            return Answer::Never;
        }
        // A pod looks idle until its calls have reached it.
        let is_dialing = self.dialing.try_write().is_err();
        match token {
            Some(token) if !is_dialing => self.gauge.read(token).await,
            _ => Answer::Missing,
        }
    }

    /// Whether another router neither answers nor refuses. One that refuses is leaving, and
    /// finishes its calls.
    pub async fn is_silent(&self) -> bool {
        let ask = async {
            let (mut sender, _) = open(self.address).await.ok()?;
            self.challenge(&mut sender, self.router_key.as_ref()?).await
        };
        timeout(DIAL_TIMEOUT, ask).await.is_err()
    }

    async fn challenge(&self, sender: &mut SendRequest<Upload>, key: &hmac::Key) -> Option<()> {
        let challenge = format!("{:x}", fastrand::u128(..));
        let request = Request::head("/router-healthz")
            .header(HOST, &self.host)
            .header(PROOF, &challenge);
        let answer = sender
            .send_request(request.body(Upload::empty()).ok()?)
            .await
            .ok()?;
        let genuine = *answer.headers().get(PROOF)? == proof(key, &self.uid, challenge.as_bytes());
        if genuine {
            let edition = edition(answer.headers().get(READS));
            self.edition.store(edition, Ordering::Relaxed);
        }
        sender.ready().await.ok()?;
        genuine.then_some(())
    }

    /// Whether this router, once connected to, would understand who is calling.
    pub fn knows(&self, via: &Via) -> bool {
        let needed = match via {
            Via::Public | Via::Direct => 0,
            Via::Access(_) | Via::Sibling(_) => 1,
            Via::Durable(_) => return false,
        };
        self.edition.load(Ordering::Relaxed) >= needed
    }

    pub fn lends(&self) -> bool {
        self.edition.load(Ordering::Relaxed) >= LENDING_EDITION
    }

    /// One question does for all the connections that were open before it was asked.
    async fn confirm_serving(&self) -> Result<(), DialError> {
        let connected = Instant::now();
        let mut answers = self.confirmed.subscribe();
        let fresh = async {
            let last = answers
                .wait_for(|last| last.is_some_and(|(asked, _)| asked > connected))
                .await;
            last.ok().and_then(|last| *last)
        };
        let _turn = tokio::select! {
            biased;
            Some((_, answer)) = fresh => return answer,
            turn = self.confirming.lock() => turn,
        };
        let asked = Instant::now();
        let answer = self.confirm(SERVING_PATH).await;
        self.confirmed.send_replace(Some((asked, answer)));
        answer
    }

    async fn confirm(&self, path: &'static str) -> Result<(), DialError> {
        let ask = async {
            let (mut fetcher, _) = open(SocketAddr::new(self.address.ip(), FETCHER_PORT)).await?;
            let request = Request::post(path)
                .header(HOST, &self.host)
                .body(Empty::<Bytes>::new());
            fetcher
                .send_request(request.map_err(io::Error::other)?)
                .await
                .map_err(io::Error::other)
        };
        let Ok(answer) = timeout(DIAL_TIMEOUT, ask).await else {
            let silence = self
                .silent_since
                .lock()
                .get_or_insert_with(Instant::now)
                .elapsed();
            return Err(if silence < SILENCE {
                DialError::Doubtful
            } else {
                DialError::Gone
            });
        };
        *self.silent_since.lock() = None;
        let answer = answer.map_err(|error| classify(&error))?;
        let same_pod = answer
            .headers()
            .get(POD_UID_HEADER)
            .is_some_and(|uid| uid == &*self.uid);
        if same_pod && answer.status().is_success() {
            Ok(())
        } else {
            Err(DialError::Gone)
        }
    }

    fn pooled(&self) -> Option<Connection> {
        let (connection, since) = self.idle.lock().pop()?;
        (since.elapsed() < MAX_IDLE).then_some(connection)
    }

    /// It closed a connection in the middle of a call.
    pub fn note_hang_up(&self) {
        *self.hung_up.lock() = Some(Instant::now());
    }

    pub fn recycle(self: &Arc<Self>, connection: Connection) {
        if !self.is_service() || connection.opened.elapsed() < MAX_SERVICE_AGE {
            self.idle.lock().push((connection, Instant::now()));
        }
    }

    pub fn close_idle(&self) {
        self.gauge.close_if_idle_for(MAX_IDLE);
        self.idle
            .lock()
            .retain(|(_, since)| since.elapsed() < MAX_IDLE);
    }
}

fn classify(error: &io::Error) -> DialError {
    match error.kind() {
        io::ErrorKind::ConnectionRefused | io::ErrorKind::HostUnreachable => DialError::Gone,
        _ => DialError::Doubtful,
    }
}
