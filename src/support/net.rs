//! Listening sockets and a small HTTP server for the roles' side doors.

use std::{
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
    net::{TcpListener, TcpSocket, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore},
};

/// Accepts a bounded number of connections at once; the rest wait in the kernel's backlog.
pub struct Listener {
    socket: TcpListener,
    room: Arc<Semaphore>,
}

/// Hold `permit` for as long as the connection counts against the bound.
pub struct Accepted {
    pub stream: TcpStream,
    pub peer: IpAddr,
    pub permit: Option<OwnedSemaphorePermit>,
}

impl Listener {
    /// Listens on every address, IPv6 included where the pod has it.
    pub fn bind(port: u16, max_connections: usize) -> anyhow::Result<Self> {
        let listen = |socket: TcpSocket, ip: IpAddr| {
            socket.set_reuseaddr(true)?;
            socket.bind(SocketAddr::new(ip, port))?;
            socket.listen(4096)
        };
        let socket = TcpSocket::new_v6()
            .and_then(|socket| listen(socket, Ipv6Addr::UNSPECIFIED.into()))
            .or_else(|_| listen(TcpSocket::new_v4()?, Ipv4Addr::UNSPECIFIED.into()))
            .with_context(|| format!("listening on port {port}"))?;
        Ok(Self { socket, room: Arc::new(Semaphore::new(max_connections)) })
    }

    /// For port-forwards: no other pod can connect, whether or not NetworkPolicies are enforced.
    pub async fn bind_loopback(port: u16, max_connections: usize) -> anyhow::Result<Self> {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let socket = socket.with_context(|| format!("listening on port {port}"))?;
        Ok(Self { socket, room: Arc::new(Semaphore::new(max_connections)) })
    }

    pub async fn accept(&self) -> Accepted {
        let permit = self.room.clone().acquire_owned().await.ok();
        loop {
            match self.socket.accept().await {
                Ok((stream, peer)) => {
                    // Fails only if the peer has already gone, which the first read will show.
                    let _ = stream.set_nodelay(true);
                    return Accepted { stream, peer: peer.ip().to_canonical(), permit };
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
            }
        }
    }
}

pub type Reply = Response<Full<Bytes>>;

pub fn reply(status: StatusCode, body: impl Into<Bytes>) -> Reply {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response
}

/// Serves HTTP/1 for ever.
pub async fn serve<F, Answer, B>(listener: Listener, handle: F)
where
    F: Fn(Request<Incoming>) -> Answer + Clone + Send + 'static,
    Answer: Future<Output = Response<B>> + Send + 'static,
    B: Body<Data = Bytes, Error: Into<tower::BoxError>> + Send + 'static,
{
    loop {
        let Accepted { stream, permit, .. } = listener.accept().await;
        let handle = handle.clone();
        let service = service_fn(move |request| {
            let answer = handle(request);
            async { Ok::<_, Infallible>(answer.await) }
        });
        tokio::spawn(async move {
            let mut server = http1::Builder::new();
            server.timer(TokioTimer::new()).header_read_timeout(Duration::from_secs(10)).max_buf_size(16 << 10);
            let _ = server.serve_connection(TokioIo::new(stream), service).await;
            drop(permit);
        });
    }
}
