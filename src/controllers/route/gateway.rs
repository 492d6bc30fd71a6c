//! The Gateway API. It is an add-on, which may come at any time, so it is looked for while a route
//! asks for it.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{Client, CustomResource, api::ListParams};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::task::JoinSet;

use super::exposure_spec::{ExposureSpec, Provider};
use crate::{
    api::{
        HTTPTrigger,
        common::{Problem, condition},
        labels::{FISSILE, MANAGED_BY},
        reason::Reason,
    },
    engine::{Cache, Caches, Selection, Verdict, Waker, by_owner},
    support::kubernetes::scoped,
};

/// The index term of the routes that ask for an HTTPRoute.
const USES_GATEWAY: &str = "gateway";
/// How often it is checked, in memory, whether any does.
const RECHECK: Duration = Duration::from_millis(250);
/// How often the API server is asked while it has no answer.
const RETRY: Duration = Duration::from_secs(5);

/// As much of the Gateway API's kind as is needed here.
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize)]
#[kube(
    group = "gateway.networking.k8s.io",
    version = "v1",
    kind = "HTTPRoute",
    namespaced,
    schema = "disabled"
)]
#[kube(status = "HTTPRouteStatus")]
pub struct HTTPRouteSpec {
    #[serde(flatten)]
    fields: Map<String, Value>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HTTPRouteStatus {
    parents: Vec<ParentStatus>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct ParentStatus {
    conditions: Vec<Condition>,
}

impl HTTPRoute {
    /// What its Gateways say of it.
    pub fn verdict(&self) -> Verdict {
        let mut answers = Vec::new();
        for parent in self.status.iter().flat_map(|status| &status.parents) {
            answers.extend(condition(&parent.conditions, "Accepted"));
            answers.extend(condition(&parent.conditions, "ResolvedRefs"));
        }
        answers.retain(|it| {
            it.observed_generation.is_none() || it.observed_generation == self.metadata.generation
        });
        if let Some(refusal) = answers.iter().find(|answer| answer.status == "False") {
            let message = format!("{}: {}", refusal.reason, refusal.message);
            return Verdict::Bad(Problem::new(Reason::GatewayRefused, message));
        }
        if answers.iter().any(|answer| answer.status == "True") {
            return Verdict::Good;
        }
        let message = "no Gateway has accepted the HTTPRoute; check its parentRefs";
        Verdict::pending(Reason::GatewayPending, message)
    }
}

/// Whether the cluster serves HTTPRoutes.
#[derive(Clone, Copy, PartialEq)]
pub enum Availability {
    /// This leader has not looked yet.
    Unknown,
    Missing,
    Watched,
}

pub struct Gateway {
    /// Empty until they are watched.
    pub http_routes: Cache<HTTPRoute>,
    routes: Cache<HTTPTrigger>,
    availability: Mutex<Availability>,
}

impl Gateway {
    pub fn new(caches: &Caches, routes: &Cache<HTTPTrigger>) -> Self {
        Self {
            http_routes: caches.optional(Selection::made()).indexed(by_owner),
            routes: routes.clone().indexed(by_gateway),
            availability: Mutex::new(Availability::Unknown),
        }
    }

    pub fn availability(&self) -> Availability {
        *self.availability.lock()
    }

    /// Watches HTTPRoutes from when a route asks for one and the cluster has them. It returns only
    /// if that watch ends.
    pub async fn watch(
        &self,
        client: &Client,
        caches: &Caches,
        namespace: Option<&str>,
        wake: &Waker,
    ) -> anyhow::Result<()> {
        let api = scoped::<HTTPRoute>(client, namespace);
        let just_one = ListParams::default().limit(1);
        // The last leader may have left one that its route no longer asks for.
        let made = just_one.clone().labels(&format!("{MANAGED_BY}={FISSILE}"));
        let inherited = api.list_metadata(&made).await;
        let has_inherited = inherited.is_ok_and(|list| !list.items.is_empty());
        loop {
            if !has_inherited && !self.routes.any(USES_GATEWAY) {
                tokio::time::sleep(RECHECK).await;
                continue;
            }
            match api.list_metadata(&just_one).await {
                Ok(_) => break,
                Err(kube::Error::Api(status)) if status.code == 404 => {
                    self.learn(Availability::Missing, wake);
                }
                Err(error) => tracing::debug!("cannot list HTTPRoutes: {error}"),
            }
            tokio::time::sleep(RETRY).await;
        }
        let mut watches = JoinSet::new();
        caches
            .watch_optional::<HTTPRoute>(client, &mut watches)
            .await?;
        self.learn(Availability::Watched, wake);
        watches.join_next().await;
        anyhow::bail!("the watch of kind HTTPRoute has ended")
    }

    fn learn(&self, availability: Availability, wake: &Waker) {
        let before = std::mem::replace(&mut *self.availability.lock(), availability);
        if before != availability {
            wake.keys(self.routes.keys(USES_GATEWAY));
        }
    }
}

fn by_gateway(route: &HTTPTrigger) -> Vec<String> {
    match ExposureSpec::of(route) {
        Some(spec) if spec.provider == Provider::Gateway => vec![USES_GATEWAY.to_owned()],
        _ => Vec::new(),
    }
}
