//! Connections to the API server.

use std::{future::pending, thread, time::Duration};

use anyhow::Context;
use http::{Request, Response};
use hyper::body::{Body, Incoming};
use hyper_util::{
    client::{
        legacy::{
            self,
            connect::{
                Connect, HttpConnector,
                proxy::{SocksV5, Tunnel},
            },
        },
        proxy::matcher::Matcher,
    },
    rt::TokioExecutor,
};
use kube::{Client, Config, client::ConfigExt};
use tokio::runtime::Builder;
use tokio_util::task::AbortOnDropHandle;
use tower::{BoxError, ServiceExt, util::BoxService};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A watch is silent for long, so keepalives find a dead API server: after 15 + 3 * 5 = 30 s.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(15);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);
const KEEPALIVE_PROBES: u32 = 3;

type Service<B> = BoxService<Request<B>, Response<Incoming>, BoxError>;

/// A client with `TCP_NODELAY`, which kube's own lacks, and without its hidden retries: callers
/// back off themselves.
pub async fn client() -> anyhow::Result<Client> {
    let config = Config::infer().await.context("finding the cluster")?;
    Ok(Client::new(service(&config)?, config.default_namespace))
}

/// As [`client`], with connections and a thread of its own. Its requests do not queue behind the
/// other tasks of the process, however many those are.
pub async fn client_apart() -> anyhow::Result<Client> {
    let config = Config::infer().await.context("finding the cluster")?;
    apart(service(&config)?, config.default_namespace)
}

fn apart(service: Service<kube::client::Body>, namespace: String) -> anyhow::Result<Client> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    thread::Builder::new().spawn(move || runtime.block_on(pending::<()>()))?;
    // A client calls its service from a task that it starts where it is made.
    let _there = handle.enter();
    let service = service.map_future(|request| {
        let task = AbortOnDropHandle::new(tokio::spawn(request));
        async move { task.await? }
    });
    Ok(Client::new(service, namespace))
}

/// Requests to the API server with any body. kube's client takes only one that is whole in memory.
pub fn service<B>(config: &Config) -> anyhow::Result<Service<B>>
where
    B: Body<Data: Send, Error: Into<BoxError>> + Send + Unpin + 'static,
{
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(KEEPALIVE_IDLE));
    tcp.set_keepalive_interval(Some(KEEPALIVE_INTERVAL));
    tcp.set_keepalive_retries(Some(KEEPALIVE_PROBES));
    let Some(url) = &config.proxy_url else {
        return over(config.rustls_https_connector_with_connector(tcp)?, config);
    };
    let proxy = Matcher::builder()
        .all(url.to_string())
        .build()
        .intercept(&config.cluster_url)
        .context("the address of the cluster's proxy is not valid")?;
    if matches!(url.scheme_str(), Some("socks5" | "socks5h")) {
        let socks = SocksV5::new(proxy.uri().clone(), tcp);
        return over(config.rustls_https_connector_with_connector(socks)?, config);
    }
    let to_proxy = config.rustls_https_connector_with_connector(tcp)?;
    let mut tunnel = Tunnel::new(proxy.uri().clone(), to_proxy);
    if let Some(login) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(login.clone());
    }
    over(
        config.rustls_https_connector_with_connector(tunnel)?,
        config,
    )
}

fn over<B>(
    connector: impl Connect + Clone + Send + Sync + 'static,
    config: &Config,
) -> anyhow::Result<Service<B>>
where
    B: Body<Data: Send, Error: Into<BoxError>> + Send + Unpin + 'static,
{
    let service = tower::ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_request(stream_the_newest)
        .map_err(BoxError::from)
        .service(legacy::Client::builder(TokioExecutor::new()).build(connector));
    Ok(BoxService::new(service))
}

/// kube asks for a streamed list at version 0, which an API server may answer from a cache of any age.
/// What is missing from a list gets deleted, so it must be the newest, which no version stands for.
fn stream_the_newest<B>(mut request: Request<B>) -> Request<B> {
    let is_streamed = |query: &str| query.contains("&sendInitialEvents=true&");
    if request.uri().query().is_some_and(is_streamed)
        && let Some(newest) = request.uri().to_string().strip_suffix("&resourceVersion=0")
        && let Ok(newest) = newest.parse()
    {
        *request.uri_mut() = newest;
    }
    request
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_apart_is_answered_while_every_worker_is_busy() {
        use crate::support::net::{reply, serve_locally};

        let one_worker = || {
            Builder::new_multi_thread()
                .worker_threads(1)
                .enable_all()
                .build()
        };
        let (server, busy) = (one_worker().unwrap(), one_worker().unwrap());
        let answer = async |_: Request<_>| reply(http::StatusCode::OK, "renewed");
        let address = server.block_on(serve_locally(answer));
        let config = Config::new(format!("http://{address}").parse().unwrap());
        let (release, blocked) = std::sync::mpsc::channel::<()>();
        let blocker = busy.spawn(async move { blocked.recv_timeout(Duration::from_secs(30)) });
        let text = busy.block_on(async {
            let client = apart(service(&config).unwrap(), "system".into()).unwrap();
            let request = Request::get("/lease").body(Vec::new()).unwrap();
            client.request_text(request).await
        });
        assert_eq!(text.unwrap(), "renewed");
        assert!(!blocker.is_finished(), "it waited for the worker");
        drop(release);
    }

    #[test]
    fn a_streamed_list_is_of_the_newest_version_and_a_watch_resumes_where_it_was() {
        use kube::{api::WatchParams, core::Request};

        let query = |params: WatchParams, version| {
            let request = Request::new("/api/v1/pods")
                .watch(&params, version)
                .unwrap();
            stream_the_newest(request).uri().query().unwrap().to_owned()
        };
        let streamed = query(WatchParams::streaming_lists(), "0");
        assert!(
            streamed.ends_with("&resourceVersionMatch=NotOlderThan"),
            "{streamed}"
        );
        assert!(query(WatchParams::default(), "7").ends_with("&resourceVersion=7"));
    }
}
