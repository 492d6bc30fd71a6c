//! The right to read the result of one call or run. Only its caller is given it: the id alone, which
//! functions and logs see, opens nothing.
//!
//! It is a query on the address that was called, so that it passes the same Ingress.

use std::time::Duration;

use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Method, Response, StatusCode, Uri,
    header::{ACCESS_CONTROL_ALLOW_ORIGIN, CACHE_CONTROL},
};

use crate::{
    protocol::durable::{LONGEST_WAIT, NAMESPACES_PATH, Outcome},
    router::{
        failure::Failure,
        reply::{self, Reply},
        shared::Router,
    },
};

const QUERY: &str = "fissile-result=";

pub fn is_in(uri: &Uri) -> bool {
    uri.query().is_some_and(|query| query.starts_with(QUERY))
}

/// `subject` is `NAMESPACE/calls/ID` or `NAMESPACE/runs/ID`.
pub fn address(router: &Router, path: &str, subject: &str) -> Option<String> {
    let tag = router.directory.peers.sign_ticket(subject)?;
    // Two slashes would name another host.
    let path = path.trim_start_matches(['/', '\\']);
    Some(format!(
        "/{path}?{QUERY}{}.{tag}",
        subject.replace('/', ".")
    ))
}

/// RFC 7240's `Prefer: wait=SECONDS`.
pub fn preferred_wait(headers: &HeaderMap) -> Option<Duration> {
    let lines = headers
        .get_all("prefer")
        .iter()
        .filter_map(|it| it.to_str().ok());
    let mut preferences = lines.flat_map(|line| line.split(','));
    preferences
        .find_map(|it| it.trim().strip_prefix("wait=")?.parse().ok())
        .map(Duration::from_secs)
}

pub async fn outcome(
    router: &Router,
    subject: &str,
    wait: Duration,
) -> Result<(Outcome, Bytes), Failure> {
    let path = format!(
        "{NAMESPACES_PATH}{subject}/outcome?wait={}",
        wait.min(LONGEST_WAIT).as_millis()
    );
    let text = router
        .durable
        .ask(&router.directory, Method::GET, &path, Bytes::new())
        .await?;
    let outcome = serde_json::from_slice(&text)
        .map_err(|error| Failure::Durable(StatusCode::BAD_GATEWAY, error.to_string()))?;
    Ok((outcome, text))
}

pub async fn redeem(
    router: &Router,
    uri: &Uri,
    headers: &HeaderMap,
) -> Result<Response<Reply>, Failure> {
    let mut parts = uri.query().unwrap_or_default().split('&');
    let ticket = parts
        .next()
        .and_then(|it| it.strip_prefix(QUERY)?.rsplit_once('.'));
    let (subject, tag) = ticket.unwrap_or_default();
    let subject = subject.replace('.', "/");
    if !router.directory.peers.is_ticket(&subject, tag) {
        return Err(Failure::Durable(
            StatusCode::NOT_FOUND,
            "this is not the address of a result".into(),
        ));
    }
    let wait = parts
        .find_map(|it| it.strip_prefix("wait=")?.parse().ok())
        .map(Duration::from_secs);
    let (outcome, text) = outcome(
        router,
        &subject,
        wait.or(preferred_wait(headers)).unwrap_or_default(),
    )
    .await?;
    let status = if outcome.has_ended() {
        StatusCode::OK
    } else {
        StatusCode::ACCEPTED
    };
    let mut response = reply::json(status, text);
    let headers = response.headers_mut();
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    // It takes no cookie, so a page that has the ticket may read it.
    headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
    Ok(response)
}
