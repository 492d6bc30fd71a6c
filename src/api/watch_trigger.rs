//! KubernetesWatchTrigger: calls for changes to objects.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    function_reference::FunctionReference,
    kind::FormField,
    schema::NAME,
    trigger::{Delivery, TriggerPhase},
};

/// Condition: the watch is open.
pub const SUBSCRIBED: &str = "Subscribed";

pub(super) const FORM: &[FormField] = &[FormField::new("type", "Kind", "text")];

/// Which objects to tell which function about.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "fission.io",
    version = "v1",
    kind = "KubernetesWatchTrigger",
    namespaced,
    category = "fissile"
)]
#[kube(
    status = "WatchStatus",
    doc = "Calls a Function for each change to objects in the same namespace."
)]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "Type", type_ = "string", json_path = ".spec.type"))]
#[kube(printcolumn(
    name = "Function",
    type_ = "string",
    json_path = ".spec.functionref.name"
))]
#[kube(printcolumn(
    name = "Last",
    type_ = "string",
    json_path = ".status.lastDelivery.result"
))]
#[kube(printcolumn(
    name = "Reason",
    type_ = "string",
    json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
))]
#[serde(default)]
#[schemars(extend("required" = ["type", "functionref"]))]
pub struct KubernetesWatchTriggerSpec {
    /// Optional. If given, it must be the trigger's own namespace.
    #[schemars(length(max = 63))]
    pub namespace: String,
    /// A namespaced kind, as kubectl takes it: `pod`, `Ingress`, `certificates.cert-manager.io`.
    /// Any but pod, service, replicationcontroller, job, deployment and configmap needs
    /// `serviceAccountName`.
    #[serde(rename = "type")]
    #[schemars(length(max = 381))]
    pub type_: String,
    /// The kind's group and version, such as `cert-manager.io/v1`. Default: the preferred version
    /// of the group that has the kind.
    #[serde(rename = "apiVersion")]
    #[schemars(length(max = 317))]
    pub api_version: String,
    /// The ServiceAccount of this namespace as which the objects are read. It must be labelled
    /// `fissile.io/allow-functions=true`, and be allowed to list and watch them.
    #[serde(rename = "serviceAccountName")]
    #[schemars(length(max = 253), pattern(NAME))]
    pub service_account_name: String,
    /// Only objects that have all of these labels.
    pub labelselector: Option<BTreeMap<String, String>>,
    /// The function to call.
    pub functionref: FunctionReference,
    /// Describe each call in the headers of a binary-mode CloudEvent.
    #[serde(rename = "cloudEvents")]
    pub cloud_events: bool,
}

/// What the operator last saw.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct WatchStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// Invalid if the spec is refused; Waiting for its function or the API server; Active.
    pub phase: Option<TriggerPhase>,
    /// How far events have been delivered.
    pub checkpoint: Option<Checkpoint>,
    /// The last event's call.
    pub last_delivery: Option<Delivery>,
    /// The last call that failed.
    pub last_failure: Option<Delivery>,
    /// When this was written.
    pub updated: Option<Time>,
    /// Ready, Subscribed and Delivering.
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Checkpoint {
    /// The kind and selector that it is for.
    pub scope: String,
    /// Changes up to this resource version have been delivered, or are held.
    pub resource_version: String,
    /// Objects created before this have been announced. Absent until those that were there at first
    /// have been.
    pub time: Option<Time>,
    /// The objects that existed then, each as `NAME UID`. By these, deletions that the API server
    /// has forgotten are found. Absent if there are too many to list here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub objects: Option<Vec<String>>,
    /// Events that failed and are being tried again, and the later events of the same objects.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub held: Vec<WatchedEvent>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct WatchedEvent {
    /// ADDED, MODIFIED or DELETED.
    #[serde(rename = "type")]
    pub type_: EventType,
    /// The object's name.
    pub name: String,
    /// The object's UID.
    pub uid: String,
    /// The resource version of the change.
    pub resource_version: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum EventType {
    Added,
    #[default]
    Modified,
    Deleted,
}

impl EventType {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Added => "ADDED",
            Self::Modified => "MODIFIED",
            Self::Deleted => "DELETED",
        }
    }
}
