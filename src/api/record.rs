//! FunctionServiceRecord: where a function runs. The operator writes it and routers watch it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    common::Problem, function::Executor, function_extras::Streaming, invocation::Invocation,
    kind::FormField, reason::Reason,
};
use crate::support::kubernetes::Key;

pub(super) const FORM: &[FormField] = &[FormField::new("revision", "Revision", "text")];

/// The Function's settings with their defaults filled in. Written by the operator.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "fission.io",
    version = "v1",
    kind = "FunctionServiceRecord",
    derive = "PartialEq",
    namespaced,
    category = "fissile"
)]
#[kube(
    shortname = "fsr",
    status = "RecordStatus",
    doc = "Where the Function of the same name runs, or with the name NAME.version, a FunctionVersion. Read-only."
)]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "Pods", type_ = "integer", json_path = ".status.servingPods"))]
#[kube(printcolumn(
    name = "Address",
    type_ = "string",
    json_path = ".status.endpoints[0].address"
))]
#[kube(printcolumn(name = "Revision", type_ = "string", json_path = ".status.revision"))]
#[serde(default, rename_all = "camelCase")]
pub struct FunctionServiceRecordSpec {
    /// The UID of the Function, or of the FunctionVersion.
    pub function_uid: String,
    /// In a version's record: the name of its Function.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub function_name: String,
    /// The FunctionVersion that its pods run, if they run one.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub version: String,
    /// The generation of the Function that this describes.
    pub function_generation: i64,
    /// The Function's resourceVersion when that generation was first seen.
    pub function_resource_version: String,
    /// How the function gets its pods.
    pub executor: Executor,
    /// Whether it moves between the pool and a Deployment by itself.
    pub hybrid: bool,
    /// The revision that new pods get. Empty while the Function does not resolve.
    pub revision: String,
    /// The reason for which no new pod can be had, if there is one. Callers see it.
    pub obstacle: String,
    /// Whether calls go to the Service address rather than to pods.
    pub via_service: bool,
    /// The most calls on one pod at once; 0 for no limit.
    pub requests_per_pod: u32,
    /// The most calls that may share a pod which has room for them; 0 for no sharing.
    pub max_requests_per_pod: u32,
    /// The most pods of one revision.
    pub concurrency: u32,
    /// Whether a pod serves one call only.
    pub once_only: bool,
    /// Pods that are started, and kept, without any call.
    pub min_pods: u32,
    /// Pods that are spared when idle.
    pub retain_pods: u32,
    /// Seconds that a call may take.
    pub function_timeout: u32,
    /// Seconds that loading may take.
    pub specialization_timeout: u32,
    /// Seconds without a call after which a pod is removed.
    pub idle_timeout: u32,
    /// The bounds of a streaming function.
    pub streaming: Option<Streaming>,
    /// Its settings for asynchronous calls, if it has opted in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub invocation: Option<Invocation>,
}

impl FunctionServiceRecord {
    /// Whether it is a FunctionVersion's, and not a Function's own.
    pub fn is_of_version(&self) -> bool {
        !self.spec.function_name.is_empty()
    }

    pub fn function(&self) -> Key {
        let key = Key::of(&self.metadata);
        if self.is_of_version() {
            key.sibling(&self.spec.function_name)
        } else {
            key
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RecordPhase {
    #[default]
    Cold,
    Starting,
    Serving,
    Draining,
}

/// Changes when the set of endpoints does, never per call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RecordStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// Cold with no pod; Starting while the first one loads; Serving; Draining while the last ones
    /// finish.
    pub phase: RecordPhase,
    /// The revision that answers calls.
    pub revision: String,
    /// How many endpoints take calls.
    pub serving_pods: u32,
    /// The IP address and port of the function's Service, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_address: Option<String>,
    /// The function's pods.
    pub endpoints: Vec<Endpoint>,
    /// How the newest pod started. This outlives the pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_start: Option<Start>,
    /// Why the revision in the spec does not load, if it does not.
    pub load_failure: Option<Problem>,
    /// The last few pods that failed, oldest first. This outlives the pods.
    pub failures: Vec<Failure>,
    /// Ready.
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Start {
    /// `primed`: the pod had its layers, and had imported from them. `layers`: it had only placed
    /// them. `generic`: it was a plain pool pod. `new`: a pod had to start first.
    pub kind: StartKind,
    /// Microseconds spent on getting a running pod.
    pub pod_micros: u32,
    /// Microseconds spent on placing the code and the layers.
    pub fetch_micros: u32,
    /// Microseconds that the runtime took to load the code.
    pub load_micros: u32,
    /// Why the function's layers are not imported ahead, if something keeps them from it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub not_primed: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum StartKind {
    Primed,
    Layers,
    #[default]
    Generic,
    New,
}

impl StartKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Primed => "primed",
            Self::Layers => "layers",
            Self::Generic => "generic",
            Self::New => "new",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Endpoint {
    /// The pod's name.
    pub pod: String,
    /// The pod's UID.
    pub uid: String,
    /// The IP address and port of its runtime.
    pub address: String,
    /// The zone of its node, if that has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// The revision that it runs.
    pub revision: String,
    /// The executor that made it.
    pub executor: Executor,
    /// Serving, or Draining while it finishes its calls and takes no new one.
    pub state: EndpointState,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum EndpointState {
    Serving,
    #[default]
    Draining,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Failure {
    /// When it was recorded.
    pub time: Option<Time>,
    /// The pod's name.
    pub pod: String,
    /// The revision that it ran.
    pub revision: String,
    /// One word, such as LoadFailed, OOMKilled, RuntimeExited or Unresponsive.
    pub reason: Reason,
    /// The cause.
    pub message: String,
    /// The runtime's exit code, if it exited.
    pub exit_code: Option<i32>,
    /// The end of its log: at most 2 KiB.
    pub log_tail: String,
}
