//! FunctionAlias: a name for one version of a function, or for two that share its calls.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    function_extras::Sticky,
    function_reference::{WHOLE_WEIGHT, Weights},
    kind::FormField,
    schema::{DIGEST, NAME, rules, set},
    shift::{OUTCOME, Shift},
    target,
};
use crate::support::kubernetes::{Key, annotation};

/// Condition: calls go where the spec says.
pub const RESOLVED: &str = "Resolved";

pub(super) const FORM: &[FormField] = &[
    FormField::new("functionName", "Function", "text"),
    FormField::new("version", "Version", "text"),
];

/// The versions that are to get the alias's calls.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "fission.io",
    version = "v1",
    kind = "FunctionAlias",
    plural = "functionaliases",
    namespaced,
    category = "fissile",
    shortname = "fnalias"
)]
#[kube(
    status = "AliasStatus",
    doc = "A name that triggers call, and that you move from one FunctionVersion to another."
)]
#[kube(printcolumn(name = "Function", type_ = "string", json_path = ".spec.functionName"))]
#[kube(printcolumn(
    name = "Serving",
    type_ = "string",
    json_path = ".status.resolvedVersion"
))]
#[kube(printcolumn(
    name = "Reason",
    type_ = "string",
    json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
))]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
#[schemars(extend("required" = ["functionName"], "x-kubernetes-validations" = rules(&[
    (&format!("{} != {}", set("version"), set("packageDigest")),
     "give either version or packageDigest"),
    (&format!("!has(self.weight) || {}", set("secondaryVersion")),
     "weight needs secondaryVersion"),
    (&format!("!{} || self.secondaryVersion != self.?version.orValue('')", set("secondaryVersion")),
     "secondaryVersion must be another than version"),
])))]
pub struct FunctionAliasSpec {
    /// The Function.
    #[schemars(length(min = 1, max = 253), pattern(NAME))]
    pub function_name: String,
    /// The name of one of its FunctionVersions.
    #[schemars(length(max = 253), pattern(NAME))]
    pub version: String,
    /// In place of `version`: the newest version whose code has this digest. It may come later.
    #[schemars(pattern(DIGEST))]
    pub package_digest: String,
    /// The percentage of the calls that go to that version. Default 100.
    #[schemars(range(max = 100))]
    pub weight: Option<u32>,
    /// The version that gets the rest.
    #[schemars(length(max = 253), pattern(NAME))]
    pub secondary_version: String,
    /// Calls with the same key go to the same version. Default: the Function's `state.sticky`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sticky: Option<Sticky>,
    /// An object may have been stored before its kind had a schema, and must lose nothing.
    #[serde(flatten)]
    #[schemars(skip)]
    pub unknown: Map<String, Value>,
}

/// Where calls go now. Routers read this, and not the spec.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AliasStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// The version that serves; of two, the first.
    pub resolved_version: String,
    #[serde(flatten)]
    pub routing: AliasRouting,
    /// Goes up whenever routers have something to learn.
    pub epoch: i64,
    /// Versions that get a pod, and then calls.
    pub loading: Vec<String>,
    /// The weights that a CanaryConfig has put in the place of the spec's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub canary: Option<Shift>,
    /// The last 10 versions that it has left, oldest first.
    pub history: Vec<FormerTarget>,
    /// Ready, Resolved and FieldsSupported; and EnvDrift and ConfigDrift, as its version has them.
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AliasRouting {
    /// The Function whose versions serve.
    pub function_name: String,
    /// Each version's share of the calls, relative to the sum.
    pub weights: Weights,
    /// What ties a caller to one of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sticky: Option<Sticky>,
    /// Names the canary's step for which routers count calls.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub step: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct FormerTarget {
    /// The version's name.
    pub version: String,
    /// Its digest.
    pub package_digest: String,
    /// When the alias left it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub switched_at: Option<Time>,
}

impl FunctionAliasSpec {
    /// The weights, given the version that the spec names first.
    pub fn weights(&self, primary: &str) -> Weights {
        let mut weights = Weights::from([(primary.to_owned(), WHOLE_WEIGHT)]);
        if !self.secondary_version.is_empty() && self.secondary_version != primary {
            let share = self.weight.map_or(WHOLE_WEIGHT, i64::from);
            weights.insert(primary.to_owned(), share);
            weights.insert(self.secondary_version.clone(), WHOLE_WEIGHT - share);
        }
        weights
    }

    /// The weights as they are written. A digest stands for itself.
    pub fn own_weights(&self) -> Weights {
        match self.version.as_str() {
            "" => self.weights(&self.package_digest),
            version => self.weights(version),
        }
    }
}

impl FunctionAlias {
    pub fn function(&self) -> Key {
        Key::of(&self.metadata).sibling(&self.spec.function_name)
    }

    /// What a caller names to reach it.
    pub fn target(&self) -> Key {
        let key = Key::of(&self.metadata);
        key.sibling(&target::qualified(&self.spec.function_name, &key.name))
    }

    /// As [`HTTPTrigger::shift`](super::http_trigger::HTTPTrigger::shift).
    pub fn shift(&self) -> Option<Shift> {
        let shift = match &self.status {
            Some(status) => status.canary.clone(),
            None => serde_json::from_str(annotation(&self.metadata, OUTCOME)).ok(),
        };
        shift.filter(|shift| shift.base == self.spec.own_weights())
    }
}
