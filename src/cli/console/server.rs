//! Accepts connections, and checks each request before anything else sees it.

use std::{convert::Infallible, rc::Rc, time::Duration};

use http::{HeaderValue, Request, StatusCode};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::json;
use tokio::{net::TcpListener, task::spawn_local, time::sleep};

use super::{
    api, assets,
    guard::Guard,
    reply::{self, Reply},
    state::Console,
};

/// After a failure to accept, such as a lack of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// No inline script or style, no other origin, no framing, and no text that becomes markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";
const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", POLICY),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

pub async fn serve(listener: TcpListener, guard: Guard, console: Rc<Console>) -> ! {
    let guard = Rc::new(guard);
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let (guard, console) = (guard.clone(), console.clone());
        spawn_local(async move {
            let service = service_fn(|request| async {
                let answered = answer(&guard, &console, request).await;
                let mut reply = answered.unwrap_or_else(|error| reply::failure(&error));
                for (name, value) in HEADERS {
                    reply
                        .headers_mut()
                        .insert(name, HeaderValue::from_static(value));
                }
                Ok::<_, Infallible>(reply)
            });
            let mut builder = http1::Builder::new();
            let _ = builder
                .timer(TokioTimer::new())
                .serve_connection(TokioIo::new(stream), service)
                .await;
        });
    }
}

async fn answer(
    guard: &Guard,
    console: &Rc<Console>,
    request: Request<Incoming>,
) -> anyhow::Result<Reply> {
    let headers = request.headers();
    if !guard.is_from_own_page(headers) {
        return Ok(reply::refuse(
            StatusCode::FORBIDDEN,
            "the console answers only its own page",
        ));
    }
    let path = request.uri().path();
    if !path.starts_with("/api/") {
        return Ok(assets::find(path));
    }
    if path == "/api/session" && (guard.has_token(headers) || guard.redeems_ticket(headers)) {
        return reply::json(&json!({"token": guard.token()}));
    }
    if !guard.has_token(headers) {
        let message = "this page lacks the token of the console that is running";
        return Ok(reply::refuse(StatusCode::UNAUTHORIZED, message));
    }
    api::answer(console.clone(), request).await
}
