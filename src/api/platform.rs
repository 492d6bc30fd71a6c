//! Platform: the settings of Fissile itself.

use std::collections::BTreeMap;

use k8s_openapi::{api::core::v1::Toleration, apimachinery::pkg::apis::meta::v1::Condition};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    common::{Resources, bytes},
    durable_settings::DurableSettings,
    kind::FormField,
    schema::NAME,
};

/// Condition: the store takes uploads. Functions that need no store run without it.
pub const STORE_READY: &str = "StoreReady";

/// Condition, once the durable role has been needed: it takes asynchronous calls and runs workflows.
pub const DURABLE_READY: &str = "DurableReady";
/// The only name that a Platform may have.
pub const DEFAULT: &str = "default";

// The defaults that the fields' descriptions promise.
const DEFAULT_VOLUME_SIZE: &str = "10Gi";
const DEFAULT_GRACE_SECONDS: u32 = 30 * 24 * 3600;
const DEFAULT_S3_QUOTA_BYTES: u64 = 100 << 30;
const DEFAULT_ROUTERS: u32 = 2;

pub(super) const FORM: &[FormField] = &[
    FormField::new("router.replicas", "Routers", "podCount"),
    FormField::new(
        "router.resources",
        "Router resources",
        "resourceRequirements",
    ),
    FormField::new("router.serviceType", "Service type", "text"),
];

/// Every field is optional, and so is the object.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "fission.io",
    version = "v1",
    kind = "Platform",
    status = "PlatformStatus"
)]
#[kube(doc = "The settings of Fissile itself. It must be named `default`; \
           without it the defaults hold.")]
#[kube(validation = kube::core::Rule::new("self.metadata.name == 'default'")
    .message("it must be named 'default'"))]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(
    name = "Routers",
    type_ = "integer",
    json_path = ".status.readyRouters"
))]
#[kube(printcolumn(name = "Version", type_ = "string", json_path = ".status.version"))]
#[serde(default, rename_all = "camelCase")]
pub struct PlatformSpec {
    /// The router's Deployment and Service.
    pub router: RouterSettings,
    /// Where uploads and the results of builds are kept.
    pub store: StoreSettings,
    /// Where asynchronous calls and workflow runs are kept.
    pub durable: DurableSettings,
    /// Registries, as HOST or HOST:PORT, from which OCI packages are pulled over plain HTTP.
    #[schemars(length(max = 64))]
    pub insecure_registries: Option<Vec<String>>,
    /// The JWKS addresses that routes may take their keys from. The operator fetches them.
    #[schemars(
        length(max = 64),
        inner(length(max = 2048), pattern(r"^https?://[^\s/]\S*$"))
    )]
    pub jwks_urls: Option<Vec<String>>,
    /// Hosts that only routes of certain namespaces may serve.
    #[schemars(length(max = 1024))]
    pub reserved_hosts: Option<Vec<ReservedHost>>,
    /// The router's bounds.
    pub limits: Limits,
    /// Export of traces.
    pub tracing: Tracing,
    /// Send calls to newdeploy and container functions through their Services, as a mesh needs. The
    /// annotation fissile.io/routing on a Function overrides it.
    pub route_via_service: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("required" = ["host", "namespaces"]))]
pub struct ReservedHost {
    /// A host name with no port, such as `shop.example.com`. `*.example.com` stands for every name
    /// below that one.
    #[schemars(
        length(max = 253),
        pattern(r"^(\*\.)?[-A-Za-z0-9]+(\.[-A-Za-z0-9]+)*$")
    )]
    pub host: String,
    /// The namespaces whose routes may serve it.
    #[schemars(length(max = 256), inner(length(max = 63)))]
    pub namespaces: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RouterSettings {
    /// How many routers run. Default 2.
    #[schemars(range(min = 1, max = 100))]
    pub replicas: Option<u32>,
    /// CPU and memory, overriding the default requests (250m, 64Mi) one by one. A router has a
    /// thread for each core that it requests, rounded up.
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
pub struct StoreSettings {
    /// Run no store. Source packages and uploads then do not work; what is stored stays.
    pub disabled: bool,
    /// The size of its volume, which can only grow. Default 10Gi.
    #[schemars(pattern(r"^([1-9][0-9]*[KMGT]i?)?$"))]
    pub size: String,
    /// The class of its volume. Default: the cluster's. It counts only while the claim is not
    /// bound.
    #[schemars(length(max = 253), pattern(NAME))]
    pub storage_class_name: String,
    /// Keep archives in S3 instead. Those on the volume are not moved.
    pub s3: Option<S3>,
    /// Seconds for which an archive that nothing refers to is kept, while there is room. Default 30
    /// days.
    #[schemars(range(min = 10))]
    pub grace_seconds: Option<u32>,
    /// The most that one namespace's archives may take. Default: half of `size`; with S3, 100Gi.
    #[schemars(pattern(r"^([1-9][0-9]*[KMGT]i?)?$"))]
    pub namespace_quota: String,
    /// CPU and memory, overriding the default requests (50m, 64Mi) one by one.
    pub resources: Resources,
    /// The nodes that it may run on.
    pub node_selector: Option<BTreeMap<String, String>>,
    /// The taints that it tolerates.
    pub tolerations: Option<Vec<Toleration>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("required" = ["bucket", "secret"]))]
pub struct S3 {
    /// An existing bucket.
    #[schemars(pattern(r"^[-A-Za-z0-9._]{1,255}$"))]
    pub bucket: String,
    /// A folder in it. Clusters that share a bucket need one each, or they collect each other's
    /// archives.
    #[schemars(length(max = 255), pattern(r"^[-A-Za-z0-9._/]*$"))]
    pub prefix: String,
    /// The address of a service other than Amazon's.
    #[schemars(length(max = 2048), pattern(r"^(https?://[^\s$/][^\s$]*)?$"))]
    pub endpoint: String,
    /// Default us-east-1.
    #[schemars(length(max = 63), pattern(r"^[-A-Za-z0-9]*$"))]
    pub region: String,
    /// A Secret in Fissile's namespace with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
    #[schemars(length(min = 1, max = 253), pattern(NAME))]
    pub secret: String,
}

impl StoreSettings {
    pub fn volume_size(&self) -> &str {
        if self.size.is_empty() {
            DEFAULT_VOLUME_SIZE
        } else {
            &self.size
        }
    }

    pub fn grace(&self) -> u32 {
        self.grace_seconds.unwrap_or(DEFAULT_GRACE_SECONDS)
    }

    /// In bytes. A bucket has no end.
    pub fn volume_bytes(&self) -> Option<u64> {
        match self.s3 {
            Some(_) => None,
            None => bytes(self.volume_size()),
        }
    }

    pub fn quota_bytes(&self) -> u64 {
        bytes(&self.namespace_quota)
            .or(self.volume_bytes().map(|size| size / 2))
            .unwrap_or(DEFAULT_S3_QUOTA_BYTES)
    }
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
    /// The base URL of an OTLP/HTTP receiver, such as http://collector.monitoring:4318. Empty
    /// exports nothing.
    #[schemars(length(max = 2048), pattern(r"^(https?://[^\s$/][^\s$]*)?$"))]
    pub endpoint: String,
    /// The share of calls that are traced, where the caller has not decided. Default 100.
    #[schemars(range(max = 100))]
    pub sample_percent: Option<u32>,
}

impl RouterSettings {
    pub fn count(&self) -> u32 {
        self.replicas.unwrap_or(DEFAULT_ROUTERS)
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
    /// Ready, which is about the routers; StoreReady; and DurableReady.
    pub conditions: Vec<Condition>,
}
