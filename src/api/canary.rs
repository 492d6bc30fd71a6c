//! CanaryConfig: moves a route's calls to a new function, step by step.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use super::shift::OUTCOME;
use super::{kind::FormField, schema::NAME, shift::Shift, steps::Steps};

pub(super) const FORM: &[FormField] = &[
    FormField::new("trigger", "HTTPTrigger", "text"),
    FormField::new("newfunction", "New function", "text"),
];

/// Which route to move, and how carefully. An edit starts it again.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "fission.io",
    version = "v1",
    kind = "CanaryConfig",
    namespaced,
    category = "fissile"
)]
#[kube(
    status = "CanaryStatus",
    doc = "Moves an HTTPTrigger's calls to a new Function, and back if too many fail."
)]
#[kube(printcolumn(name = "Status", type_ = "string", json_path = ".status.status"))]
#[kube(printcolumn(name = "Trigger", type_ = "string", json_path = ".spec.trigger"))]
#[kube(printcolumn(name = "New", type_ = "string", json_path = ".spec.newfunction"))]
#[kube(printcolumn(name = "Percent", type_ = "integer", json_path = ".status.percent"))]
#[kube(printcolumn(
    name = "Reason",
    type_ = "string",
    json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
))]
#[serde(default)]
#[schemars(extend("required" = ["trigger", "newfunction", "oldfunction"]))]
pub struct CanaryConfigSpec {
    /// The HTTPTrigger. Its spec is left as it is.
    #[schemars(length(min = 1, max = 253), pattern(NAME))]
    pub trigger: String,
    /// The Function, FunctionAlias or FunctionVersion that is to get the calls.
    #[schemars(length(min = 1, max = 253), pattern(NAME))]
    pub newfunction: String,
    /// The one that has them now. If that is a version of the alias which the trigger names, all
    /// calls to the alias are moved.
    #[schemars(length(min = 1, max = 253), pattern(NAME))]
    pub oldfunction: String,
    /// The percentage of the two's calls that each step moves. Default 20.
    #[schemars(range(min = 1, max = 100))]
    pub weightincrement: Option<u32>,
    /// The least that a step lasts. Default 2m.
    #[schemars(length(max = 63))]
    pub duration: String,
    /// The percentage of the new function's calls in a step that may be answered with 400 or above.
    /// Default 10.
    #[schemars(range(max = 100))]
    pub failurethreshold: Option<u32>,
    /// Optional; `status-code` is the only type.
    #[serde(rename = "failureType")]
    #[schemars(extend("enum" = ["", "status-code"]))]
    pub failure_type: String,
    /// The calls that the new function must get before a step ends. Default 20.
    #[schemars(range(min = 1))]
    pub minsamples: Option<u32>,
}

impl CanaryConfigSpec {
    pub fn steps(&self) -> Steps {
        Steps {
            weightincrement: self.weightincrement,
            duration: self.duration.clone(),
            failurethreshold: self.failurethreshold,
            minsamples: self.minsamples,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum CanaryPhase {
    #[default]
    Pending,
    Succeeded,
    Failed,
    Aborted,
}

/// What the operator last saw.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CanaryStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// pending; succeeded; failed if it has rolled back; aborted if the trigger's own weights were
    /// edited meanwhile.
    pub status: CanaryPhase,
    /// The new function's percentage of the two's calls.
    pub percent: u32,
    /// The trigger's live weights. Absent until it has begun.
    pub live: Option<Shift>,
    /// The UID of the trigger or alias that they are for.
    pub trigger_uid: String,
    /// When they last changed.
    pub since: Option<Time>,
    /// The new function's calls in the last step that was judged.
    pub calls: i64,
    /// Those of them that failed.
    pub errors: i64,
    /// Ready, which is true once it has succeeded.
    pub conditions: Vec<Condition>,
}
