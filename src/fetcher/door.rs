//! The fetcher's HTTP port. Anyone may knock, so nothing here assigns the pod or reveals what it holds.

use std::{path::Path, sync::Arc, time::Duration};

use http::{HeaderValue, StatusCode};
use tokio::time::sleep;

use super::life::Life;
use crate::{
    protocol::fetcher::{DRAIN_PATH, POD_UID_HEADER, PodState, SERVING_PATH, STATE_DIR, TAKE_PATH},
    support::net::{self, Listener, Reply, reply},
};

/// Time for a connection that is already on its way when the pod is deleted.
const LINGER: Duration = Duration::from_millis(300);
/// Time for every node to take a deleted pod out of its Service.
const SERVICE_LINGER: Duration = Duration::from_secs(3);

pub struct Door {
    life: Arc<Life>,
    pod_uid: HeaderValue,
    linger: Duration,
}

impl Door {
    pub fn new(life: Arc<Life>, pod_uid: &str, has_service: bool) -> anyhow::Result<Self> {
        Ok(Self {
            life,
            pod_uid: pod_uid.parse()?,
            linger: if has_service { SERVICE_LINGER } else { LINGER },
        })
    }

    pub async fn serve(self: Arc<Self>, listener: Listener) {
        net::serve(listener, move |request| {
            let door = self.clone();
            async move { door.answer(request.uri().path()).await }
        })
        .await;
    }

    async fn answer(&self, path: &str) -> Reply {
        let yes = match path {
            SERVING_PATH => self.serving(),
            TAKE_PATH => {
                self.serving()
                    && std::fs::File::create_new(Path::new(STATE_DIR).join("taken")).is_ok()
            }
            DRAIN_PATH => {
                self.drained().await;
                true
            }
            // Fission's runtimes announce WebSockets and need a yes. The router already counts them as calls.
            "/healthz" | "/wsevent/start" | "/wsevent/end" => true,
            _ => return reply(StatusCode::NOT_FOUND, ""),
        };
        let mut response = reply(
            if yes {
                StatusCode::OK
            } else {
                StatusCode::SERVICE_UNAVAILABLE
            },
            "",
        );
        response
            .headers_mut()
            .insert(POD_UID_HEADER, self.pod_uid.clone());
        response
    }

    fn serving(&self) -> bool {
        let report = self.life.report.borrow();
        matches!(report.state, PodState::Loaded(_)) && !report.leaving
    }

    /// Resolves when no call can be in flight. Routers close idle connections, so this needs no operator; the pod's
    /// grace period bounds it.
    pub async fn drained(&self) {
        if self.life.report.borrow().state.claim().is_none() {
            return;
        }
        sleep(self.linger).await;
        while self.life.runtime.has_callers() {
            sleep(Duration::from_millis(200)).await;
        }
    }
}
