//! The metrics, log line and trace of a call that had a route, however it ends.

use std::time::{Duration, Instant};

use http::{HeaderMap, Method, Response, StatusCode};
use opentelemetry::Context;

use super::{
    failure::Failure, lead::Lead, shared::Router, split::Share, table::Route, tallies::Ending,
    traces::ColdStart,
};
use crate::api::http_trigger::METHODS;

/// A route, and the function that has been drawn from it.
#[derive(Clone, Copy)]
pub struct Destination<'a> {
    pub route: &'a Route,
    pub share: &'a Share,
    pub lead: &'a Lead,
    /// Empty if the function's pods run none.
    pub version: &'a str,
}

/// hyper drops a call whose caller has left, so an account that is dropped unsettled records that.
pub struct Account<'a> {
    router: &'a Router,
    destination: Destination<'a>,
    request_id: &'a str,
    method: &'a Method,
    began: Instant,
    trace: Option<Context>,
    settled: bool,
}

impl<'a> Account<'a> {
    /// Puts the trace's context in `headers`.
    pub fn open(
        router: &'a Router,
        destination: Destination<'a>,
        request_id: &'a str,
        method: &'a Method,
        began: Instant,
        headers: &mut HeaderMap,
    ) -> Self {
        let mut trace = None;
        if let Some(traces) = &router.traces {
            let path = &destination.route.path;
            let function = &destination.share.function;
            trace = Some(traces.begin(
                path,
                function,
                destination.version,
                method.as_str(),
                request_id,
                headers,
            ));
        }
        Self {
            router,
            destination,
            request_id,
            method,
            began,
            trace,
            settled: false,
        }
    }

    pub fn settle<B>(mut self, response: &Response<B>, failure: Option<&Failure>) {
        self.settled = true;
        self.record(response.status(), failure, response.extensions().get());
    }

    fn record(&self, status: StatusCode, failure: Option<&Failure>, cold: Option<&ColdStart>) {
        let Destination {
            route,
            share,
            lead,
            version,
        } = self.destination;
        let metrics = &self.router.metrics;
        let took = self.began.elapsed();
        // A route may take any method, and a caller must not be able to make series without end.
        let method = self.method.as_str();
        let method = if METHODS.contains(&method) {
            method
        } else {
            "OTHER"
        };
        metrics.observe(route, &share.function, version, method, status, took);
        let ending = Ending {
            status,
            failure,
            took,
            request_id: self.request_id,
        };
        self.router
            .directory
            .tallies
            .count(&share.function, version, &ending);
        if let Some(traces) = &self.router.traces
            && let Some(call) = &self.trace
        {
            traces.end(call, status, cold);
        }
        if failure.is_none_or(reflects_on_function) {
            let failed = status >= StatusCode::BAD_REQUEST;
            route.split.count(share, failed);
            lead.count(failed);
        }
        if let Some((source, reason)) = blame(status, failure) {
            metrics.blame(&share.function, version, source, reason);
        }
        self.log(status, failure, cold, took);
    }

    fn log(
        &self,
        status: StatusCode,
        failure: Option<&Failure>,
        cold: Option<&ColdStart>,
        took: Duration,
    ) {
        let is_notable = is_notable(status, failure);
        if !is_notable && !self.router.access_log {
            return;
        }
        let request_id = self.request_id;
        let function = &self.destination.share.function;
        let version = Some(self.destination.version).filter(|it| !it.is_empty());
        let method = self.method.as_str();
        let path = &self.destination.route.path;
        let (source, reason) = blame(status, failure).unzip();
        let status = status.as_u16();
        let seconds = took.as_secs_f64();
        let start = cold.map(|ColdStart(stages, _)| stages.kind.as_str());
        if is_notable {
            let detail = match failure {
                Some(failure) => failure.to_string(),
                None => "the function answered with an error".to_owned(),
            };
            tracing::warn!(
                request_id, %function, version, method, path, status, seconds, start, source,
                reason, "{detail}"
            );
        } else {
            tracing::info!(
                request_id, %function, version, method, path, status, seconds, start, source,
                reason, "call"
            );
        }
    }
}

/// Whether it is logged with no access log.
fn is_notable(status: StatusCode, failure: Option<&Failure>) -> bool {
    match failure {
        Some(Failure::CallerLeft | Failure::BrokenBody) => true,
        // These come in floods, and turning one away must be cheap.
        Some(Failure::ShareUsed) => false,
        _ => status.is_server_error(),
    }
}

/// An asynchronous call or a run that is not accepted reaches no function, and so has no account.
pub fn log_refused_handoff(
    route: &Route,
    share: &Share,
    request_id: &str,
    method: &Method,
    began: Instant,
    failure: &Failure,
) {
    if is_notable(failure.status(), Some(failure)) {
        tracing::warn!(
            request_id,
            function = %share.function,
            method = method.as_str(),
            path = route.path,
            status = failure.status().as_u16(),
            seconds = began.elapsed().as_secs_f64(),
            source = failure.source(),
            reason = failure.reason(),
            "{failure}"
        );
    }
}

/// What the router refuses of a caller, or for want of its own means, says nothing of the function.
fn reflects_on_function(failure: &Failure) -> bool {
    failure.source() != "caller"
        && !matches!(
            failure,
            Failure::NoKeys | Failure::NoDecision(_) | Failure::ShareUsed
        )
}

/// Whose fault a failed call is, and why.
fn blame(status: StatusCode, failure: Option<&Failure>) -> Option<(&'static str, &'static str)> {
    match failure {
        Some(failure) => Some((failure.source(), failure.reason())),
        None if status.is_server_error() => Some(("function", "status_5xx")),
        None => None,
    }
}

impl Drop for Account<'_> {
    fn drop(&mut self) {
        if !self.settled {
            self.router.metrics.fail(&Failure::CallerLeft);
            self.record(
                Failure::CallerLeft.status(),
                Some(&Failure::CallerLeft),
                None,
            );
        }
    }
}
