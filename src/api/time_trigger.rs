//! TimeTrigger: calls on a schedule.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    function_reference::FunctionReference,
    http_trigger::METHODS,
    kind::FormField,
    trigger::{Delivery, TriggerPhase},
};

/// Condition: the spec is valid, and has a next tick.
pub const SCHEDULED: &str = "Scheduled";
/// A tick that could not be run in time is still run until it is this late, unless a later one has
/// come.
pub const LATENESS: Duration = Duration::from_secs(600);

pub(super) const FORM: &[FormField] = &[FormField::new("cron", "Schedule", "text")];

/// When to call which function.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "fission.io",
    version = "v1",
    kind = "TimeTrigger",
    namespaced,
    category = "fissile"
)]
#[kube(
    status = "TimeTriggerStatus",
    doc = "Calls a Function in the same namespace on a schedule."
)]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "Cron", type_ = "string", json_path = ".spec.cron"))]
#[kube(printcolumn(
    name = "Function",
    type_ = "string",
    json_path = ".spec.functionref.name"
))]
#[kube(printcolumn(name = "Last", type_ = "string", json_path = ".status.lastRun.result"))]
#[kube(printcolumn(name = "Next", type_ = "string", json_path = ".status.nextRun"))]
#[kube(printcolumn(
    name = "Reason",
    type_ = "string",
    json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
))]
#[serde(default)]
#[schemars(extend("required" = ["cron", "functionref"]))]
pub struct TimeTriggerSpec {
    /// Five fields, or six with the seconds first; or a word such as `@daily` or `@every 90s`. It
    /// is read in UTC unless it starts with a zone, as in `CRON_TZ=Europe/Paris 30 8 * * MON-FRI`.
    #[schemars(length(max = 1024))]
    pub cron: String,
    /// The function to call.
    pub functionref: FunctionReference,
    /// The call's method. Default POST.
    #[schemars(extend("enum" = [[""].as_slice(), &METHODS].concat()))]
    pub method: String,
    /// The path, and any query, that the function sees. Default `/`.
    #[schemars(length(max = 2048))]
    pub subpath: String,
}

/// What the operator last saw.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TimeTriggerStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// Invalid if the spec is refused; Waiting for its function; Active.
    pub phase: Option<TriggerPhase>,
    /// The schedule that nextRun comes from.
    pub cron: String,
    /// The next tick.
    pub next_run: Option<Time>,
    /// The last tick that was taken up.
    pub last_run: Option<Delivery>,
    /// The operator process that took it up.
    pub runner: String,
    /// Ticks that were left out, because no operator led or the run before still went on.
    pub missed_runs: i64,
    /// Ready, Scheduled and Delivering.
    pub conditions: Vec<Condition>,
}
