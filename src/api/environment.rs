//! Environment: a language runtime and its pool of generic pods.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::Condition};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    common::{Opaque, Resources, flagged},
    kind::FormField,
    schema::rules,
};

/// Condition: a function that needs a pod can have one, from the newest template or the one before
/// it.
pub const SUPPLYING: &str = "Supplying";

// The defaults that the fields' descriptions promise.
const DEFAULT_INTERFACE: u32 = 3;
const DEFAULT_POOL_SIZE: u32 = 3;
const DEFAULT_PRIMED_PODS: u32 = 2;
const DEFAULT_GRACE_SECONDS: u32 = 90;

pub(super) const FORM: &[FormField] = &[
    FormField::new("runtime.image", "Runtime image", "text"),
    FormField::new("poolsize", "Pool size", "podCount"),
    FormField::new("resources", "Resources", "resourceRequirements"),
];

/// A runtime image and how many generic pods of it to keep warm.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "fission.io",
    version = "v1",
    kind = "Environment",
    namespaced,
    category = "fissile",
    shortname = "env"
)]
#[kube(
    status = "EnvironmentStatus",
    doc = "A language runtime, with a pool of warm generic pods for functions to claim."
)]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "Warm", type_ = "integer", json_path = ".status.readyPods"))]
#[kube(printcolumn(name = "Wanted", type_ = "integer", json_path = ".status.wantedPods"))]
#[kube(printcolumn(name = "Primed", type_ = "integer", json_path = ".status.primedPods"))]
#[kube(printcolumn(name = "Image", type_ = "string", json_path = ".spec.runtime.image"))]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["runtime"], "x-kubernetes-validations" = rules(&[
    ("self.?version.orValue(3) == oldSelf.?version.orValue(3)",
        "version cannot be changed; create another Environment"),
])))]
pub struct EnvironmentSpec {
    /// The runtime's interface: 1 loads a single file through /specialize; 2 and 3 use
    /// /v2/specialize and take an entry point. Default 3. Cannot be changed.
    #[schemars(range(min = 1, max = 3))]
    pub version: Option<u32>,
    /// The container that runs functions.
    pub runtime: Runtime,
    /// The container that builds source packages.
    pub builder: Builder,
    /// Only `single` is implemented: a pod runs one function, ever.
    #[schemars(extend("enum" = ["", "single", "infinite"]))]
    pub allowed_functions_per_container: String,
    /// Turns off Istio's sidecar injection for this Environment's pods.
    pub allow_access_to_external_network: bool,
    /// CPU, memory and disk of the runtime container. `status.defaultLimits` holds where no limit
    /// is set.
    pub resources: Resources,
    /// How many generic pods to keep warm. Default 3, or 0 where `version: 3` is written out, as
    /// Fission's CLI means it. An empty pool still grows for waiting calls.
    #[schemars(range(max = 10000))]
    pub poolsize: Option<u32>,
    /// Let the pool size itself, in the place of `poolsize`.
    pub pool: Option<PoolRange>,
    /// Pods that wait with layers placed and imported, beside the generic ones.
    pub priming: Priming,
    /// Seconds that a deleted pod has to finish its calls. Default 90.
    pub termination_grace_period: Option<u32>,
    /// Hand a zip package to the runtime as one file rather than unpacked. A jar needs this.
    pub keeparchive: bool,
    /// The Secret with which to pull the runtime image.
    #[schemars(length(max = 253))]
    pub imagepullsecret: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("required" = ["max"], "x-kubernetes-validations" = rules(&[
    ("self.?min.orValue(0) <= self.max", "max cannot be below min"),
])))]
pub struct PoolRange {
    /// The fewest generic pods. Default 0.
    pub min: u32,
    /// The most, also for waiting calls.
    #[schemars(range(min = 1, max = 10000))]
    pub max: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Priming {
    /// The most primed pods; 0 turns priming off. Default 2, or 0 with a `poolsize` of 0.
    #[schemars(range(max = 1000))]
    pub pods: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("required" = ["image"]))]
pub struct Runtime {
    /// An image that serves Fission's runtime contract on port 8888.
    #[schemars(length(min = 1, max = 1024), pattern(r"^\S+$"))]
    pub image: String,
    /// A Kubernetes Container merged into the runtime container. Privilege and host access are
    /// refused.
    pub container: Option<Opaque>,
    /// A Kubernetes PodSpec merged into the pod; containers pair up by name. Privilege and host
    /// access are refused, and so is a ServiceAccount that is not labelled
    /// fissile.io/allow-functions=true.
    pub podspec: Option<Opaque>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Builder {
    /// The image that builds source packages.
    pub image: String,
    /// The build command of Packages that give none. Default: `/build`, or else `build` on the
    /// PATH.
    pub command: String,
    /// A Kubernetes Container merged into the builder container.
    pub container: Option<Opaque>,
    /// A Kubernetes PodSpec merged into the builder pod.
    pub podspec: Option<Opaque>,
    /// Seconds that a build may take. Default 900.
    #[serde(rename = "timeoutSeconds")]
    #[schemars(range(min = 1, max = 86400))]
    pub timeout_seconds: Option<u32>,
}

impl EnvironmentSpec {
    pub fn interface(&self) -> u32 {
        self.version.unwrap_or(DEFAULT_INTERFACE)
    }

    /// With no claims.
    pub fn pool_size(&self) -> u32 {
        if let Some(range) = self.pool {
            return range.min;
        }
        match (self.poolsize, self.version) {
            (Some(size), _) => size,
            // Fission's CLI means an empty pool by this.
            (None, Some(3)) => 0,
            (None, _) => DEFAULT_POOL_SIZE,
        }
    }

    pub fn primed_pods(&self) -> u32 {
        match self.priming.pods {
            Some(pods) => pods,
            None if self.pool.is_none() && self.pool_size() == 0 => 0,
            None => DEFAULT_PRIMED_PODS,
        }
    }

    pub fn grace_seconds(&self) -> u32 {
        self.termination_grace_period
            .unwrap_or(DEFAULT_GRACE_SECONDS)
    }

    /// Fields in use that have no effect.
    pub fn unsupported(&self) -> Vec<&'static str> {
        flagged(&[
            (
                "allowedFunctionsPerContainer",
                self.allowed_functions_per_container == "infinite",
            ),
            (
                "poolsize, beside pool",
                self.pool.is_some() && self.poolsize.is_some(),
            ),
        ])
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum EnvironmentPhase {
    #[default]
    Filling,
    Ready,
    Rolling,
    Degraded,
    Invalid,
}

/// What the operator last saw.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct EnvironmentStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// Filling or Ready; Rolling while a new template's pool fills; Degraded if pods cannot start;
    /// Invalid if the spec is refused.
    pub phase: Option<EnvironmentPhase>,
    /// Generic pods that can be claimed now.
    pub ready_pods: u32,
    /// The size that the pool is heading for.
    pub wanted_pods: u32,
    /// Why, if the pool sizes itself.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub sizing: String,
    /// Primed pods that can be claimed now, beside `readyPods`.
    pub primed_pods: u32,
    /// What they are primed with.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub primed: Vec<PrimedPods>,
    /// What the runtime has said that it can do, such as `layers` and `load`. Absent until a pod of
    /// it has started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub features: Option<Vec<String>>,
    /// The limits of a runtime that has none from this Environment or from its function.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub default_limits: BTreeMap<String, Quantity>,
    /// Ready, Supplying and FieldsSupported.
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PrimedPods {
    /// The names of the layers' Packages.
    pub layers: Vec<String>,
    /// How many pods are ready with them.
    pub pods: u32,
    /// How many imports each has made ahead.
    pub imports: u32,
    /// The memory that these pods' runtimes hold, in all.
    pub memory_mebibytes: u32,
    /// What cannot be done ahead, and why.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub problem: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_absent_poolsize_is_three_except_at_an_explicit_version_three() {
        let size = |version, poolsize| {
            EnvironmentSpec {
                version,
                poolsize,
                ..Default::default()
            }
            .pool_size()
        };
        assert_eq!(
            [
                size(None, None),
                size(Some(1), None),
                size(Some(2), None),
                size(Some(3), None)
            ],
            [3, 3, 3, 0]
        );
        assert_eq!([size(Some(1), Some(5)), size(None, Some(0))], [5, 0]);
    }
}
