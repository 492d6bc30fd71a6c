//! Optional OTLP export: a span per call, and under it one per stage of a cold start. Without it, a
//! caller's W3C trace context passes through like any other header.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{HeaderMap, Request, Response, StatusCode};
use opentelemetry::{
    Context, KeyValue,
    propagation::TextMapPropagator,
    trace::{Span, SpanKind, Status, TraceContextExt, Tracer, TracerProvider},
};
use opentelemetry_http::{HeaderExtractor, HeaderInjector, HttpClient, HttpError};
use opentelemetry_otlp::{SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::{
    Resource,
    propagation::TraceContextPropagator,
    trace::{Sampler, SdkTracer, SdkTracerProvider},
};
use reqwest::RequestBuilder;
use tokio::runtime::Handle;

use crate::{
    protocol::router::Stages,
    support::{kubernetes::Key, web},
};

const EXPORT_TIMEOUT: Duration = Duration::from_secs(10);
/// A collector's answer is a short status.
const MAX_ANSWER_BYTES: usize = 64 << 10;

pub struct Traces {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
}

/// The cold start that a call waited for, and when it ended. It rides on the response.
#[derive(Clone, Copy)]
pub struct ColdStart(pub Stages, pub SystemTime);

impl Traces {
    pub fn new(endpoint: &str, percent: u8) -> anyhow::Result<Self> {
        let transport = Transport {
            client: web::client_builder()?.timeout(EXPORT_TIMEOUT).build()?,
            runtime: Handle::current(),
        };
        let base = endpoint
            .trim_end_matches('/')
            .trim_end_matches("/v1/traces");
        let exporter = SpanExporter::builder()
            .with_http()
            .with_http_client(transport)
            .with_endpoint(format!("{base}/v1/traces"))
            .build()?;
        let root_sampler = Sampler::TraceIdRatioBased(f64::from(percent) / 100.0);
        let resource = Resource::builder()
            .with_service_name("fissile-router")
            .build();
        let provider = SdkTracerProvider::builder()
            .with_batch_exporter(exporter)
            .with_sampler(Sampler::ParentBased(Box::new(root_sampler)))
            .with_resource(resource)
            .build();
        Ok(Self {
            tracer: provider.tracer("fissile"),
            provider,
        })
    }

    /// Starts a call's span, and makes it the parent that the function sees.
    pub fn begin(
        &self,
        path: &str,
        function: &Key,
        version: &str,
        method: &str,
        request_id: &str,
        headers: &mut HeaderMap,
    ) -> Context {
        let propagator = TraceContextPropagator::new();
        let caller = propagator.extract(&HeaderExtractor(headers));
        let attributes = [
            ("http.request.method", method),
            ("http.route", path),
            ("faas.invoked_name", &function.name),
            ("k8s.namespace.name", &function.namespace),
            ("faas.invocation_id", request_id),
        ];
        let span = self
            .tracer
            .span_builder(format!("{method} {path}"))
            .with_kind(SpanKind::Server);
        let span = span
            .with_attributes(attributes.map(|(key, value)| KeyValue::new(key, value.to_owned())));
        let call = caller.with_span(span.start_with_context(&self.tracer, &caller));
        if !version.is_empty() {
            call.span()
                .set_attribute(KeyValue::new("faas.version", version.to_owned()));
        }
        propagator.inject_context(&call, &mut HeaderInjector(headers));
        call
    }

    pub fn end(&self, call: &Context, status: StatusCode, cold: Option<&ColdStart>) {
        if let Some(&ColdStart(stages, mut end)) = cold {
            for (name, took) in stages.named().into_iter().rev() {
                let start = end.checked_sub(took).unwrap_or(end);
                let stage = self
                    .tracer
                    .span_builder(format!("cold start: {name}"))
                    .with_start_time(start);
                stage
                    .start_with_context(&self.tracer, call)
                    .end_with_timestamp(end);
                end = start;
            }
        }
        let span = call.span();
        span.set_attribute(KeyValue::new("faas.coldstart", cold.is_some()));
        if let Some(ColdStart(stages, _)) = cold {
            span.set_attribute(KeyValue::new("fissile.start", stages.kind.as_str()));
        }
        span.set_attribute(KeyValue::new(
            "http.response.status_code",
            i64::from(status.as_u16()),
        ));
        if status.is_server_error() {
            span.set_status(Status::error(""));
        }
        span.end();
    }

    pub async fn flush(&self) {
        let provider = self.provider.clone();
        let _ = tokio::task::spawn_blocking(move || provider.shutdown()).await;
    }
}

/// The exporter has a thread of its own, with no reactor, so requests run on the router's.
#[derive(Debug)]
struct Transport {
    client: web::Client,
    runtime: Handle,
}

#[async_trait::async_trait]
impl HttpClient for Transport {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let request = RequestBuilder::from_parts(self.client.clone(), request.try_into()?);
        Ok(self.runtime.spawn(exchange(request)).await??)
    }
}

async fn exchange(request: RequestBuilder) -> anyhow::Result<Response<Bytes>> {
    let (head, body) = web::send(request).await?.into_parts();
    let body = web::collect(body, MAX_ANSWER_BYTES).await?;
    Ok(Response::from_parts(head, body))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::net::{reply, serve_locally};

    #[tokio::test]
    async fn a_calls_span_reaches_the_collector() {
        let (sender, mut exports) = tokio::sync::mpsc::unbounded_channel();
        let collector = serve_locally(move |request| {
            let sender = sender.clone();
            async move {
                let path = request.uri().path().to_owned();
                let body = web::collect(request, 1 << 20).await.unwrap();
                sender.send((path, body)).unwrap();
                reply(StatusCode::OK, "")
            }
        })
        .await;
        let traces = Traces::new(&format!("http://{collector}/"), 100).unwrap();
        let function = Key::new("ns", "f");
        let call = traces.begin("/hello", &function, "", "GET", "id", &mut HeaderMap::new());
        traces.end(&call, StatusCode::OK, None);
        traces.flush().await;

        let (path, body) = exports.try_recv().unwrap();
        assert_eq!(path, "/v1/traces");
        assert!(String::from_utf8_lossy(&body).contains("GET /hello"));
    }
}
