//! WorkflowRun: starts one run of a Workflow, and shows how it does.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::kind::FormField;

/// Condition: the run has started.
pub const ACCEPTED: &str = "Accepted";
/// An annotation: any value cancels the run.
pub const CANCEL: &str = "fission.io/cancel-requested";

/// An annotation: the UID that it had when it started. A restore gives it another, and no status.
pub const STARTED_AS: &str = "fissile.io/started-as";

pub(super) const FORM: &[FormField] = &[FormField::new("workflowRef", "Workflow", "text")];

/// It is read once, as the run starts.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "fission.io",
    version = "v1",
    kind = "WorkflowRun",
    namespaced,
    category = "fissile",
    status = "RunStatus",
    doc = "Starts one run of a Workflow. Runs that a trigger or `fissile run` starts have no such object."
)]
#[kube(printcolumn(name = "Workflow", type_ = "string", json_path = ".spec.workflowRef"))]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(
    name = "State",
    type_ = "string",
    json_path = ".status.activeStates[0]"
))]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct WorkflowRunSpec {
    /// The name of the Workflow.
    pub workflow_ref: String,
    /// A note, which Fission's CLI writes.
    pub workflow_generation: i64,
    /// The first document: any JSON, of at most 256 KiB.
    #[schemars(schema_with = "any_json")]
    pub input: Option<Value>,
}

fn any_json(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-preserve-unknown-fields": true})
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    Cancelled,
    TimedOut,
}

impl Phase {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Pending | Self::Running)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct RunStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// Pending, Running, Succeeded, Failed, Cancelled or TimedOut.
    pub phase: Phase,
    /// The state that it is in.
    pub active_states: Vec<String>,
    /// When it started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Time>,
    /// When it ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Time>,
    /// The last document, up to 64 KiB.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_json")]
    pub output: Option<Value>,
    /// In place of a larger one: the command that prints it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub output_ref: String,
    /// The type of the error that ended it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub error_type: String,
    /// The error's cause, as JSON, cut at 1024 bytes.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub cause: String,
    /// The last 20 events.
    pub recent_events: Vec<EventSummary>,
    /// Accepted.
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct EventSummary {
    /// Its number, from 1.
    pub seq: i64,
    /// What happened, such as StepSucceeded.
    #[serde(rename = "type")]
    pub type_: String,
    /// In which state.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub state: String,
    /// In which attempt of that visit.
    pub attempt: u32,
    /// When.
    pub at: Option<Time>,
    /// The type of its error.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub note: String,
}
