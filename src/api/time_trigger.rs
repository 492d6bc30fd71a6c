//! TimeTrigger: calls on a schedule.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, MicroTime, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    function_reference::FunctionReference,
    http_trigger::METHODS,
    kind::FormField,
    retry::Retry,
    trigger::{DeliveryResult, TriggerPhase},
};

/// Condition: the spec is valid, and its schedule has a next tick.
pub const SCHEDULED: &str = "Scheduled";
/// An annotation that asks for one run: the time at which to start it, in RFC 3339.
pub const RUN_AT: &str = "fissile.io/run-at";
/// Condition, while there is a [`RUN_AT`]: its run has begun.
pub const REQUEST_ACCEPTED: &str = "RequestAccepted";
/// How many runs a status holds.
pub const KEPT_RUNS: usize = 10;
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
    /// Describe each call in the headers of a binary-mode CloudEvent.
    #[serde(rename = "cloudEvents")]
    pub cloud_events: bool,

    /// The call's method. Default POST.
    #[schemars(extend("enum" = [[""].as_slice(), &METHODS].concat()))]
    pub method: String,
    /// The path, and any query, that the function sees. Default `/`.
    #[schemars(length(max = 2048))]
    pub subpath: String,
    /// While true, the schedule starts no run. Ticks that fall in the pause are not run later.
    pub suspend: bool,
    /// Repeats a call that has failed, until the next tick. Default: each run has one attempt.
    pub retry: Option<Retry>,
}

/// What the operator last saw.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TimeTriggerStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// Invalid if the spec is refused; Waiting for its function; Active; Suspended.
    pub phase: Option<TriggerPhase>,
    /// The schedule that nextRun comes from.
    pub cron: String,
    /// The next tick. Absent while the timer is suspended.
    pub next_run: Option<Time>,
    /// The newest run.
    pub last_run: Option<TimerRun>,
    /// Up to nine runs before that one, newest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub previous_runs: Vec<TimerRun>,
    /// The operator process that made the last attempt.
    pub runner: String,
    /// The last time in the annotation `fissile.io/run-at` for which a run was started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_request: Option<Time>,
    /// Ticks that were left out, because no operator led or the run before still went on.
    pub missed_runs: i64,
    /// Ready, Scheduled, Delivering and RequestAccepted.
    pub conditions: Vec<Condition>,
}

impl TimeTriggerStatus {
    /// Newest first.
    pub fn runs(&self) -> impl Iterator<Item = &TimerRun> {
        self.last_run.iter().chain(&self.previous_runs)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TimerRun {
    /// When it was due.
    pub time: Option<Time>,
    /// It is Running between attempts too. Interrupted means that the operator stopped during a
    /// call, so the function may or may not have run.
    pub result: DeliveryResult,
    /// What the last attempt was answered, or what went wrong.
    pub message: String,
    /// Whether the annotation `fissile.io/run-at` asked for it.
    pub manual: bool,
    /// How many attempts have begun.
    pub attempts: u32,
    /// The last attempt's request id, for `fissile logs --request-id`. Empty if no router answered.
    pub request_id: String,
    /// When the first attempt began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<MicroTime>,
    /// From then until the last attempt ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_millis: Option<i64>,
    /// Between attempts: when the next begins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_time: Option<MicroTime>,
}

impl TimerRun {
    /// Whether an attempt has begun and not ended.
    pub fn is_calling(&self) -> bool {
        self.result == DeliveryResult::Running && self.retry_time.is_none()
    }
}
