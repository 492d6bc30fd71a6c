//! Requests that the durable role takes in place of a function: asynchronous calls, starts of
//! workflows, and questions about either. See [`crate::protocol::durable`].

mod accept;

mod duplicate;
mod ticket;

use http::{Method, Request, Response, StatusCode};

pub use self::accept::{Handoff, is_async};
use super::{
    arrival::Arrival,
    caller::Via,
    failure::Failure,
    reply::{Reply, json},
    shared::Router,
    sibling,
    upload::Upload,
};
use crate::protocol::durable::{DEAD_LETTERS_PATH, NAMESPACES_PATH};

/// On a function's own connection: `/@runs/RUN/signals/NAME`. No function has such a name.
const RUNS_PATH: &str = "/@runs/";

/// Whether it is about calls or runs, and so has no route.
pub fn is_question(arrival: &Arrival, method: &Method) -> bool {
    let path = arrival.uri.path();
    match arrival.caller.via {
        Via::Durable(_) => true,
        Via::Direct if path.starts_with(DEAD_LETTERS_PATH) => true,
        Via::Sibling(_) if path.starts_with(RUNS_PATH) => true,
        _ => method == Method::GET && ticket::is_in(&arrival.uri),
    }
}

pub async fn answer(
    router: &Router,
    arrival: &Arrival,
    request: Request<Upload>,
) -> Result<Response<Reply>, Failure> {
    let asked = arrival.uri.path_and_query().map_or("/", |it| it.as_str());
    let path = match &arrival.caller.via {
        Via::Durable(namespace) => format!("{NAMESPACES_PATH}{namespace}{asked}"),
        Via::Direct if asked.starts_with(DEAD_LETTERS_PATH) => asked.to_owned(),
        Via::Sibling(holder) if let Some(rest) = arrival.uri.path().strip_prefix(RUNS_PATH) => {
            if request.method() != Method::POST || rest.split('/').nth(1) != Some("signals") {
                return Err(Failure::NoSibling);
            }
            let caller =
                sibling::caller(&router.directory, holder).ok_or(Failure::BadCredential)?;
            format!("{NAMESPACES_PATH}{}/runs/{rest}", caller.function.namespace)
        }
        _ => return ticket::redeem(router, &arrival.uri, request.headers()).await,
    };
    let (head, body) = request.into_parts();
    let body = accept::read_body(body).await?;
    let answer = router
        .durable
        .ask(&router.directory, head.method, &path, body)
        .await?;
    // A function may signal a run, but not read it.
    if matches!(arrival.caller.via, Via::Sibling(_)) {
        return Ok(json(StatusCode::OK, "{}"));
    }
    Ok(json(StatusCode::OK, answer))
}
