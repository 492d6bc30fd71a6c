//! Listening sockets and a small HTTP server.

use std::{
    collections::HashMap,
    convert::Infallible,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use hyper::{
    body::{Body, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket, TcpStream},
    sync::Semaphore,
    task::AbortHandle,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use tower::ServiceExt;

use super::linger::{LastRequest, Lingering};

/// For a TLS handshake, and for a request's head.
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// Connections that the kernel queues for `accept`. This is Linux's default ceiling.
const BACKLOG: u32 = 4096;
/// `accept` fails for lack of file descriptors, and would spin until one is free.
const ACCEPT_RETRY: Duration = Duration::from_millis(50);
/// Bounds a request's head, and the memory that a connection holds.
const MAX_BUFFER_BYTES: usize = 16 << 10;

/// Asked at each connection, so that a renewed certificate is used.
pub type Tls = Arc<dyn Fn() -> anyhow::Result<TlsAcceptor> + Send + Sync>;

/// What happens at `max_connections` is up to the server.
pub struct Listener {
    socket: TcpListener,
    max_connections: usize,
    tls: Option<Tls>,
}

pub struct Accepted {
    pub stream: TcpStream,
    pub peer: IpAddr,
}

impl Listener {
    /// Listens on every address, IPv6 included where the pod has it.
    pub fn bind(port: u16, max_connections: usize) -> anyhow::Result<Self> {
        let socket = TcpSocket::new_v6()
            .and_then(|socket| listen(socket, Ipv6Addr::UNSPECIFIED.into(), port))
            .or_else(|_| listen(TcpSocket::new_v4()?, Ipv4Addr::UNSPECIFIED.into(), port))
            .with_context(|| format!("listening on port {port}"))?;
        Ok(Self {
            socket,
            max_connections,
            tls: None,
        })
    }

    /// For port-forwards: no other pod can connect, whether or not NetworkPolicies are enforced.
    pub async fn bind_loopback(port: u16, max_connections: usize) -> anyhow::Result<Self> {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let socket = socket.with_context(|| format!("listening on port {port}"))?;
        Ok(Self {
            socket,
            max_connections,
            tls: None,
        })
    }

    /// Has [`serve`] speak TLS.
    pub fn with_tls(self, tls: Tls) -> Self {
        Self {
            tls: Some(tls),
            ..self
        }
    }

    #[cfg(test)]
    pub fn address(&self) -> SocketAddr {
        self.socket.local_addr().unwrap()
    }

    /// A permit for each connection.
    pub fn room(&self) -> Arc<Semaphore> {
        Semaphore::new(self.max_connections).into()
    }

    pub async fn accept(&self) -> Accepted {
        loop {
            match self.socket.accept().await {
                Ok((stream, peer)) => {
                    // Fails only if the peer has already gone, which the first read will show.
                    let _ = stream.set_nodelay(true);
                    return Accepted {
                        stream,
                        peer: peer.ip().to_canonical(),
                    };
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_RETRY).await;
                }
            }
        }
    }
}

fn listen(socket: TcpSocket, ip: IpAddr, port: u16) -> std::io::Result<TcpListener> {
    socket.set_reuseaddr(true)?;
    socket.bind(SocketAddr::new(ip, port))?;
    socket.listen(BACKLOG)
}

pub type Reply = Response<Full<Bytes>>;

pub fn reply(status: StatusCode, body: impl Into<Bytes>) -> Reply {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response
}

/// The index of the oldest connection of the address that has the most.
fn most_dispensable<T>(open: &[(IpAddr, T)]) -> usize {
    let mut counts = HashMap::<_, usize>::new();
    for (peer, _) in open {
        *counts.entry(peer).or_default() += 1;
    }
    (0..open.len())
        .rev()
        .max_by_key(|index| counts.get(&open[*index].0))
        .unwrap_or_default()
}

/// Serves HTTP/1 for ever. At the limit a newcomer displaces a connection, so that whoever holds
/// many cannot keep out the kubelet's probes or another tenant.
pub async fn serve<F, Answer, B>(listener: Listener, handle: F)
where
    F: Fn(Request<Incoming>) -> Answer + Clone + Send + 'static,
    Answer: Future<Output = Response<B>> + Send + 'static,
    B: Body<Data = Bytes, Error: Into<tower::BoxError>> + Send + 'static,
{
    let mut open: Vec<(IpAddr, AbortHandle)> = Vec::new();
    loop {
        let Accepted { stream, peer } = listener.accept().await;
        open.retain(|(_, connection)| !connection.is_finished());
        if open.len() >= listener.max_connections.max(1) {
            let (_, displaced) = open.remove(most_dispensable(&open));
            displaced.abort();
        }
        let handle = handle.clone();
        let tls = listener.tls.clone();
        let connection = tokio::spawn(async move {
            match tls.map(|acceptor| acceptor()) {
                None => serve_connection(stream, handle).await,
                Some(Ok(acceptor)) => {
                    if let Ok(Ok(stream)) = timeout(GREETING_TIMEOUT, acceptor.accept(stream)).await
                    {
                        serve_connection(stream, handle).await;
                    }
                }
                Some(Err(error)) => tracing::warn!("cannot serve TLS: {error:#}"),
            }
        });
        open.push((peer, connection.abort_handle()));
    }
}

/// As [`serve`], for an axum router. axum's own server has no limit on connections.
pub async fn serve_router(listener: Listener, router: axum::Router) {
    serve(listener, move |request| {
        let answer = router.clone().oneshot(request);
        async {
            let Ok(response) = answer.await;
            response
        }
    })
    .await;
}

/// Starts a mock server on a free loopback port.
#[cfg(test)]
pub async fn serve_locally<F, Answer>(handle: F) -> SocketAddr
where
    F: Fn(Request<Incoming>) -> Answer + Clone + Send + 'static,
    Answer: Future<Output = Reply> + Send + 'static,
{
    let listener = Listener::bind_loopback(0, 16).await.unwrap();
    let address = listener.address();
    tokio::spawn(serve(listener, handle));
    address
}

async fn serve_connection<F, Answer, B>(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    handle: F,
) where
    F: Fn(Request<Incoming>) -> Answer,
    Answer: Future<Output = Response<B>>,
    B: Body<Data = Bytes, Error: Into<tower::BoxError>> + 'static,
{
    let last_request = LastRequest::default();
    let stream = Lingering::new(stream, last_request.clone());
    let service = service_fn(move |request| {
        last_request.note(&request);
        let answer = handle(request);
        async { Ok::<_, Infallible>(answer.await) }
    });
    let mut server = http1::Builder::new();
    server
        .timer(TokioTimer::new())
        .header_read_timeout(GREETING_TIMEOUT)
        .max_buf_size(MAX_BUFFER_BYTES);
    let connection = server.serve_connection(TokioIo::new(stream), service);
    let _ = connection.with_upgrades().await;
}

/// Whether nothing at this address so much as refuses a connection. A kernel answers even for a
/// process that hangs, so this means that the host or the way to it is gone.
pub async fn is_silent(address: SocketAddr, patience: Duration) -> bool {
    use std::io::ErrorKind::{HostUnreachable, NetworkUnreachable};

    match tokio::time::timeout(patience, TcpStream::connect(address)).await {
        Ok(Ok(_)) => false,
        Ok(Err(error)) => matches!(error.kind(), HostUnreachable | NetworkUnreachable),
        Err(_) => true,
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn one_that_holds_every_connection_loses_its_own_and_keeps_nobody_out() {
        let listener = Listener::bind_loopback(0, 4).await.unwrap();
        let address = listener.address();
        tokio::spawn(serve(listener, async |_| reply(StatusCode::OK, "")));
        let connect = async |host| {
            let socket = TcpSocket::new_v4().unwrap();
            socket.bind(([127, 0, 0, host], 0).into()).unwrap();
            socket.connect(address).await.unwrap()
        };
        let is_served = async |stream: &mut TcpStream| {
            let _ = stream.write_all(b"GET / HTTP/1.1\r\n\r\n").await;
            stream
                .read(&mut [0; 256])
                .await
                .is_ok_and(|count| count > 0)
        };
        let mut early = connect(2).await;
        let mut held = Vec::new();
        for _ in 0..8 {
            held.push(connect(3).await);
        }
        assert!(is_served(&mut connect(4).await).await);
        assert!(is_served(&mut early).await);
        assert!(!is_served(&mut held[0]).await);
    }
}
