//! Platform: the settings of Fissile itself.

use std::collections::BTreeMap;

use k8s_openapi::{api::core::v1::Toleration, apimachinery::pkg::apis::meta::v1::Condition};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::common::Resources;

/// The only name that a Platform may have.
pub const DEFAULT: &str = "default";

/// Every field is optional, and so is the object.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "fission.io", version = "v1", kind = "Platform", status = "PlatformStatus")]
#[kube(doc = "The settings of Fissile itself. It must be named `default`; without it the defaults hold.")]
#[kube(validation = kube::core::Rule::new("self.metadata.name == 'default'").message("it must be named 'default'"))]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "Routers", type_ = "integer", json_path = ".status.readyRouters"))]
#[kube(printcolumn(name = "Version", type_ = "string", json_path = ".status.version"))]
#[serde(default, rename_all = "camelCase")]
pub struct PlatformSpec {
    /// The router's Deployment and Service.
    pub router: RouterSettings,
    /// The router's bounds.
    pub limits: Limits,
    /// Export of traces.
    pub tracing: Tracing,
    /// Send calls to newdeploy and container functions through their Services, as a mesh needs. The annotation
    /// fissile.io/routing on a Function overrides it.
    pub route_via_service: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RouterSettings {
    /// How many routers run. Default 2.
    #[schemars(range(min = 1, max = 100))]
    pub replicas: Option<u32>,
    /// CPU and memory, overriding the default requests (250m, 64Mi) one by one.
    pub resources: Resources,
    /// The type of Service `router`. Default ClusterIP.
    #[schemars(extend("enum" = ["", "ClusterIP", "NodePort", "LoadBalancer"]))]
    pub service_type: String,
    /// Annotations for that Service, as load balancers need.
    pub service_annotations: Option<BTreeMap<String, String>>,
    /// The nodes that routers may run on.
    pub node_selector: Option<BTreeMap<String, String>>,
    /// The taints that routers tolerate.
    pub tolerations: Option<Vec<Toleration>>,
    /// Log every call, not only those that fail.
    pub access_log: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Limits {
    /// How many calls may wait for one function before the next gets 429. Default 1000.
    #[schemars(range(min = 1))]
    pub queued_calls: Option<u32>,
    /// The largest request body, in bytes. Default 1 GiB.
    #[schemars(range(min = 1))]
    pub body_bytes: Option<i64>,
    /// How many callers' connections one router holds open. Default 20000.
    #[schemars(range(min = 1))]
    pub connections: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Tracing {
    /// The base URL of an OTLP/HTTP receiver, such as http://collector.monitoring:4318. Empty exports nothing.
    #[schemars(length(max = 2048), pattern(r"^(https?://[^\s$/][^\s$]*)?$"))]
    pub endpoint: String,
    /// The share of calls that are traced, where the caller has not decided. Default 100.
    #[schemars(range(max = 100))]
    pub sample_percent: Option<u32>,
}

impl RouterSettings {
    pub fn count(&self) -> u32 {
        self.replicas.unwrap_or(2)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PlatformPhase {
    Rolling,
    Ready,
    Degraded,
}

/// What the operator last saw.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PlatformStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// Rolling until every router runs these settings; Ready; Degraded if routers cannot start.
    pub phase: Option<PlatformPhase>,
    /// Routers that take calls.
    pub ready_routers: u32,
    /// The namespace that Fissile is installed in.
    pub namespace: String,
    /// The operator's version.
    pub version: String,
    /// Ready.
    pub conditions: Vec<Condition>,
}
