//! A call that this router serves itself: check it, rewrite it for the function, send it, and count
//! how it ended.

use std::sync::Arc;

use http::{HeaderMap, HeaderValue, Method, Request, Response, Uri};
use hyper::{body::Body, upgrade::OnUpgrade};

use super::{
    arrival::Arrival,
    auth::{Asked, Callee},
    backend::{Backend, Borrowed},
    call,
    caller::Via,
    capacity::Admission,
    clock::Clock,
    delivery,
    directory::Directory,
    failure::Failure,
    headers::{self, Pass},
    loans::borrower,
    relay,
    reply::Reply,
    reserved,
    settings::Settings,
    shared::Router,
    sibling,
    table::Route,
    upload::Upload,
};
use crate::{
    api::{path_pattern::PathPattern, reason::Reason},
    protocol::{
        fetcher::Blob,
        router::{DIRECT_PATH, PUBLIC_PORT},
        sibling::CALLER_HEADER,
        trigger::Destination,
    },
    support::kubernetes::Key,
};

/// A call that has passed its route's checks, and has a borrowed slot, so that it need not go to its home.
pub struct Shortcut {
    pass: Pass,
    borrowed: Borrowed,
}

/// Only the home can count a rate, or see that functions wait for each other. And an authorizer must
/// not be asked here and again there.
pub fn may_borrow(route: &Route, settings: &Settings, arrival: &Arrival) -> bool {
    let has_authorizer = route
        .guard
        .as_ref()
        .is_some_and(|it| it.auth.authorizer.is_some());
    let is_of_function = matches!(arrival.caller.via, Via::Sibling(_));
    let needs_home = route.has_rate_limit() || has_authorizer || is_of_function;
    settings.has_home && !needs_home && !arrival.is_delivery && !settings.once_only
}

/// `None` if this router is the function's home, or must pass the call on.
pub async fn find_shortcut(
    router: &Router,
    route: &Route,
    (settings, backend): &(Arc<Settings>, Arc<Backend>),
    arrival: &Arrival,
    method: &Method,
    headers: &HeaderMap,
) -> Option<Shortcut> {
    if !backend.inspect(|gate| gate.has_borrowed()) {
        return None;
    }
    let home = router.directory.peers.home_of(&backend.uid)?;
    let pass = check(router, route, arrival, method, headers).await.ok()?;
    let borrowed = borrower::take(backend, settings, &home).await?;
    Some(Shortcut { pass, borrowed })
}

pub async fn invoke(
    router: &Router,
    route: &Route,
    backend: Result<(Arc<Settings>, Arc<Backend>), Reason>,
    arrival: &Arrival,
    admission: &Arc<Admission>,
    shortcut: Option<Shortcut>,
    mut request: Request<Upload>,
) -> Result<Response<Reply>, Failure> {
    let (pass, borrowed) = match shortcut {
        Some(Shortcut { pass, borrowed }) => (pass, Some(borrowed)),
        None => (
            check(router, route, arrival, request.method(), request.headers()).await?,
            None,
        ),
    };
    let (settings, backend) = backend.map_err(|reason| Failure::Unavailable(reason.into()))?;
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
    let settings = if arrival.is_delivery {
        delivery::limited(settings, request.headers())
    } else {
        settings
    };
    let stored = describe(arrival, &target, pass);
    if let Some(query) = arrival.uri.query() {
        target.extend(["?", query]);
    }
    let upgrade = request.extensions_mut().remove::<OnUpgrade>();

    let (mut head, body) = request.into_parts();
    head.uri = Uri::try_from(target).map_err(|_| Failure::NoRoute)?;
    let token = if settings.has_runtime {
        router
            .directory
            .peers
            .call_token(&backend.uid, &backend.call_token)
    } else {
        None
    };
    let timeout = match Clock::start(&settings).total {
        Some((_, total)) if settings.has_runtime => Some(total),
        _ => None,
    };
    let call = headers::Call {
        identity: Some((&arrival.id, &settings.identity)),
        token,
        max_calls: backend.inspect(|gate| gate.max_calls()),
        timeout,
        websocket: upgrade.is_some(),
        ..stored
    };
    let said_earlier = arrival
        .is_delivery
        .then(|| headers::said_earlier(&head.headers));
    prepare(router, route, arrival, &call, &mut head.headers)?;
    if let Some(said_earlier) = said_earlier {
        headers::restore(&mut head.headers, said_earlier);
    }
    if !settings.version.is_empty()
        && let Ok(version) = HeaderValue::try_from(&settings.version)
    {
        head.headers.insert(headers::VERSION, version);
    }
    headers::mark_length(&mut head.headers, &body);

    let request = Request::from_parts(head, body);
    let mut pod = None;
    let outcome = match call::send(&backend, &settings, admission, borrowed, request).await {
        Ok(answered) => {
            pod = Some(answered.held.pod.uid.clone());
            let on_cut = log_cut(&arrival.id, &settings);
            relay::answer(answered, upgrade, &router.tasks, on_cut).await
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

pub async fn check(
    router: &Router,
    route: &Route,
    arrival: &Arrival,
    method: &Method,
    headers: &HeaderMap,
) -> Result<Pass, Failure> {
    let Some(guard) = &route.guard else {
        return Ok(Pass::default());
    };
    let directory = &router.directory;
    let asked = Asked {
        method,
        host: &arrival.host,
        uri: &arrival.uri,
        headers,
    };
    let find = |name: &str| authorizer(directory, &Key::new(&guard.namespace, name));
    // Boxed, so that the future of a call to an open route has no room for it.
    Box::pin(router.checks.admit(&directory.keyring, guard, asked, find)).await
}

/// It is called through this router's own port, as a trigger would call it.
fn authorizer(directory: &Directory, function: &Key) -> Option<Callee> {
    let backend = directory.by_name(function)?;
    let settings = backend.settings();
    let destination = Destination {
        url: format!("http://127.0.0.1:{PUBLIC_PORT}{DIRECT_PATH}{function}"),
        grant: Blob(directory.peers.grant(&backend.uid)?.into()),
        patience: settings.start_timeout + settings.timeout,
    };
    Some(Callee {
        destination,
        edition: format!("{} {}", backend.uid, settings.serving_revision),
    })
}

/// What can be said of a call before it has a function. `seen` is the path that this will see.
fn describe<'a>(arrival: &'a Arrival, seen: &str, pass: Pass) -> headers::Call<'a> {
    headers::Call {
        identity: None,
        full_url: arrival.uri.path_and_query().map_or("/", |url| url.as_str()),
        prefix: headers::removed_prefix(arrival.uri.path(), seen),
        token: None,
        max_calls: 0,
        timeout: None,
        host: &arrival.host,
        peer: arrival.caller.address,
        granted: arrival.grant.is_some(),
        pass,
        websocket: false,
    }
}

/// Gives a call that is to be stored the headers that its function will get.
pub fn describe_for_later(
    router: &Router,
    route: &Route,
    arrival: &Arrival,
    pass: Pass,
    headers: &mut HeaderMap,
) -> Result<(), Failure> {
    let call = describe(arrival, &route.rewrite(arrival.uri.path()), pass);
    prepare(router, route, arrival, &call, headers)
}

fn prepare(
    router: &Router,
    route: &Route,
    arrival: &Arrival,
    call: &headers::Call,
    headers: &mut HeaderMap,
) -> Result<(), Failure> {
    match &route.pattern {
        PathPattern::Template(template) => {
            headers::prepare_request(headers, call, template.values(&arrival.decoded_path))
        }
        _ => headers::prepare_request(headers, call, []),
    }
    if let Via::Sibling(holder) = &arrival.caller.via {
        let caller = sibling::caller(&router.directory, holder).ok_or(Failure::BadCredential)?;
        let [_, name, ..] = &caller.identity;
        headers.insert(CALLER_HEADER, name.clone());
    }
    Ok(())
}

/// The call's status has been sent and counted by the time its body is cut.
fn log_cut(request_id: &HeaderValue, settings: &Arc<Settings>) -> impl FnOnce(Failure) + use<> {
    let request_id = request_id.clone();
    let settings = settings.clone();
    move |failure| {
        let request_id = request_id.to_str().unwrap_or_default();
        tracing::warn!(
            request_id,
            function = %settings.function,
            version = settings.version,
            reason = failure.reason(),
            "the answer was cut short: {failure}"
        );
    }
}
