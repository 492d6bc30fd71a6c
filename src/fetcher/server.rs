//! The fetcher's HTTP port. Anyone may call it, so nothing here assigns the pod or reveals what it
//! holds.

use std::{fs::File, path::Path, sync::Arc, time::Duration};

use http::{HeaderMap, HeaderValue, StatusCode};
use tokio::time::sleep;

use super::{lifecycle::Lifecycle, load};
use crate::{
    protocol::{
        fetcher::{DRAIN_PATH, POD_UID_HEADER, PodState, SERVING_PATH, STATE_DIR, TAKE_PATH},
        router::LOAD_PATH,
    },
    support::net::{self, Listener, Reply, reply},
};

/// Time for a connection that is already on its way when the pod is deleted.
const LINGER: Duration = Duration::from_millis(300);
/// Time for every node to take a deleted pod out of its Service.
const SERVICE_LINGER: Duration = Duration::from_secs(3);
/// Each look for callers walks the node's whole socket table.
const DRAIN_POLL: Duration = Duration::from_millis(200);

pub struct Server {
    lifecycle: Arc<Lifecycle>,
    pod_uid: HeaderValue,
    linger: Duration,
}

impl Server {
    pub fn new(
        lifecycle: Arc<Lifecycle>,
        pod_uid: &str,
        has_service: bool,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            lifecycle,
            pod_uid: pod_uid.parse()?,
            linger: if has_service { SERVICE_LINGER } else { LINGER },
        })
    }

    pub async fn serve(self: Arc<Self>, listener: Listener) {
        net::serve(listener, move |request| {
            let server = self.clone();
            async move { server.answer(request.uri().path(), request.headers()).await }
        })
        .await;
    }

    async fn answer(&self, path: &str, headers: &HeaderMap) -> Reply {
        let succeeded = match path {
            SERVING_PATH => self.is_serving(),
            TAKE_PATH => self.is_serving() && take_once(),
            LOAD_PATH => {
                let runtime = &self.lifecycle.runtime;
                return load::answer(runtime, headers, self.digest_for_load()).await;
            }
            DRAIN_PATH => {
                self.drained().await;
                true
            }
            // Fission's runtimes announce WebSockets and need a yes. The router already counts
            // them as calls.
            "/healthz" | "/wsevent/start" | "/wsevent/end" => true,
            _ => return reply(StatusCode::NOT_FOUND, ""),
        };
        let status = if succeeded {
            StatusCode::OK
        } else {
            StatusCode::SERVICE_UNAVAILABLE
        };
        let mut response = reply(status, "");
        response
            .headers_mut()
            .insert(POD_UID_HEADER, self.pod_uid.clone());
        response
    }

    fn is_serving(&self) -> bool {
        let report = self.lifecycle.report.borrow();
        matches!(report.state, PodState::Loaded(_)) && !report.leaving
    }

    fn digest_for_load(&self) -> Option<&str> {
        let tells_load = self.lifecycle.report.borrow().abilities.load;
        let digest = self.lifecycle.call_token_sha256.get()?;
        tells_load.then_some(digest)
    }

    /// Resolves when no call can be in flight. Routers close idle connections, so this needs no
    /// operator; the pod's grace period bounds it.
    pub async fn drained(&self) {
        if self.lifecycle.report.borrow().state.claim().is_none() {
            return;
        }
        sleep(self.linger).await;
        while self.lifecycle.runtime.has_callers() {
            sleep(DRAIN_POLL).await;
        }
    }
}

/// Succeeds once in the pod's life, also across restarts of the fetcher.
fn take_once() -> bool {
    File::create_new(Path::new(STATE_DIR).join("taken")).is_ok()
}
