//! The Platform's settings for the role that keeps asynchronous calls and workflow runs.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Toleration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    common::{Resources, bytes},
    schema::NAME,
};

// The defaults that the fields' descriptions promise.
const DEFAULT_VOLUME_SIZE: &str = "10Gi";
const DEFAULT_REPLICAS: u32 = 2;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DurableSettings {
    /// Do not run it. Asynchronous calls get 503, and what is stored stays.
    pub disabled: bool,
    /// The size of its volume, which can only grow. Default 10Gi.
    #[schemars(pattern(r"^([1-9][0-9]*[KMGT]i?)?$"))]
    pub size: String,
    /// The class of its volume. Default: that of `store`. It counts only while the claim is not
    /// bound.
    #[schemars(length(max = 253), pattern(NAME))]
    pub storage_class_name: String,
    /// Use PostgreSQL in place of a volume: a Secret in Fissile's namespace with the key `uri`, and
    /// `ca.crt` if the server has a private CA. `fissile durable move` sets it and brings the data.
    #[schemars(length(max = 253), pattern(NAME))]
    pub postgres_secret: String,
    /// With PostgreSQL: how many replicas run. Default 2.
    #[schemars(range(min = 1, max = 10))]
    pub replicas: Option<u32>,
    /// The most unfinished calls and runs of one namespace. Default 1000000.
    #[schemars(range(min = 1))]
    pub namespace_pending: Option<u32>,
    /// The most that one namespace's calls and runs may take. Default 2Gi.
    #[schemars(pattern(r"^([1-9][0-9]*[KMGT]i?)?$"))]
    pub namespace_quota: String,
    /// Seconds for which what has succeeded or was cancelled is kept. Default 1 day.
    #[schemars(range(min = 1))]
    pub keep_seconds: Option<u32>,
    /// Seconds for which dead letters and failed runs are kept. Default 14 days.
    #[schemars(range(min = 1))]
    pub keep_failed_seconds: Option<u32>,
    /// CPU and memory, overriding the default requests (100m, 64Mi) one by one.
    pub resources: Resources,
    /// The nodes that it may run on.
    pub node_selector: Option<BTreeMap<String, String>>,
    /// The taints that it tolerates.
    pub tolerations: Option<Vec<Toleration>>,
}

impl DurableSettings {
    pub fn has_volume(&self) -> bool {
        self.postgres_secret.is_empty()
    }

    pub fn volume_size(&self) -> &str {
        if self.size.is_empty() {
            DEFAULT_VOLUME_SIZE
        } else {
            &self.size
        }
    }

    pub fn volume_bytes(&self) -> Option<u64> {
        bytes(self.volume_size())
    }

    pub fn quota_bytes(&self) -> Option<u64> {
        bytes(&self.namespace_quota)
    }

    pub fn count(&self) -> u32 {
        match self.replicas {
            _ if self.disabled => 0,
            _ if self.has_volume() => 1,
            given => given.unwrap_or(DEFAULT_REPLICAS),
        }
    }
}
