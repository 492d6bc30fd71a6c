//! Hands a call, or the start of a run, to the durable role, and answers once that has it on disk.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Method, Request, Response, StatusCode,
    header::{CONTENT_LENGTH, LOCATION, TRANSFER_ENCODING},
};
use hyper::body::Body;
use serde_json::json;
use tokio::time::timeout;

use super::{duplicate, ticket};
use crate::{
    api::{
        common::duration,
        reason::Reason,
        target::{SEPARATOR, workflow_of},
    },
    protocol::durable::{
        DEDUP_HEADER, DELAY_HEADER, Headers, ID_HEADER, MAX_BODY_BYTES, MODE_HEADER, RUN_HEADER,
        Receipt, Submission, new_id,
    },
    router::{
        arrival::Arrival,
        caller::Via,
        capacity::Admission,
        failure::Failure,
        invoke,
        reply::{self, Reply},
        reserved,
        settings::Settings,
        shared::Router,
        table::Route,
        upload::Upload,
    },
    support::{kubernetes::Key, web},
};

const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const LONGEST_DELAY: Duration = Duration::from_secs(30 * 24 * 3600);
const MAX_KEY_BYTES: usize = 256;

/// The header is a caller's to send, so on a route it counts only where the function has opted in.
pub fn is_async(
    route: &Route,
    settings: Option<&Settings>,
    arrival: &Arrival,
    headers: &HeaderMap,
) -> bool {
    let may_ask =
        || !arrival.caller.is_public() || settings.is_some_and(|it| it.invocation.is_some());
    route.is_async
        || (headers
            .get(MODE_HEADER)
            .is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"async"))
            && may_ask())
}

fn invalid(cause: String) -> Failure {
    Failure::Durable(StatusCode::BAD_REQUEST, cause)
}

pub async fn read_body(body: Upload) -> Result<Bytes, Failure> {
    let too_large = || {
        Failure::Durable(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body is over {MAX_BODY_BYTES} bytes, which is the most that is stored"),
        )
    };
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(too_large());
    }
    let progress = body.progress.clone();
    match timeout(BODY_TIMEOUT, web::collect(body, MAX_BODY_BYTES)).await {
        Ok(read) => read.map_err(|_| crate::router::call::blame(&progress, too_large())),
        Err(_) => Err(Failure::SlowBody),
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Result<&'a str, Failure> {
    let text = headers
        .get(name)
        .map_or(Ok(""), |it| str::from_utf8(it.as_bytes()));
    text.map_err(|_| invalid(format!("{name} is not UTF-8")))
}

fn delay(headers: &HeaderMap) -> Result<Duration, Failure> {
    match text(headers, DELAY_HEADER)? {
        "" => Ok(Duration::ZERO),
        given => duration(given)
            .ok()
            .filter(|it| *it <= LONGEST_DELAY)
            .ok_or_else(|| {
                invalid(format!(
                    "{DELAY_HEADER} takes a duration such as 90s or 1h30m, of at most 720h"
                ))
            }),
    }
}

pub struct Handoff<'a> {
    pub router: &'a Router,
    pub route: &'a Route,
    /// What the route has drawn.
    pub target: &'a Key,
    /// `None` for a workflow, or a function that is missing.
    pub settings: Option<Arc<Settings>>,
    pub arrival: &'a Arrival,
}

impl Handoff<'_> {
    pub async fn accept(
        &self,
        admission: &Admission,
        request: Request<Upload>,
    ) -> Result<Response<Reply>, Failure> {
        let Self {
            router, arrival, ..
        } = self;
        let (head, body) = request.into_parts();
        let mut headers = head.headers;
        let pass = invoke::check(router, self.route, arrival, &head.method, &headers).await?;
        let is_run = workflow_of(&self.target.name).is_some();
        if !is_run && self.settings.is_none() {
            return Err(Failure::Unavailable(Reason::FunctionNotFound.into()));
        }
        let mut submission = self.submission(&head.method, &headers)?;
        if is_run && !submission.delay.is_zero() {
            return Err(invalid(format!(
                "a run takes no {DELAY_HEADER}; begin its Workflow with a Wait"
            )));
        }
        let expected = body
            .size_hint()
            .exact()
            .and_then(|it| usize::try_from(it).ok());
        let room = admission
            .room(expected.unwrap_or(MAX_BODY_BYTES).min(MAX_BODY_BYTES))
            .await;
        let body = read_body(body).await?;
        if !submission.dedup_key.is_empty() {
            submission.caller = duplicate::digest(
                &headers,
                pass.claims.as_ref(),
                &[
                    submission.method.as_bytes(),
                    arrival.uri.path().as_bytes(),
                    submission.path.as_bytes(),
                    &body,
                ],
            );
        }
        let wait = ticket::preferred_wait(&headers);
        invoke::describe_for_later(router, self.route, arrival, pass, &mut headers)?;
        headers.remove(CONTENT_LENGTH);
        headers.remove(TRANSFER_ENCODING);
        submission.headers = Headers::of(&headers);
        let message = [json!(submission).to_string().as_bytes(), b"\n", &body].concat();
        let receipt = router
            .durable
            .submit(&router.directory, message.into())
            .await?;
        drop(room);
        let receipt = serde_json::from_slice(&receipt)
            .map_err(|error| Failure::Durable(StatusCode::BAD_GATEWAY, error.to_string()))?;
        Ok(self.answer(&receipt, is_run, wait).await)
    }

    fn submission(&self, method: &Method, headers: &HeaderMap) -> Result<Submission, Failure> {
        let Self {
            router,
            arrival,
            target,
            ..
        } = self;
        let mut path = self.route.rewrite(arrival.uri.path());
        if method == Method::CONNECT
            || self
                .settings
                .as_ref()
                .is_some_and(|it| it.has_runtime && reserved::is_specialize(&path))
        {
            return Err(Failure::ReservedPath);
        }
        if let Some(query) = arrival.uri.query() {
            path.extend(["?", query]);
        }
        let dedup_key = text(headers, DEDUP_HEADER)?;
        if dedup_key.len() > MAX_KEY_BYTES {
            return Err(invalid(format!(
                "{DEDUP_HEADER} is over {MAX_KEY_BYTES} bytes"
            )));
        }
        // A function's call may wait for longer than its release is kept, so it goes by the name.
        let name = match arrival.caller.via {
            Via::Sibling(_) => arrival.decoded_path.split('/').nth(1).unwrap_or_default(),
            _ => &target.name,
        };
        let granted = arrival
            .grant
            .as_ref()
            .and_then(|it| router.directory.peers.granted(it));
        let invocation = self
            .settings
            .as_ref()
            .and_then(|it| it.invocation.as_deref());
        Ok(Submission {
            id: new_id(),
            namespace: target.namespace.clone(),
            target: name.trim_end_matches(SEPARATOR).to_owned(),
            granted: granted.map(str::to_owned),
            method: method.to_string(),
            path,
            invocation: invocation.cloned().unwrap_or_default(),
            delay: delay(headers)?,
            dedup_key: dedup_key.to_owned(),
            ..Submission::default()
        })
    }

    /// A wait that fails leaves the 202, since the work has been accepted.
    async fn answer(
        &self,
        receipt: &Receipt,
        is_run: bool,
        wait: Option<Duration>,
    ) -> Response<Reply> {
        let (kind, field, header) = if is_run {
            ("runs", "runId", RUN_HEADER)
        } else {
            ("calls", "invocationId", ID_HEADER)
        };
        let subject = format!("{}/{kind}/{}", self.target.namespace, receipt.id);
        let address = ticket::address(self.router, self.arrival.uri.path(), &subject)
            .filter(|_| receipt.is_callers);
        let mut response = reply::json(
            StatusCode::ACCEPTED,
            json!({field: receipt.id, "result": address}).to_string(),
        );
        if let Some(wait) = wait.filter(|_| is_run && receipt.is_callers)
            && let Ok((outcome, text)) = ticket::outcome(self.router, &subject, wait).await
            && outcome.has_ended()
        {
            response = match outcome.output {
                Some(output) => reply::json(StatusCode::OK, output.get().to_owned()),
                None => reply::json(StatusCode::INTERNAL_SERVER_ERROR, text),
            };
        }
        let headers = response.headers_mut();
        if let Ok(id) = HeaderValue::try_from(&receipt.id) {
            headers.insert(header, id);
        }
        if let Some(Ok(address)) = address.map(HeaderValue::try_from) {
            headers.insert(LOCATION, address);
        }
        response
    }
}
