//! A request as it arrives: what routing reads from it, and the one form in which it is passed on.

use http::{
    HeaderMap, HeaderValue, Request, Uri, Version,
    header::{HOST, ORIGIN},
};
use hyper::{body::Incoming, upgrade::OnUpgrade};

use super::{caller::Caller, headers, shared::Router, upload::Upload};
use crate::{
    api::path_pattern::RequestPath,
    protocol::{router::DIRECT_PATH, trigger::GRANT_HEADER},
};

/// What is read from a request before it is rewritten.
pub struct Arrival {
    pub id: HeaderValue,
    pub caller: Caller,
    /// A trigger's.
    pub grant: Option<HeaderValue>,
    /// Whether the durable role has sent it.
    pub is_delivery: bool,
    pub origin: Option<HeaderValue>,
    pub uri: Uri,
    pub host: String,
    pub decoded_path: RequestPath,
}

pub fn new_request_id() -> HeaderValue {
    HeaderValue::try_from(format!("{:032x}", fastrand::u128(..)))
        .unwrap_or(HeaderValue::from_static("0"))
}

/// The host that was called, in lower case.
pub fn host(uri: &Uri, headers: &HeaderMap) -> String {
    let host = match uri.authority() {
        Some(authority) => Some(authority.as_str()),
        None => headers.get(HOST).and_then(|host| host.to_str().ok()),
    };
    host.unwrap_or_default().to_ascii_lowercase()
}

/// Reads what routing needs, and makes the request HTTP/1.1 whatever it came as. It keeps its means
/// of upgrading only if it asks for a WebSocket.
pub fn read(
    request: Request<Incoming>,
    caller: Caller,
    router: &Router,
) -> (Arrival, Request<Upload>) {
    let (mut head, body) = request.into_parts();
    if let Some(authority) = head.uri.authority()
        && let Ok(host) = HeaderValue::from_str(authority.as_str())
    {
        head.headers.insert(HOST, host);
        let target = head.uri.path_and_query().cloned();
        head.uri = target.map(Uri::from).unwrap_or_default();
    }
    if head.version != Version::HTTP_11 || !headers::asks_for_websocket(&head.headers) {
        head.extensions.remove::<OnUpgrade>();
    }
    head.version = Version::HTTP_11;
    headers::mark_length(&mut head.headers, &body);
    let names_function = head.uri.path().starts_with(DIRECT_PATH) && !caller.is_tenant();
    let grant = if names_function {
        head.headers.get(GRANT_HEADER).cloned()
    } else {
        None
    };
    let arrival = Arrival {
        id: new_request_id(),
        caller,
        is_delivery: grant.is_some() && router.directory.peers.is_delivery(&head.headers),
        grant,
        origin: head.headers.get(ORIGIN).cloned(),
        uri: head.uri.clone(),
        host: host(&head.uri, &head.headers),
        decoded_path: RequestPath::new(head.uri.path()),
    };
    let upload = Upload::new(body, router.max_body_bytes);
    (arrival, Request::from_parts(head, upload))
}
