//! One request: from its route to a call on the function, and the answer or the platform's error.

use std::{
    net::IpAddr,
    time::{Duration, Instant},
};

use http::{HeaderValue, Method, Request, Response, StatusCode, Uri, Version, header::HOST};
use hyper::body::{Body, Incoming};
use percent_encoding::percent_decode_str;

use super::{
    Router, call,
    failure::Failure,
    headers::{self, REQUEST_ID},
    relay::{self, Reply},
    reserved,
    table::{Miss, Route},
    upload::Upload,
};
use crate::api::path_pattern::PathPattern;

/// What is read from a request before it is rewritten.
struct Arrival {
    id: HeaderValue,
    peer: IpAddr,
    uri: Uri,
    host: String,
    decoded_path: String,
}

pub async fn handle(router: &Router, mut request: Request<Incoming>, peer: IpAddr) -> Response<Reply> {
    let (began, method, uri) = (Instant::now(), request.method().clone(), request.uri().clone());
    let host =
        uri.authority().map(|authority| authority.as_str()).or_else(|| request.headers().get(HOST)?.to_str().ok());
    let arrival = Arrival {
        id: HeaderValue::try_from(format!("{:032x}", fastrand::u128(..))).unwrap_or(HeaderValue::from_static("0")),
        host: host.unwrap_or_default().to_ascii_lowercase(),
        decoded_path: percent_decode_str(uri.path()).decode_utf8_lossy().into_owned(),
        peer,
        uri,
    };
    if let Some(body) = built_in(&method, arrival.uri.path()) {
        return Response::new(Reply::Whole(Some(body.into())));
    }
    let route = router.directory.table.read().find(&arrival.host, method.as_str(), &arrival.decoded_path).cloned();
    let request_id = arrival.id.to_str().unwrap_or_default();
    let traced = router.traces.as_ref().zip(route.as_ref().ok());
    let trace =
        traced.map(|(traces, route)| (traces, traces.begin(route, method.as_str(), request_id, request.headers_mut())));
    let outcome = match &route {
        Ok(route) => invoke(router, route, &arrival, request).await,
        Err(Miss::Path) => Err(Failure::NoRoute),
        Err(Miss::Method(allowed)) => Err(Failure::WrongMethod(allowed.join(", "))),
    };
    let (mut response, failure) = match outcome {
        Ok(response) => (response, None),
        Err(failure) => (failure.response(request_id), Some(failure)),
    };
    if let Some((_, component, reason)) = failure.as_ref().map(Failure::classify) {
        router.metrics.failures.with_label_values(&[component, reason]).inc();
    }
    if let Ok(route) = &route {
        account(router, route, request_id, method.as_str(), response.status(), failure, began.elapsed());
    }
    if let Some((traces, call)) = trace {
        traces.end(&call, response.status(), response.extensions().get());
    }
    response.headers_mut().insert(REQUEST_ID, arrival.id);
    response
}

/// Counts and logs a call that had a route.
fn account(
    router: &Router,
    route: &Route,
    request_id: &str,
    method: &str,
    status: StatusCode,
    failure: Option<Failure>,
    took: Duration,
) {
    router.metrics.observe(route, method, status, took);
    let own = status.is_server_error().then_some(("function", "status_5xx"));
    let blame = failure.as_ref().map(|failure| (failure.source(), failure.classify().2)).or(own);
    blame.inspect(|(source, reason)| router.metrics.blame(&route.function, source, reason));
    let (function, path, (source, reason)) = (&route.function, &route.path, blame.unzip());
    let (code, seconds) = (status.as_u16(), took.as_secs_f64());
    if status.is_server_error() {
        let detail = failure.map_or_else(|| "the function answered with an error".to_owned(), |it| it.to_string());
        tracing::warn!(request_id, %function, method, path, status = code, seconds, source, reason, "{detail}");
    } else if router.access_log {
        tracing::info!(request_id, %function, method, path, status = code, seconds, source, reason, "call");
    }
}

/// The paths that Fission's router answers itself, which load balancers probe.
fn built_in(method: &Method, path: &str) -> Option<&'static str> {
    match path {
        _ if method != Method::GET && method != Method::HEAD => None,
        "/" | "/router-healthz" | "/readyz" => Some("ok\n"),
        "/_version" => Some(concat!(r#"{"Build":{"Version":"fissile-"#, env!("CARGO_PKG_VERSION"), "\"}}\n")),
        _ => None,
    }
}

async fn invoke(
    router: &Router,
    route: &Route,
    arrival: &Arrival,
    mut request: Request<Incoming>,
) -> Result<Response<Reply>, Failure> {
    let backend = router.directory.by_name(&route.function);
    let backend = backend.ok_or_else(|| Failure::Unavailable("FunctionNotFound".into()))?;
    let settings = backend.settings();
    let mut target = route.rewrite(arrival.uri.path());
    // A tunnel would carry requests past this check.
    if request.method() == Method::CONNECT || (settings.has_runtime && reserved::is_specialize(&target)) {
        return Err(Failure::ReservedPath);
    }
    if request.body().size_hint().lower() > router.max_body_bytes {
        return Err(Failure::BodyTooLarge);
    }
    if let Some(query) = arrival.uri.query() {
        target.extend(["?", query]);
    }
    let websocket = request.version() == Version::HTTP_11 && headers::asks_for_websocket(request.headers());
    let caller = websocket.then(|| hyper::upgrade::on(&mut request));

    let (mut head, body) = request.into_parts();
    head.uri = Uri::try_from(target).map_err(|_| Failure::NoRoute)?;
    head.version = Version::HTTP_11;
    let template = if let PathPattern::Template(template) = &route.pattern { Some(template) } else { None };
    let call = headers::Call {
        request_id: &arrival.id,
        identity: &settings.identity,
        full_url: arrival.uri.path_and_query().map_or("/", |url| url.as_str()),
        host: &arrival.host,
        peer: arrival.peer,
        websocket,
    };
    let variables = template.into_iter().flat_map(|template| template.values(&arrival.decoded_path));
    headers::prepare_request(&mut head.headers, &call, variables);
    if !body.is_end_stream() && body.size_hint().exact().is_none() {
        // Said outright, or hyper would take a GET to have no body.
        head.headers.insert(http::header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    let request = Request::from_parts(head, Upload::new(body, router.max_body_bytes));
    relay::answer(call::send(&backend, &settings, request).await?, caller, &router.tasks).await
}
