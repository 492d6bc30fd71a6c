//! `/metrics`, `/healthz` and `/readyz`.

use std::sync::Arc;

use http::{HeaderValue, StatusCode, header::CONTENT_TYPE};
use prometheus::{Registry, TextEncoder, core::Collector, process_collector::ProcessCollector};
use tokio::task::JoinHandle;

use super::{
    net::{Listener, Reply, reply, serve},
    scrapers::{METRICS_PATH, Scrapers},
    tls,
};
use crate::protocol::{HEALTH_PORT, METRICS_PORT};

/// Adds a metric to the registry and hands it back.
pub fn register<M: Collector + Clone + 'static>(
    registry: &Registry,
    metric: M,
) -> prometheus::Result<M> {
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
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    let acceptor =
        tls::acceptor((identity.cert.pem() + &identity.signing_key.serialize_pem()).as_bytes())?;
    let secure = Listener::bind(METRICS_PORT, 64)?.with_tls(Arc::new(move || Ok(acceptor.clone())));
    let scrapers = Arc::new(Scrapers::default());
    let scrapes = serve(secure, move |request| {
        let (scrapers, registry, refresh) = (scrapers.clone(), registry.clone(), refresh.clone());
        async move {
            if request.uri().path() != METRICS_PATH {
                return reply(StatusCode::NOT_FOUND, "not found\n");
            }
            if let Err((status, cause)) = scrapers.admit(request.headers()).await {
                return reply(status, cause);
            }
            refresh();
            metrics(&registry)
        }
    });
    let probes = serve(Listener::bind(HEALTH_PORT, 256)?, move |request| {
        std::future::ready(match request.uri().path() {
            "/readyz" if !ready() => reply(StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
            "/healthz" | "/readyz" => reply(StatusCode::OK, "ok\n"),
            METRICS_PATH => reply(
                StatusCode::NOT_FOUND,
                format!("use HTTPS and a token, on port {METRICS_PORT}\n"),
            ),
            _ => reply(StatusCode::NOT_FOUND, "not found\n"),
        })
    });
    Ok(tokio::spawn(async { _ = tokio::join!(scrapes, probes) }))
}

fn metrics(registry: &Registry) -> Reply {
    match TextEncoder::new().encode_to_string(&registry.gather()) {
        Ok(text) => {
            let mut response = reply(StatusCode::OK, text);
            response.headers_mut().insert(
                CONTENT_TYPE,
                HeaderValue::from_static(prometheus::TEXT_FORMAT),
            );
            response
        }
        Err(error) => reply(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
    }
}
