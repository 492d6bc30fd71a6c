//! A call that this router serves itself: check it, rewrite it for the function, send it, and count
//! how it ended.

use std::sync::Arc;

use http::{HeaderValue, Method, Request, Response, Uri};
use hyper::{body::Body, upgrade::OnUpgrade};

use super::{
    arrival::Arrival, backend::Backend, call, caller::Via, capacity::Admission, clock::Clock,
    failure::Failure, headers, relay, reply::Reply, reserved, settings::Settings, shared::Router,
    sibling, table::Route, upload::Upload,
};
use crate::{
    api::{path_pattern::PathPattern, reason::Reason},
    protocol::sibling::CALLER_HEADER,
};

pub async fn invoke(
    router: &Router,
    route: &Route,
    backend: Result<(Arc<Settings>, Arc<Backend>), Reason>,
    arrival: &Arrival,
    admission: &Arc<Admission>,
    mut request: Request<Upload>,
) -> Result<Response<Reply>, Failure> {
    let claims = match &route.guard {
        Some(guard) => {
            let keyring = &router.directory.keyring;
            Some(keyring.admit(guard, request.headers()).await?)
        }
        None => None,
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
    let prefix = headers::removed_prefix(arrival.uri.path(), &target);
    if let Some(query) = arrival.uri.query() {
        target.extend(["?", query]);
    }
    let upgrade = request.extensions_mut().remove::<OnUpgrade>();

    let (mut head, body) = request.into_parts();
    head.uri = Uri::try_from(target).map_err(|_| Failure::NoRoute)?;
    let token = if settings.has_runtime {
        router.directory.peers.call_token(&backend.uid)
    } else {
        None
    };
    let timeout = match Clock::start(&settings).total {
        Some((_, total)) if settings.has_runtime => Some(total),
        _ => None,
    };
    let call = headers::Call {
        request_id: &arrival.id,
        identity: &settings.identity,
        full_url: arrival.uri.path_and_query().map_or("/", |url| url.as_str()),
        prefix,
        token,
        max_calls: backend.inspect(|gate| gate.max_calls()),
        timeout,
        host: &arrival.host,
        peer: arrival.caller.address,
        granted: arrival.grant.is_some(),
        claims,
        websocket: upgrade.is_some(),
    };
    match &route.pattern {
        PathPattern::Template(template) => {
            let variables = template.values(&arrival.decoded_path);
            headers::prepare_request(&mut head.headers, &call, variables);
        }
        _ => headers::prepare_request(&mut head.headers, &call, []),
    }
    if let Via::Sibling(holder) = &arrival.caller.via {
        let caller = sibling::caller(&router.directory, holder).ok_or(Failure::BadCredential)?;
        let [_, name, ..] = &caller.identity;
        head.headers.insert(CALLER_HEADER, name.clone());
    }
    if !settings.version.is_empty()
        && let Ok(version) = HeaderValue::try_from(&settings.version)
    {
        head.headers.insert(headers::VERSION, version);
    }
    headers::mark_length(&mut head.headers, &body);

    let request = Request::from_parts(head, body);
    let mut pod = None;
    let outcome = match call::send(&backend, &settings, admission, request).await {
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
