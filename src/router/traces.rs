//! Optional OTLP export: a span per call, and under it one per stage of a cold start. Without it, a caller's W3C
//! trace context passes through like any other header.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{HeaderMap, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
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
use tokio::runtime::Handle;

use crate::{
    protocol::router::Stages,
    support::{kubernetes::Key, web},
};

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
            client: web::client()?,
            runtime: Handle::current(),
        };
        let url = format!(
            "{}/v1/traces",
            endpoint
                .trim_end_matches('/')
                .trim_end_matches("/v1/traces")
        );
        let provider = SdkTracerProvider::builder()
            .with_batch_exporter(
                SpanExporter::builder()
                    .with_http()
                    .with_http_client(transport)
                    .with_endpoint(url)
                    .build()?,
            )
            .with_sampler(Sampler::ParentBased(Box::new(Sampler::TraceIdRatioBased(
                f64::from(percent) / 100.0,
            ))))
            .with_resource(
                Resource::builder()
                    .with_service_name("fissile-router")
                    .build(),
            )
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
                    .end_with_timestamp(std::mem::replace(&mut end, start));
            }
        }
        let span = call.span();
        span.set_attribute(KeyValue::new("faas.coldstart", cold.is_some()));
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

/// The exporter has a thread of its own, with no reactor.
#[derive(Debug)]
struct Transport {
    client: web::Client,
    runtime: Handle,
}

#[async_trait::async_trait]
impl HttpClient for Transport {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let client = self.client.clone();
        let exchange = async move {
            let (head, body) = client.request(request.map(Full::new)).await?.into_parts();
            Ok(Response::from_parts(
                head,
                Limited::new(body, 64 << 10).collect().await?.to_bytes(),
            ))
        };
        self.runtime
            .spawn(async { tokio::time::timeout(Duration::from_secs(10), exchange).await? })
            .await?
    }
}
