//! One request: from its route to the router that serves it, and the answer or the platform's
//! error.

use std::{sync::Arc, time::Instant};

use bytes::Bytes;
use http::{Method, Request, Response};
use hyper::body::{Body, Incoming};
use serde_json::json;

use super::{
    account::{self, Account, Destination},
    arrival::{self, Arrival},
    auth,
    caller::{Caller, Via},
    capacity::Tenancy,
    cors, delivery, direct,
    failure::Failure,
    handoff::{self, Handoff},
    headers::REQUEST_ID,
    invoke::{find_shortcut, invoke, may_borrow},
    lead::Choice,
    loans::{borrower, lender},
    peers::{DRAWN, Forwarded},
    proof::{EDITION, PROOF, READS},
    reply::{self, Reply},
    shared::Router,
    sibling,
    table::{Miss, Route},
    upload::Upload,
};
use crate::{
    api::{
        reason::Reason,
        target::{function_of, workflow_of},
    },
    support::kubernetes::Key,
};

pub async fn handle(
    router: &Router,
    mut request: Request<Incoming>,
    peer: Caller,
    tenancy: &Tenancy,
) -> Response<Reply> {
    let began = Instant::now();
    let method = request.method().clone();
    let version = request.version();
    let directory = &router.directory;
    let passed_on = directory.peers.unwrap_caller(request.headers_mut());
    let is_passed_on = passed_on.is_some();
    if is_passed_on && lender::is_asked_for(request.headers()) {
        return lender::accept(directory, request);
    }
    let caller = passed_on.unwrap_or(peer);
    if !caller.is_tenant()
        && let Some(body) = built_in(&method, request.uri().path())
        && !is_for_an_app(router, &request)
    {
        let mut response = Response::new(Reply::Whole(Some(body)));
        if let Some(proof) = directory.peers.answer_challenge(request.headers()) {
            response.headers_mut().insert(PROOF, proof);
            response.headers_mut().insert(READS, EDITION.into());
        }
        return response;
    }

    let (arrival, mut request) = arrival::read(request, caller, router);
    let request_id = arrival.id.to_str().unwrap_or_default();
    if let Some(outcome) = preflight(router, &arrival, &request) {
        let mut response = outcome.unwrap_or_else(|failure| reply::error(&failure, request_id));
        response.headers_mut().insert(REQUEST_ID, arrival.id);
        return response;
    }

    if handoff::is_question(&arrival, &method) {
        // Boxed, as the next is, so that an ordinary call's future has no room for it.
        return match Box::pin(handoff::answer(router, &arrival, request)).await {
            Ok(response) => finish(response, arrival),
            Err(failure) => unrouted(router, &failure, arrival),
        };
    }

    let route = match find_route(router, &arrival, &method) {
        Ok(route) => route,
        Err(failure) => return unrouted(router, &failure, arrival),
    };
    let drawn = match request.headers().get(DRAWN) {
        Some(name) if is_passed_on => name.to_str().ok(),
        _ => None,
    };
    let choice = Choice {
        uri: &arrival.uri,
        headers: request.headers(),
        drawn,
    };
    let Some(share) = choice.share(&route.split, directory) else {
        return unrouted(router, &Failure::NoRoute, arrival);
    };

    let mut admission = tenancy.admit(&router.capacity, &share.function.namespace, version);
    let mut lead = choice.follow(share, directory);
    // This comes before passing the call on, as only the record says whether it has a home.
    let is_run = workflow_of(&share.target.name).is_some();
    if lead.backend.is_none()
        && !is_run
        && admission.is_ok()
        && let Some(deadline) = route.record_deadline
    {
        let look = || Some(choice.follow(share, directory)).filter(|it| it.backend.is_some());
        lead = directory.wait_for(deadline, look).await.unwrap_or(lead);
    }
    let backend = lead
        .backend
        .take()
        .map(|backend| (backend.settings(), backend));
    let settings = backend.as_ref().map(|(settings, _)| settings.clone());
    let is_handed_off =
        is_run || handoff::is_async(&route, settings.as_deref(), &arrival, request.headers());
    let mut _waiting = None;
    if !is_handed_off
        && let Via::Sibling(holder) = &arrival.caller.via
        && let Some((_, backend)) = &backend
    {
        match router.cycles.enter(holder, &backend.uid) {
            Ok(waiting) => _waiting = Some(waiting),
            Err(failure) => admission = Err(failure),
        }
    }

    // A call is passed on once, so routers that disagree for a moment cannot loop. Its home checks
    // its token or grant, and counts it against its route's limit.
    let may_pass_on = !is_passed_on
        && method != Method::CONNECT
        && route
            .guard
            .as_ref()
            .is_none_or(|it| !auth::is_ambiguous(it, request.headers()))
        && request.body().size_hint().lower() <= router.max_body_bytes;
    let borrows = backend.as_ref().filter(|(settings, _)| {
        may_pass_on && !is_handed_off && admission.is_ok() && may_borrow(&route, settings, &arrival)
    });
    let mut shortcut = None;
    if let Some(backend) = borrows {
        shortcut = find_shortcut(
            router,
            &route,
            backend,
            &arrival,
            &method,
            request.headers(),
        )
        .await;
    }
    if may_pass_on
        && shortcut.is_none()
        && let Some((settings, backend)) = &backend
        && ((settings.has_home && !is_handed_off) || route.has_rate_limit())
        && let Ok(admitted) = &admission
    {
        let forwarded = directory
            .peers
            .forward(
                &backend.uid,
                settings,
                &arrival.caller,
                admitted,
                request,
                &router.tasks,
            )
            .await;
        request = match forwarded {
            Forwarded::Here(request) => request,
            Forwarded::Done(Ok(response)) => {
                if borrows.is_some() {
                    borrower::note_passed_on(directory, backend);
                }
                return response;
            }
            Forwarded::Done(Err(failure)) => {
                admission = Err(failure);
                Request::new(Upload::empty())
            }
        };
    }

    if is_handed_off {
        let handoff = Handoff {
            router,
            route: &route,
            target: &share.target,
            settings,
            arrival: &arrival,
        };
        let outcome = match admission {
            Ok(admission) => Box::pin(handoff.accept(&admission, request)).await,
            Err(failure) => Err(failure),
        };
        let mut response = outcome.unwrap_or_else(|failure| {
            account::log_refused_handoff(&route, share, request_id, &method, began, &failure);
            fail(router, &failure, request_id)
        });
        if let Some(cors) = &route.cors {
            cors.mark(arrival.origin.as_ref(), response.headers_mut());
        }
        return finish(response, arrival);
    }

    if arrival.is_delivery
        && delivery::only_loads(request.headers())
        && let Some((settings, backend)) = &backend
    {
        let loaded = Box::pin(delivery::load(backend, settings)).await;
        return loaded.unwrap_or_else(|failure| reply::error(&failure, request_id));
    }

    let destination = Destination {
        route: &route,
        share,
        lead: &lead,
        version: settings.as_ref().map_or("", |it| &it.version),
    };
    let account = Account::open(
        router,
        destination,
        request_id,
        &method,
        began,
        request.headers_mut(),
    );
    let backend = backend.ok_or_else(|| match directory.by_name(&share.function) {
        Some(_) => Reason::VersionNotFound,
        None => Reason::FunctionNotFound,
    });
    let outcome = match &admission {
        Ok(admission) => {
            invoke(
                router, &route, backend, &arrival, admission, shortcut, request,
            )
            .await
        }
        Err(failure) => Err(failure.clone()),
    };
    let (mut response, failure) = match outcome {
        Ok(response) => (response, None),
        Err(failure) => (fail(router, &failure, request_id), Some(failure)),
    };
    account.settle(&response, failure.as_ref());
    if let Some(cors) = &route.cors {
        cors.mark(arrival.origin.as_ref(), response.headers_mut());
    }
    finish(response, arrival)
}

/// Counts one of the platform's errors, and makes its answer.
fn fail(router: &Router, failure: &Failure, request_id: &str) -> Response<Reply> {
    router.metrics.fail(failure);
    reply::error(failure, request_id)
}

fn unrouted(router: &Router, failure: &Failure, arrival: Arrival) -> Response<Reply> {
    let response = fail(router, failure, arrival.id.to_str().unwrap_or_default());
    finish(response, arrival)
}

fn finish(mut response: Response<Reply>, arrival: Arrival) -> Response<Reply> {
    match arrival.caller.via {
        Via::Public | Via::Durable(_) => {}
        Via::Direct | Via::Access(_) => direct::mark(&mut response),
        Via::Sibling(_) => {
            let path = arrival.uri.path();
            sibling::keep_redirect_within_function(response.headers_mut(), &arrival.host, path);
        }
    }
    response.headers_mut().insert(REQUEST_ID, arrival.id);
    response
}

fn find_route(router: &Router, arrival: &Arrival, method: &Method) -> Result<Arc<Route>, Failure> {
    let directory = &router.directory;
    let path = &arrival.decoded_path;
    let exists = |target: &Key| directory.has_target(target);
    match &arrival.caller.via {
        Via::Public => {}
        Via::Direct => return direct::route(path, exists).ok_or(Failure::NoFunction),
        Via::Access(function) if exists(function) => return Ok(direct::whole(function)),
        Via::Access(_) | Via::Durable(_) => return Err(Failure::NoFunction),
        Via::Sibling(holder) => return sibling::route(directory, holder, path),
    }
    if let Some(grant) = &arrival.grant {
        let granted = directory.peers.granted(grant);
        // A grant for a function is one for its aliases and versions too.
        let is_granted = |target: &Key| {
            let backend = directory.by_name(&target.sibling(function_of(&target.name)));
            // The durable role checks a workflow's.
            let is_run = granted.is_some() && workflow_of(&target.name).is_some();
            is_run
                || (backend.is_some_and(|backend| Some(&*backend.uid) == granted) && exists(target))
        };
        let route = direct::route(path, is_granted).ok_or(Failure::NoFunction)?;
        return Ok(if arrival.is_delivery {
            delivery::to_own_pods(directory, route)
        } else {
            route
        });
    }
    let table = directory.table.read();
    match table.find(&arrival.host, method.as_str(), path) {
        Ok(route) => Ok(route.clone()),
        Err(Miss::Path) => Err(Failure::NoRoute),
        Err(Miss::Method(allowed)) => Err(Failure::WrongMethod(allowed.join(", "))),
    }
}

/// The router answers for the route that the call itself would take, if that has CORS settings.
fn preflight<B>(
    router: &Router,
    arrival: &Arrival,
    request: &Request<B>,
) -> Option<Result<Response<Reply>, Failure>> {
    if !arrival.caller.is_public() {
        return None;
    }
    let method = cors::preflight_for(request.method(), request.headers())?;
    let table = router.directory.table.read();
    let route = table
        .find(&arrival.host, method, &arrival.decoded_path)
        .ok()?;
    let cors = route.cors.as_ref()?;
    Some(cors.answer_preflight(request.headers()))
}

/// The answer on a connection that is not served.
pub fn turn_away(router: &Router, failure: &Failure) -> Response<Reply> {
    let id = arrival::new_request_id();
    let mut response = fail(router, failure, id.to_str().unwrap_or_default());
    response.headers_mut().insert(REQUEST_ID, id);
    response
}

fn is_for_an_app<B>(router: &Router, request: &Request<B>) -> bool {
    let host = arrival::host(request.uri(), request.headers());
    let table = router.directory.table.read();
    table.has_root_route(&host, request.method().as_str(), request.uri().path())
}

/// The paths that Fission's router answers itself, which load balancers probe.
fn built_in(method: &Method, path: &str) -> Option<Bytes> {
    if method != Method::GET && method != Method::HEAD {
        return None;
    }
    match path {
        "/" | "/router-healthz" | "/readyz" => Some("ok\n".into()),
        "/_version" => {
            let version = json!({
                "Build": {"Version": concat!("fissile-", env!("CARGO_PKG_VERSION"))},
                "ServerTime": {"Timezone": "UTC", "CurrentTime": jiff::Timestamp::now()},
            });
            Some(format!("{version}\n").into())
        }
        _ => None,
    }
}
