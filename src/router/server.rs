//! The listeners: HTTP/1.1 and HTTP/2 connections, and their graceful end.

use std::{
    convert::Infallible,
    net::IpAddr,
    pin::pin,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use http::{HeaderValue, StatusCode, Version, header::CONNECTION};
use hyper::service::service_fn;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite, BufReader},
    net::TcpStream,
    sync::Semaphore,
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use super::{
    caller::{Caller, Via},
    capacity::Tenancy,
    failure::Failure,
    handler,
    reply::Reply,
    shared::Router,
    sibling,
    socket::UNSENT_BYTES,
};
use crate::{
    protocol::sibling::MAX_CREDENTIAL_BYTES,
    support::{
        linger::{LastRequest, Lingering},
        net::{Accepted, Listener},
    },
};

/// A request with a longer head gets 431.
const MAX_HEAD_BYTES: usize = 64 << 10;
/// Also how long a keep-alive connection may sit idle. A load balancer must close first, or its
/// next request can cross the close, and Google's waits for 600 s.
const HEAD_TIMEOUT: Duration = Duration::from_secs(620);
/// Finds an HTTP/2 caller that has vanished.
const PING_PERIOD: Duration = Duration::from_secs(75);
/// A connection that says nothing must not hold its place for long.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// A caller that takes nothing for this long is dropped by the kernel, even if its reply has left
/// the function.
const UNREAD_TIMEOUT: Duration = Duration::from_secs(600);
/// Of one HTTP/2 stream's reply.
const MAX_UNSENT_BYTES: usize = 64 << 10;
/// Calls at once on one HTTP/2 connection, which bounds its buffers.
const MAX_STREAMS: u32 = 256;
/// After SIGTERM, how long Services and load balancers may still send new connections here.
const LAME_DUCK: Duration = Duration::from_secs(5);

static HTTP: LazyLock<auto::Builder<TokioExecutor>> = LazyLock::new(http_builder);

/// How a new connection is met.
pub enum Greeting {
    Welcome(Arc<Tenancy>),
    /// Its first request gets this error, and it is closed.
    Refuse(Failure),
}

pub struct Listeners {
    pub public: Listener,
    pub direct: Listener,
    /// For calls between functions, which count against the limit of the public port.
    pub siblings: Listener,
}

#[derive(Clone, Copy)]
enum Port {
    Public,
    Direct,
    Siblings,
}

/// `tenants` serves the access port, for as long as the other ports take connections.
pub async fn serve(
    listeners: Listeners,
    tenants: impl Future<Output = ()>,
    router: Arc<Router>,
    stop: CancellationToken,
) {
    let Listeners {
        public,
        direct,
        siblings,
    } = listeners;
    let room = public.room();
    let lame_duck = async {
        stop.cancelled().await;
        router.draining.store(true, Ordering::Relaxed);
        sleep(LAME_DUCK).await;
    };
    tokio::select! {
        () = accept(&public, Port::Public, room.clone(), &router) => {}
        () = accept(&siblings, Port::Siblings, room, &router) => {}
        () = accept(&direct, Port::Direct, direct.room(), &router) => {}
        () = tenants => {}
        () = lame_duck => {}
    }
    drop((public, direct, siblings));
    router.close.cancel();
    router.tasks.close();
    router.tasks.wait().await;
}

fn http_builder() -> auto::Builder<TokioExecutor> {
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_PERIOD)
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEAD_BYTES as u32)
        .max_send_buf_size(MAX_UNSENT_BYTES);
    builder
}

async fn accept(listener: &Listener, port: Port, room: Arc<Semaphore>, router: &Arc<Router>) {
    let refusals = Arc::new(Semaphore::new(router.capacity.sizes.refusals));
    loop {
        let Accepted { stream, peer } = listener.accept().await;
        let mut permit = None;
        let mut greeting = Greeting::Welcome(Arc::default());
        // Another router has counted the calls that it passes on, and if refused would take their
        // homes for lost.
        if !router.directory.peers.has_address(peer) {
            permit = room.clone().try_acquire_owned().ok();
            if permit.is_none() {
                let Ok(refusal) = refusals.clone().try_acquire_owned() else {
                    continue;
                };
                permit = Some(refusal);
                greeting = Greeting::Refuse(Failure::RouterFull);
            }
        }
        // Sandboxed kernels may lack these options, and calls work without them.
        let _ = SockRef::from(&stream).set_tcp_notsent_lowat(UNSENT_BYTES);
        let _ = SockRef::from(&stream).set_tcp_user_timeout(Some(UNREAD_TIMEOUT));
        let shared = router.clone();
        router.tasks.spawn(async move {
            attend(stream, peer, port, greeting, shared).await;
            drop(permit);
        });
    }
}

async fn attend(
    stream: TcpStream,
    address: IpAddr,
    port: Port,
    greeting: Greeting,
    router: Arc<Router>,
) {
    let close = router.close.child_token();
    let via = match port {
        Port::Public => Via::Public,
        Port::Direct => Via::Direct,
        // Boxed, so that a public connection's task does not have room for it too.
        Port::Siblings => return Box::pin(attend_sibling(stream, address, greeting, router)).await,
    };
    connection(stream, Caller { address, via }, greeting, router, close).await;
}

async fn attend_sibling(
    stream: TcpStream,
    address: IpAddr,
    greeting: Greeting,
    router: Arc<Router>,
) {
    let close = router.close.child_token();
    // Reads that are larger than the buffer go past it.
    let mut stream = BufReader::with_capacity(MAX_CREDENTIAL_BYTES as usize, stream);
    let holder = sibling::read_credential(&mut stream, &router.directory.peers).await;
    let (via, greeting) = match holder {
        Some(holder) => (Via::Sibling(holder.into()), greeting),
        None => (Via::Public, Greeting::Refuse(Failure::BadCredential)),
    };
    connection(stream, Caller { address, via }, greeting, router, close).await;
}

/// hyper's own limit is on its buffer, which one large read can overshoot.
fn head_bytes<B>(request: &http::Request<B>) -> usize {
    let target = request
        .uri()
        .path_and_query()
        .map_or(0, |target| target.as_str().len());
    let fields = request
        .headers()
        .iter()
        .map(|(name, value)| name.as_str().len() + ": ".len() + value.len() + "\r\n".len());
    target + fields.sum::<usize>()
}

/// Serves calls until the connection ends or is upgraded. `close` ends it after those that it has.
pub async fn connection(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    caller: Caller,
    greeting: Greeting,
    router: Arc<Router>,
    close: CancellationToken,
) {
    let peer = caller.address;
    let (tenancy, refusal) = match greeting {
        Greeting::Welcome(tenancy) => (tenancy, None),
        Greeting::Refuse(failure) => (Arc::default(), Some(failure)),
    };
    let spoke = AtomicBool::new(false);
    let last_request = LastRequest::default();
    let stream = Lingering::new(stream, last_request.clone());
    let service = service_fn(|request: http::Request<_>| {
        spoke.store(true, Ordering::Relaxed);
        last_request.note(&request);
        let router = router.clone();
        let version = request.version();
        let close = close.clone();
        let tenancy = tenancy.clone();
        let caller = caller.clone();
        let refusal = refusal.clone();
        async move {
            let mut response = if let Some(failure) = &refusal {
                close.cancel();
                handler::turn_away(&router, failure)
            } else if head_bytes(&request) > MAX_HEAD_BYTES {
                let mut refusal = http::Response::new(Reply::Whole(None));
                *refusal.status_mut() = StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE;
                refusal
            } else {
                handler::handle(&router, request, caller, &tenancy).await
            };
            // Busy callers are told to leave, because closing a connection can cross their next
            // request.
            let upgraded = response.status() == StatusCode::SWITCHING_PROTOCOLS;
            // Another router soon closes a connection that it does not use, and opening one costs
            // both.
            let was_refused = tenancy.was_refused() && !router.directory.peers.has_address(peer);
            let is_unwelcome =
                refusal.is_some() || was_refused || router.draining.load(Ordering::Relaxed);
            if is_unwelcome && version < Version::HTTP_2 && !upgraded {
                response
                    .headers_mut()
                    .insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        }
    });
    let mut connection = pin!(HTTP.serve_connection_with_upgrades(TokioIo::new(stream), service));
    // hyper's own timeout starts only once it has told the two protocols apart.
    let mute = async {
        sleep(FIRST_REQUEST_TIMEOUT).await;
        if spoke.load(Ordering::Relaxed) {
            std::future::pending::<()>().await;
        }
    };
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = mute => return,
        () = tenancy.hang_up.cancelled() => return,
        () = close.cancelled() => connection.as_mut().graceful_shutdown(),
    }
    tenancy.hang_up.run_until_cancelled(connection).await;
}
