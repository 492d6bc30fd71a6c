//! One request: from its route to a call on the function, and the answer or the platform's error.

use std::{sync::Arc, time::Instant};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Method, Request, Response, Uri, Version,
    header::{CONTENT_LENGTH, HOST, ORIGIN, TRANSFER_ENCODING},
};
use hyper::{
    body::{Body, Incoming},
    upgrade::OnUpgrade,
};

use super::{
    Router,
    account::{Account, Course},
    backend::{Backend, Settings},
    call,
    capacity::{Admission, Tenancy},
    cors, direct,
    failure::Failure,
    headers::{self, REQUEST_ID},
    peers::{Caller, DRAWN, Forwarded, PROOF},
    relay::{self, Reply},
    reserved,
    table::{Miss, Route},
    upload::Upload,
};
use crate::{
    api::path_pattern::{PathPattern, RequestPath},
    protocol::{router::DIRECT_PATH, trigger::GRANT_HEADER},
};

/// What is read from a request before it is rewritten.
struct Arrival {
    id: HeaderValue,
    caller: Caller,
    /// A trigger's.
    grant: Option<HeaderValue>,
    origin: Option<HeaderValue>,
    uri: Uri,
    host: String,
    decoded_path: RequestPath,
}

pub async fn handle(
    router: &Router,
    mut request: Request<Incoming>,
    peer: Caller,
    tenancy: &Tenancy,
) -> Response<Reply> {
    let (began, method, peers) = (
        Instant::now(),
        request.method().clone(),
        &router.directory.peers,
    );
    if let Some(body) = built_in(&method, request.uri().path()) {
        let mut response = Response::new(Reply::Whole(Some(body)));
        response.headers_mut().extend(
            peers
                .answer_challenge(request.headers())
                .map(|proof| (PROOF, proof)),
        );
        return response;
    }
    let passed_on = peers.unwrap_caller(request.headers_mut());
    let caller = passed_on.unwrap_or(peer);
    let version = request.version();
    let (arrival, mut request) = arrive(request, caller, router.max_body_bytes);
    if let Some(outcome) = preflight(router, &arrival, &request) {
        let mut response = outcome
            .unwrap_or_else(|failure| failure.response(arrival.id.to_str().unwrap_or_default()));
        response.headers_mut().insert(REQUEST_ID, arrival.id);
        return response;
    }
    let route = find_route(router, &arrival, &method);
    let drawn = request
        .headers()
        .get(DRAWN)
        .filter(|_| passed_on.is_some())
        .and_then(|name| name.to_str().ok());
    let course = route.as_deref().map_err(Failure::clone).and_then(|route| {
        Ok(Course {
            route,
            share: route.split.draw(drawn).ok_or(Failure::NoRoute)?,
        })
    });
    let backend = course
        .as_ref()
        .ok()
        .and_then(|course| router.directory.by_name(&course.share.function));
    let backend = backend.map(|backend| (backend.settings(), backend));
    let admit =
        |course: Course| tenancy.admit(&router.capacity, &course.share.function.namespace, version);
    let mut admission = course.clone().and_then(admit);
    // A call is passed on once, so routers that disagree for a moment cannot loop. Its home checks its token or grant.
    let fit_to_pass = passed_on.is_none()
        && method != Method::CONNECT
        && request.body().size_hint().lower() <= router.max_body_bytes;
    if let Some((settings, backend)) = backend
        .as_ref()
        .filter(|(settings, _)| settings.has_home && fit_to_pass)
        && let Ok(admitted) = &admission
    {
        request = match peers
            .forward(
                &backend.uid,
                settings,
                peer,
                admitted,
                request,
                &router.tasks,
            )
            .await
        {
            Forwarded::Here(request) => request,
            Forwarded::Done(Ok(response)) => return response,
            Forwarded::Done(Err(failure)) => {
                admission = Err(failure);
                Request::new(Upload::empty())
            }
        };
    }
    let id = arrival.id.clone();
    let request_id = id.to_str().unwrap_or_default();
    let open = |course: &_| {
        Account::open(
            router,
            *course,
            request_id,
            &method,
            began,
            request.headers_mut(),
        )
    };
    let account = course.as_ref().ok().map(open);
    let outcome = match (&course, &admission) {
        (Ok(course), Ok(admission)) => {
            invoke(router, course.route, backend, &arrival, admission, request).await
        }
        (Err(failure), _) | (_, Err(failure)) => Err(failure.clone()),
    };
    let (mut response, failure) = match outcome {
        Ok(response) => (response, None),
        Err(failure) => {
            router.metrics.fail(&failure);
            (failure.response(request_id), Some(failure))
        }
    };
    if let Some(account) = account {
        account.settle(&response, failure.as_ref());
    }
    if let Ok(course) = course {
        course
            .route
            .cors
            .iter()
            .for_each(|cors| cors.mark(arrival.origin.as_ref(), response.headers_mut()));
    }
    if caller.direct {
        direct::mark(&mut response);
    }
    response.headers_mut().insert(REQUEST_ID, arrival.id);
    response
}

fn find_route(router: &Router, arrival: &Arrival, method: &Method) -> Result<Arc<Route>, Failure> {
    let (directory, path) = (&router.directory, &arrival.decoded_path);
    if arrival.caller.direct {
        return direct::route(path, |function| directory.by_name(function).is_some())
            .ok_or(Failure::NoFunction);
    }
    if let Some(grant) = &arrival.grant {
        let granted = directory.peers.granted(grant);
        let is_granted = |function: &_| {
            directory
                .by_name(function)
                .is_some_and(|it| Some(&*it.uid) == granted)
        };
        return direct::route(path, is_granted).ok_or(Failure::NoFunction);
    }
    directory
        .table
        .read()
        .find(&arrival.host, method.as_str(), path)
        .cloned()
        .map_err(|miss| match miss {
            Miss::Path => Failure::NoRoute,
            Miss::Method(allowed) => Failure::WrongMethod(allowed.join(", ")),
        })
}

/// The router answers for the route that the call itself would take, if that has CORS settings.
fn preflight<B>(
    router: &Router,
    arrival: &Arrival,
    request: &Request<B>,
) -> Option<Result<Response<Reply>, Failure>> {
    let asked = cors::preflight_for(request.method(), request.headers())
        .filter(|_| !arrival.caller.direct)?;
    let table = router.directory.table.read();
    Some(
        table
            .find(&arrival.host, asked, &arrival.decoded_path)
            .ok()?
            .cors
            .as_ref()?
            .answer_preflight(request.headers()),
    )
}

/// The answer on a connection that is over the limit.
pub fn turn_away(router: &Router) -> Response<Reply> {
    let id = request_id();
    router.metrics.fail(&Failure::RouterFull);
    let mut response = Failure::RouterFull.response(id.to_str().unwrap_or_default());
    response.headers_mut().insert(REQUEST_ID, id);
    response
}

fn request_id() -> HeaderValue {
    HeaderValue::try_from(format!("{:032x}", fastrand::u128(..)))
        .unwrap_or(HeaderValue::from_static("0"))
}

/// The paths that Fission's router answers itself, which load balancers probe.
fn built_in(method: &Method, path: &str) -> Option<Bytes> {
    match path {
        _ if method != Method::GET && method != Method::HEAD => None,
        "/" | "/router-healthz" | "/readyz" => Some("ok\n".into()),
        "/_version" => {
            let build =
                serde_json::json!({"Version": concat!("fissile-", env!("CARGO_PKG_VERSION"))});
            let time =
                serde_json::json!({"Timezone": "UTC", "CurrentTime": jiff::Timestamp::now()});
            Some(
                format!(
                    "{}\n",
                    serde_json::json!({"Build": build, "ServerTime": time})
                )
                .into(),
            )
        }
        _ => None,
    }
}

/// Reads what routing needs, and makes the request HTTP/1.1 whatever it came as. It keeps its means of upgrading
/// only if it asks for a WebSocket.
fn arrive(
    request: Request<Incoming>,
    caller: Caller,
    max_body_bytes: u64,
) -> (Arrival, Request<Upload>) {
    let (mut head, body) = request.into_parts();
    if let Some(host) = head
        .uri
        .authority()
        .and_then(|authority| HeaderValue::from_str(authority.as_str()).ok())
    {
        head.headers.insert(HOST, host);
        head.uri = head
            .uri
            .path_and_query()
            .cloned()
            .map(Uri::from)
            .unwrap_or_default();
    }
    if head.version != Version::HTTP_11 || !headers::asks_for_websocket(&head.headers) {
        head.extensions.remove::<OnUpgrade>();
    }
    head.version = Version::HTTP_11;
    mark_length(&mut head.headers, &body);
    let arrival = Arrival {
        id: request_id(),
        host: head
            .headers
            .get(HOST)
            .and_then(|host| host.to_str().ok())
            .unwrap_or_default()
            .to_ascii_lowercase(),
        decoded_path: RequestPath::new(head.uri.path()),
        uri: head.uri.clone(),
        grant: head
            .uri
            .path()
            .starts_with(DIRECT_PATH)
            .then(|| head.headers.get(GRANT_HEADER).cloned())
            .flatten(),
        origin: head.headers.get(ORIGIN).cloned(),
        caller,
    };
    (
        arrival,
        Request::from_parts(head, Upload::new(body, max_body_bytes)),
    )
}

/// Says outright that a body has no known length, or hyper would take a GET to have none.
fn mark_length(headers: &mut HeaderMap, body: &impl Body) {
    if !body.is_end_stream() && body.size_hint().exact().is_none() {
        headers.remove(CONTENT_LENGTH);
        headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
}

async fn invoke(
    router: &Router,
    route: &Route,
    backend: Option<(Arc<Settings>, Arc<Backend>)>,
    arrival: &Arrival,
    admission: &Arc<Admission>,
    mut request: Request<Upload>,
) -> Result<Response<Reply>, Failure> {
    let claims = match &route.guard {
        Some(guard) => Some(
            router
                .directory
                .keyring
                .admit(guard, request.headers())
                .await?,
        ),
        None => None,
    };
    let (settings, backend) =
        backend.ok_or_else(|| Failure::Unavailable("FunctionNotFound".into()))?;
    let mut target = route.rewrite(arrival.uri.path());
    // A tunnel would carry requests past this check.
    if request.method() == Method::CONNECT
        || (settings.has_runtime && reserved::is_specialize(&target))
    {
        return Err(Failure::ReservedPath);
    }
    if request.body().size_hint().lower() > router.max_body_bytes {
        return Err(Failure::BodyTooLarge);
    }
    let prefix = headers::removed_prefix(arrival.uri.path(), &target);
    if let Some(query) = arrival.uri.query() {
        target.extend(["?", query]);
    }
    let caller = request.extensions_mut().remove::<OnUpgrade>();

    let (mut head, body) = request.into_parts();
    head.uri = Uri::try_from(target).map_err(|_| Failure::NoRoute)?;
    let template = if let PathPattern::Template(template) = &route.pattern {
        Some(template)
    } else {
        None
    };
    let call = headers::Call {
        request_id: &arrival.id,
        identity: &settings.identity,
        full_url: arrival.uri.path_and_query().map_or("/", |url| url.as_str()),
        prefix,
        token: settings
            .has_runtime
            .then(|| router.directory.peers.call_token(&backend.uid))
            .flatten(),
        max_calls: backend.inspect(|gate| gate.limits.per_pod),
        host: &arrival.host,
        peer: arrival.caller.address,
        granted: arrival.grant.is_some(),
        claims,
        websocket: caller.is_some(),
    };
    let variables = template
        .into_iter()
        .flat_map(|template| template.values(&arrival.decoded_path));
    headers::prepare_request(&mut head.headers, &call, variables);
    mark_length(&mut head.headers, &body);
    let sent = call::send(
        &backend,
        &settings,
        admission,
        Request::from_parts(head, body),
    )
    .await;
    let pod = sent
        .as_ref()
        .ok()
        .map(|answered| answered.held.pod.uid.clone());
    let outcome = match sent {
        Ok(answered) => {
            relay::answer(
                answered,
                caller,
                &router.tasks,
                log_cut(&arrival.id, &settings),
            )
            .await
        }
        Err(failure) => Err(failure),
    };
    match &outcome {
        Ok(response) => backend.count(pod, response.status().is_server_error()),
        Err(Failure::PodClosed | Failure::UnreadBody | Failure::Timeout(..)) => {
            backend.count(pod, true)
        }
        Err(_) => {}
    }
    outcome
}

/// The call's status has been sent and counted by the time its body is cut.
fn log_cut(request_id: &HeaderValue, settings: &Arc<Settings>) -> impl FnOnce(Failure) + use<> {
    let request_id = request_id.clone();
    let settings = settings.clone();
    move |failure| {
        let request_id = request_id.to_str().unwrap_or_default();
        let [_, name, namespace, _] = settings
            .identity
            .each_ref()
            .map(|value| value.to_str().unwrap_or_default());
        let function = format!("{namespace}/{name}");
        tracing::warn!(
            request_id,
            function,
            reason = failure.classify().2,
            "the answer was cut short: {failure}"
        );
    }
}
