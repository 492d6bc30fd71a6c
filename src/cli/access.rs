//! Reaches a namespace's functions with no rights but `edit` in it: see
//! [`crate::protocol::access`].

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::Context;
use http::{
    HeaderValue, Request, Response, StatusCode,
    header::{CONNECTION, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE},
    request,
};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::{
    authentication::v1::{TokenRequest, TokenRequestSpec},
    core::v1::ServiceAccount,
};
use kube::{Api, Client, Config, api::PostParams, client::Body, core::Status};
use tokio::{io::DuplexStream, sync::Mutex, time::timeout};

use super::{
    cluster::Cluster,
    exit::Code,
    forward::Installation,
    service_proxy::{ROUTERS, remedy},
};
use crate::{
    protocol::access::{
        ACCOUNT, AUDIENCE, CONNECT, DURABLE_PATH, FUNCTIONS_PATH, TOKEN_HEADER, TOKEN_LIFE,
    },
    support::{
        web,
        websocket::{self, Role},
    },
};

/// Well within the token's life.
const RENEW_AFTER: Duration = Duration::from_secs(300);
/// For the head of an answer. It is longer than a router takes over a token.
const ANSWER_LIMIT: Duration = Duration::from_secs(40);
const MAX_ERROR_BYTES: usize = 64 << 10;

/// Clones share one token.
#[derive(Clone)]
pub struct Access {
    client: Client,
    config: Config,
    namespace: String,
    installation: Installation,
    pass: Arc<Mutex<Pass>>,
}

#[derive(Clone)]
struct Pass {
    token: HeaderValue,
    /// By the wall clock, which goes on while a laptop sleeps.
    issued: SystemTime,
    /// The namespace that Fissile is installed in, once that is known.
    home: Option<String>,
    /// For the proxy there, once it has been needed.
    proxy: Option<Client>,
}

impl Access {
    /// Fails, naming the right, unless the user may use the namespace's functions.
    pub async fn open(cluster: &Cluster, installation: &Installation) -> anyhow::Result<Self> {
        let mut config = cluster.config.clone();
        // kube would try a 503 again for many minutes, and say nothing.
        config.default_retry = false;
        let client = Client::try_from(config.clone())?;
        let pass = Pass {
            issued: SystemTime::now(),
            token: request_token(&client, &cluster.namespace).await?,
            home: None,
            proxy: None,
        };
        Ok(Self {
            client,
            config,
            namespace: cluster.namespace.clone(),
            installation: installation.clone(),
            pass: Arc::new(pass.into()),
        })
    }

    /// A connection on which HTTP goes to this function, with its paths unchanged. The router
    /// closes it as any server would: when it is idle, or between calls once it is old.
    pub async fn connect(&self, function: &str) -> anyhow::Result<DuplexStream> {
        self.open_stream(&format!("{FUNCTIONS_PATH}{function}/{CONNECT}"))
            .await
    }

    /// The same, to the namespace's asynchronous calls and workflow runs.
    pub async fn connect_to_durable(&self) -> anyhow::Result<DuplexStream> {
        self.open_stream(DURABLE_PATH).await
    }

    async fn open_stream(&self, path: &str) -> anyhow::Result<DuplexStream> {
        let request = Request::builder()
            .header(CONNECTION, "Upgrade")
            .header(UPGRADE, "websocket")
            .header(SEC_WEBSOCKET_VERSION, "13")
            .header(SEC_WEBSOCKET_KEY, websocket::generate_key());
        let response = self.send(request, path).await?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Err(Code::Cluster.because(explain(response).await));
        }
        let upgraded = hyper::upgrade::on(response).await?;
        let (stream, carrying) = websocket::stream(TokioIo::new(upgraded), Role::Client);
        tokio::spawn(carrying);
        Ok(stream)
    }

    /// A router's answer, of any status, for a path such as `/v1/functions/NAME/logs`. The API
    /// server's own refusals are errors.
    pub async fn get(&self, path: &str) -> anyhow::Result<Response<Body>> {
        self.send(Request::builder(), path).await
    }

    async fn send(&self, request: request::Builder, path: &str) -> anyhow::Result<Response<Body>> {
        let Pass {
            token, home, proxy, ..
        } = self.current_pass().await?;
        let home = home.as_deref().unwrap_or(Installation::DEFAULT_NAMESPACE);
        let proxy = proxy.context("there is no way to the routers")?;
        let request = request
            .uri(ROUTERS.path(home) + path)
            .header(TOKEN_HEADER, token)
            .body(Body::empty())?;
        let context = || format!("reaching the routers in namespace {home:?}");
        let Ok(response) = timeout(ANSWER_LIMIT, proxy.send(request)).await else {
            return Err(Code::TimedOut.because(format!("{}: no answer", context())));
        };
        let response = response.with_context(context)?;
        if response.status().as_u16() < 400 {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let body = web::collect(body, MAX_ERROR_BYTES).await?;
        match serde_json::from_slice::<Status>(&body) {
            Ok(status) if status.code == head.status.as_u16() => {
                let message = format!(
                    "{}: {}{}",
                    context(),
                    status.message,
                    remedy(status.code, &status.message)
                );
                Err(Code::Cluster.because(message))
            }
            _ => Ok(Response::from_parts(head, body.into())),
        }
    }

    async fn current_pass(&self) -> anyhow::Result<Pass> {
        let mut pass = self.pass.lock().await;
        if !pass.issued.elapsed().is_ok_and(|age| age < RENEW_AFTER) {
            let asked = SystemTime::now();
            pass.token = request_token(&self.client, &self.namespace).await?;
            pass.issued = asked;
        }
        if pass.home.is_none() {
            pass.home = self.installation.find(&self.client, &self.namespace).await;
            let home = pass
                .home
                .as_deref()
                .unwrap_or(Installation::DEFAULT_NAMESPACE);
            let config = ROUTERS.config(&self.config, home, &self.namespace).await;
            // It is asked again next time.
            let config = config.inspect_err(|_| pass.home = None)?;
            pass.proxy = Some(Client::try_from(config)?);
        }
        Ok(pass.clone())
    }
}

async fn request_token(client: &Client, namespace: &str) -> anyhow::Result<HeaderValue> {
    let request = TokenRequest {
        spec: TokenRequestSpec {
            audiences: vec![AUDIENCE.into()],
            expiration_seconds: TOKEN_LIFE.as_secs().try_into().ok(),
            bound_object_ref: None,
        },
        ..Default::default()
    };
    let accounts = Api::<ServiceAccount>::namespaced(client.clone(), namespace);
    let answer = accounts
        .create_token_request(ACCOUNT, &PostParams::default(), &request)
        .await
        .with_context(|| {
            format!(
                "using the functions of namespace {namespace:?} takes `create` on \
                 `serviceaccounts/token` for its ServiceAccount {ACCOUNT:?}, which the role \
                 `edit` has"
            )
        })?;
    let status = answer.status.context("the API server gave no token")?;
    let mut token = HeaderValue::try_from(status.token)?;
    token.set_sensitive(true);
    Ok(token)
}

async fn explain(response: Response<Body>) -> String {
    let status = response.status();
    let body = web::collect(response.into_body(), MAX_ERROR_BYTES).await;
    let body = body.unwrap_or_default();
    let message = String::from_utf8_lossy(&body);
    format!("the router answered {status}: {}", message.trim())
}
