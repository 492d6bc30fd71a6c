//! The metrics, log line and trace of a call that had a route, however it ends.

use std::time::Instant;

use http::{HeaderMap, Method, Response, StatusCode};
use opentelemetry::Context;

use super::{Router, failure::Failure, split::Share, table::Route, traces::ColdStart};

/// A route, and the function that has been drawn from it.
#[derive(Clone, Copy)]
pub struct Course<'a> {
    pub route: &'a Route,
    pub share: &'a Share,
}

/// hyper drops a call whose caller has left, so an account that is dropped unsettled records that.
pub struct Account<'a> {
    router: &'a Router,
    course: Course<'a>,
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
        course: Course<'a>,
        request_id: &'a str,
        method: &'a Method,
        began: Instant,
        headers: &mut HeaderMap,
    ) -> Self {
        let (path, function) = (&course.route.path, &course.share.function);
        let trace = router
            .traces
            .as_ref()
            .map(|it| it.begin(path, function, method.as_str(), request_id, headers));
        Self {
            router,
            course,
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
        let Self {
            router,
            course: Course { route, share },
            request_id,
            ..
        } = *self;
        let (method, took) = (self.method.as_str(), self.began.elapsed());
        router
            .metrics
            .observe(route, &share.function, method, status, took);
        if let Some((traces, call)) = router.traces.as_ref().zip(self.trace.as_ref()) {
            traces.end(call, status, cold);
        }
        // What the router refuses of a caller, or for want of its own means, says nothing of the function.
        let is_routers =
            |failure: &Failure| matches!(failure, Failure::NoKeys | Failure::ShareUsed);
        if failure.is_none_or(|failure| failure.source() != "caller" && !is_routers(failure)) {
            route.split.count(share, status.as_u16() >= 400);
        }
        let own = status
            .is_server_error()
            .then_some(("function", "status_5xx"));
        let blame = failure
            .map(|failure| (failure.source(), failure.classify().2))
            .or(own);
        blame.inspect(|(source, reason)| router.metrics.blame(&share.function, source, reason));
        let (function, path, (source, reason)) = (&share.function, &route.path, blame.unzip());
        let (code, seconds) = (status.as_u16(), took.as_secs_f64());
        let is_notable = match failure {
            Some(Failure::CallerLeft | Failure::BrokenBody) => true,
            // These come in floods, and turning one away must be cheap.
            Some(Failure::ShareUsed) => false,
            _ => status.is_server_error(),
        };
        if is_notable {
            let detail = failure.map_or_else(
                || "the function answered with an error".to_owned(),
                |it| it.to_string(),
            );
            tracing::warn!(request_id, %function, method, path, status = code, seconds, source, reason, "{detail}");
        } else if router.access_log {
            tracing::info!(request_id, %function, method, path, status = code, seconds, source, reason, "call");
        }
    }
}

impl Drop for Account<'_> {
    fn drop(&mut self) {
        if !self.settled {
            self.router.metrics.fail(&Failure::CallerLeft);
            self.record(
                Failure::CallerLeft.classify().0,
                Some(&Failure::CallerLeft),
                None,
            );
        }
    }
}
