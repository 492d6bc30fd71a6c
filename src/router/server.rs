//! The listeners: HTTP/1.1 and HTTP/2 connections, and their graceful end.

use std::{
    convert::Infallible,
    pin::pin,
    sync::{
        Arc,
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
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{Router, handler, peers::Caller, relay::Reply};
use crate::support::net::{Accepted, Listener};

const MAX_HEAD_BYTES: usize = 64 << 10;
/// Also how long a keep-alive connection may sit idle: longer than the 60 s of common load balancers, so that they
/// close first.
const HEAD_TIMEOUT: Duration = Duration::from_secs(75);
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// After SIGTERM, how long Services and load balancers may still send new connections here.
const LAME_DUCK: Duration = Duration::from_secs(5);

pub async fn serve(public: Listener, direct: Listener, router: Arc<Router>, stop: CancellationToken) {
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
    builder.http2().timer(TokioTimer::new()).keep_alive_interval(HEAD_TIMEOUT).max_concurrent_streams(256);
    builder.http2().max_header_list_size(MAX_HEAD_BYTES as u32);
    let (builder, close) = (Arc::new(builder), CancellationToken::new());
    let accept = async |listener: Listener, direct| {
        loop {
            let accepted = listener.accept().await;
            router.tasks.spawn(connection(accepted, direct, builder.clone(), router.clone(), close.child_token()));
        }
    };
    let lame_duck = async {
        stop.cancelled().await;
        router.leaving.store(true, Ordering::Relaxed);
        sleep(LAME_DUCK).await;
    };
    tokio::select! { () = accept(public, false) => {}, () = accept(direct, true) => {}, () = lame_duck => {} }
    close.cancel();
    router.tasks.close();
    router.tasks.wait().await;
}

/// hyper's own limit is on its buffer, which one large read can overshoot.
fn head_bytes<B>(request: &http::Request<B>) -> usize {
    let target = request.uri().path_and_query().map_or(0, |target| target.as_str().len());
    target + request.headers().iter().map(|(name, value)| name.as_str().len() + value.len() + 4).sum::<usize>()
}

async fn connection(
    accepted: Accepted,
    direct: bool,
    builder: Arc<auto::Builder<TokioExecutor>>,
    router: Arc<Router>,
    close: CancellationToken,
) {
    let Accepted { stream, peer, permit: _permit } = accepted;
    let spoke = AtomicBool::new(false);
    let service = service_fn(|request: http::Request<_>| {
        spoke.store(true, Ordering::Relaxed);
        let (router, version) = (router.clone(), request.version());
        async move {
            let mut response = if head_bytes(&request) > MAX_HEAD_BYTES {
                let mut refusal = http::Response::new(Reply::Whole(None));
                *refusal.status_mut() = StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE;
                refusal
            } else {
                handler::handle(&router, request, Caller { address: peer, direct }).await
            };
            // Busy callers are told to leave, because closing a connection can cross their next request.
            let upgraded = response.status() == StatusCode::SWITCHING_PROTOCOLS;
            if router.leaving.load(Ordering::Relaxed) && version < Version::HTTP_2 && !upgraded {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        }
    });
    let mut connection = pin!(builder.serve_connection_with_upgrades(TokioIo::new(stream), service));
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
        () = close.cancelled() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}
