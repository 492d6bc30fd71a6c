//! A tenant's connection to one function, or to the durable role, inside a WebSocket. The API server's proxy would rewrite
//! the links and redirects of plain replies, and take the `Authorization` header for itself.

use std::{net::Ipv4Addr, sync::Arc, time::Duration};

use http::{
    HeaderValue, Request, StatusCode, Version,
    header::{CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, UPGRADE},
};
use hyper::{body::Incoming, upgrade::OnUpgrade};
use hyper_util::rt::TokioIo;
use tokio::time::{sleep, timeout};

use crate::{
    protocol::access::TOKEN_LIFE,
    router::{
        caller::{Caller, Via},
        capacity::Tenancy,
        headers,
        server::{self, Greeting},
        shared::Router,
    },
    support::{
        net::{Reply, reply},
        websocket::{self, Role},
    },
};

/// A connection takes new calls for as long as a token lasts. A stream or a WebSocket that has
/// begun by then may go on until this.
const MAX_LIFE: Duration = Duration::from_secs(4 * 3600);

pub fn accept(
    router: &Arc<Router>,
    namespace: &str,
    via: Via,
    mut request: Request<Incoming>,
) -> Reply {
    let key = request.headers().get(SEC_WEBSOCKET_KEY);
    let accept = key
        .filter(|_| headers::asks_for_websocket(request.headers()))
        .map(|key| websocket::derive_accept_key(key.as_bytes()));
    let Some(Ok(accept)) = accept.map(HeaderValue::try_from) else {
        let message = "this path takes only a WebSocket; a proxy on the way may not pass them\n";
        return reply(StatusCode::BAD_REQUEST, message);
    };
    let tenancy = Arc::new(Tenancy::default());
    let admission = match tenancy.admit(&router.capacity, namespace, Version::HTTP_11) {
        Ok(admission) => admission,
        Err(failure) => return reply(failure.status(), format!("{failure}\n")),
    };
    let upgrade = hyper::upgrade::on(&mut request);
    let serving = serve(router.clone(), via, tenancy, upgrade);
    router.tasks.spawn(async move {
        let _ = timeout(MAX_LIFE, serving).await;
        drop(admission);
    });

    let mut response = reply(StatusCode::SWITCHING_PROTOCOLS, "");
    let headers = response.headers_mut();
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    headers.insert(SEC_WEBSOCKET_ACCEPT, accept);
    response
}

async fn serve(router: Arc<Router>, via: Via, tenancy: Arc<Tenancy>, upgrade: OnUpgrade) {
    let Ok(upgraded) = upgrade.await else {
        return;
    };
    let (stream, carrying) = websocket::stream(TokioIo::new(upgraded), Role::Server);
    // As through a port-forward: the peer is the API server, whose address says nothing.
    let caller = Caller {
        address: Ipv4Addr::LOCALHOST.into(),
        via,
    };
    let close = router.close.child_token();
    let expiry = async {
        sleep(TOKEN_LIFE).await;
        close.cancel();
        std::future::pending().await
    };
    let greeting = Greeting::Welcome(tenancy);
    let calls = server::connection(stream, caller, greeting, router.clone(), close.clone());
    // A WebSocket of the function's own outlasts `calls`, and ends with `carrying`.
    tokio::select! {
        ((), ()) = async { tokio::join!(calls, carrying) } => {}
        () = expiry => {}
    }
}
