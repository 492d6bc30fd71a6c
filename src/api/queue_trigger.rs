//! MessageQueueTrigger: calls for messages.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    common::Opaque,
    function_reference::FunctionReference,
    kind::FormField,
    retry::Retry,
    schema::NAME,
    trigger::{Delivery, TriggerPhase},
};

/// Condition: the consumer has subscribed, and reaches the broker.
pub const BINDING_READY: &str = "BindingReady";

pub(super) const FORM: &[FormField] = &[FormField::new("topic", "Topic", "text")];

/// Which messages go to which function.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "fission.io",
    version = "v1",
    kind = "MessageQueueTrigger",
    namespaced,
    category = "fissile"
)]
#[kube(
    status = "QueueStatus",
    doc = "Calls a Function in the same namespace for the messages of Kafka, NATS JetStream, RabbitMQ, Amazon SQS or Redis."
)]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "Topic", type_ = "string", json_path = ".spec.topic"))]
#[kube(printcolumn(
    name = "Function",
    type_ = "string",
    json_path = ".spec.functionref.name"
))]
#[kube(printcolumn(name = "Lag", type_ = "integer", json_path = ".status.lag"))]
#[kube(printcolumn(
    name = "Reason",
    type_ = "string",
    json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
))]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["topic", "functionref"]))]
pub struct MessageQueueTriggerSpec {
    /// `kafka` (the default), `nats-jetstream`, `rabbitmq`, `aws-sqs-queue`, `redis` for a list, or
    /// `redis-streams`.
    #[schemars(length(max = 63))]
    pub message_queue_type: String,
    /// The topic, subject, queue, list or stream to read.
    #[schemars(length(max = 1024))]
    pub topic: String,
    /// The function to call.
    pub functionref: FunctionReference,
    /// Where the function's answers go. Default: nowhere.
    #[schemars(length(max = 1024))]
    pub resp_topic: String,
    /// Where a message goes once its last try has failed. Default: `fissile-failed.NAMESPACE.NAME`,
    /// which is made when it is first needed.
    #[schemars(length(max = 1024))]
    pub error_topic: String,
    /// How often a call that failed is tried again. Calls that did not reach the function do not
    /// count.
    pub max_retries: u32,
    /// The delays between those attempts. Without it they grow from 0.1 s to 5 s.
    pub retry: Option<Retry>,
    /// Deliver several messages in one call, in the form of Lambda's SQS event.
    pub batch: Option<BatchSpec>,
    /// Describe each call in the headers of a binary-mode CloudEvent.
    pub cloud_events: bool,
    /// The Content-Type of messages that have none. Default application/json.
    #[schemars(length(max = 1024))]
    pub content_type: String,
    /// The broker's address and other settings, under the names that KEDA's connectors use.
    pub metadata: Option<BTreeMap<String, String>>,
    /// A Secret with more such settings: credentials and certificates.
    #[schemars(length(max = 253), pattern(NAME))]
    pub secret: String,
    /// Optional. Either way the consumer is Fissile's own.
    #[schemars(extend("enum" = ["", "fission", "keda"]))]
    pub mqtkind: String,
    /// The most calls at once, unless metadata has `concurrent` or the broker is NATS. 0
    /// or absent means 100.
    pub max_replica_count: Option<u32>,
    /// Stored, but there is always one consumer pod.
    pub min_replica_count: Option<u32>,
    /// Stored, but messages are taken as they come.
    pub polling_interval: Option<u32>,
    /// Stored, but the consumer pod stays.
    pub cooldown_period: Option<u32>,
    /// The consumer pod's nodeSelector, tolerations, affinity, runtimeClassName and
    /// imagePullSecrets, and its one container's resources. A namespace's triggers share a pod if
    /// they agree in this.
    pub podspec: Option<Opaque>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BatchSpec {
    /// The most messages in one call. Default 10.
    #[schemars(range(min = 1, max = 1000))]
    pub size: Option<u32>,
    /// How long a message waits for others, at most `5m`. Default: it goes with those that are there.
    #[schemars(length(max = 32))]
    pub wait: String,
}

/// What the operator last saw.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct QueueStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// Invalid if the spec is refused; Waiting for its function, consumer or broker; Active.
    pub phase: Option<TriggerPhase>,
    /// Messages that have yet to be acknowledged. Absent while that is not known.
    pub lag: Option<i64>,
    /// The last message's call.
    pub last_delivery: Option<Delivery>,
    /// The last message whose every try failed, and what became of it.
    pub last_failure: Option<Delivery>,
    /// When this was written.
    pub updated: Option<Time>,
    /// Ready, BindingReady, Delivering and FieldsSupported.
    pub conditions: Vec<Condition>,
}
