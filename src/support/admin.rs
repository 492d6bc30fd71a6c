//! `/metrics`, `/healthz` and `/readyz`.

use http::{HeaderValue, StatusCode, header::CONTENT_TYPE};
use prometheus::{Registry, TextEncoder, core::Collector, process_collector::ProcessCollector};
use tokio::task::JoinHandle;

use super::net::{Listener, Reply, reply, serve};
use crate::protocol::ADMIN_PORT;

/// Adds a metric to the registry and hands it back.
pub fn register<M: Collector + Clone + 'static>(registry: &Registry, metric: M) -> prometheus::Result<M> {
    registry.register(Box::new(metric.clone()))?;
    Ok(metric)
}

/// Serves in the background. `refresh` sets gauges just before a scrape.
pub fn start(
    registry: Registry,
    ready: impl Fn() -> bool + Clone + Send + 'static,
    refresh: impl Fn() + Clone + Send + 'static,
) -> anyhow::Result<JoinHandle<()>> {
    registry.register(Box::new(ProcessCollector::for_self()))?;
    Ok(tokio::spawn(serve(Listener::bind(ADMIN_PORT, 256)?, move |request| {
        std::future::ready(match request.uri().path() {
            "/metrics" => {
                refresh();
                metrics(&registry)
            }
            "/readyz" if !ready() => reply(StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
            "/healthz" | "/readyz" => reply(StatusCode::OK, "ok\n"),
            _ => reply(StatusCode::NOT_FOUND, "not found\n"),
        })
    })))
}

fn metrics(registry: &Registry) -> Reply {
    match TextEncoder::new().encode_to_string(&registry.gather()) {
        Ok(text) => {
            let mut response = reply(StatusCode::OK, text);
            response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(prometheus::TEXT_FORMAT));
            response
        }
        Err(error) => reply(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
    }
}
