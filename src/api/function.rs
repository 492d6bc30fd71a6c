//! Function: code, the Environment that runs it, and how it scales.

use k8s_openapi::{
    api::core::v1::{EnvFromSource, EnvVarSource},
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use super::strategy::{ExecutionStrategy, Executor, InvokeStrategy};
use super::{
    common::{Opaque, Reference, Resources, flagged},
    function_extras::{ProvisionedConcurrency, State, Streaming, Tool, Versioning},
    invocation::Invocation,
    kind::FormField,
    schema::{NAME, rules, set},
};

/// Condition, with a Deployment: false if the HPA cannot do its job.
pub const SCALABLE: &str = "Scalable";
/// Condition: false while every recent call has failed by the function's own fault.
pub const ANSWERING: &str = "Answering";
/// Condition, with provisioned windows: false if one is invalid.
pub const SCHEDULED: &str = "Scheduled";
/// Condition, shown only while it is false: `versioning` can publish the spec.
pub const PUBLISHED: &str = "Published";
/// An annotation: `true` has every revision loaded at once, and holds back Ready until it has.
pub const VERIFY: &str = "fissile.io/verify";
/// An annotation: `service` sends calls through the function's Service, as a mesh needs; `pods`,
/// straight to its pods.
pub const ROUTING: &str = "fissile.io/routing";

const LEARNED: &str = "learned";

// The defaults that the fields' descriptions promise.
const DEFAULT_TIMEOUT_SECONDS: u32 = 60;
const DEFAULT_SPECIALIZATION_SECONDS: u32 = 120;
const DEFAULT_IDLE_SECONDS: u32 = 120;
const DEFAULT_MAX_PODS: u32 = 500;

pub(super) const FORM: &[FormField] = &[
    FormField::new("environment.name", "Environment", "text"),
    FormField::new("code", "Code", "text"),
    FormField::new("functionTimeout", "Timeout", "number"),
    FormField::new("idletimeout", "Idle timeout", "number"),
];

/// What to run, and how.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "fission.io",
    version = "v1",
    kind = "Function",
    derive = "PartialEq",
    namespaced,
    category = "fissile",
    shortname = "fn"
)]
#[kube(
    status = "FunctionStatus",
    doc = "Code that runs on demand. Give it an HTTPTrigger to call it."
)]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(
    name = "Environment",
    type_ = "string",
    json_path = ".spec.environment.name"
))]
#[kube(printcolumn(name = "Executor", type_ = "string", json_path = ".status.executor"))]
#[kube(printcolumn(
    name = "Reason",
    type_ = "string",
    json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
))]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = spec_rules()))]
pub struct FunctionSpec {
    /// The Environment that runs the code.
    pub environment: Reference,
    /// Source as plain text, at most 262,144 characters. Use this or `package.packageref`.
    #[schemars(length(max = 262_144))]
    pub code: String,
    /// The Package that holds the code, and the entry point.
    pub package: FunctionPackage,
    /// Packages of dependencies, in the Function's namespace. An earlier one wins over a later one,
    /// and the function's own code over all.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 5))]
    pub layers: Option<Vec<LayerReference>>,
    /// Secrets whose keys appear as files under /secrets/NAMESPACE/NAME/. A change of content is a
    /// new revision.
    #[schemars(length(max = 64))]
    pub secrets: Option<Vec<Mount>>,
    /// ConfigMaps whose keys appear as files under /configs/NAMESPACE/NAME/. A change of content is
    /// a new revision.
    #[schemars(length(max = 64))]
    pub configmaps: Option<Vec<Mount>>,
    /// Environment variables.
    #[schemars(length(max = 128), extend("x-kubernetes-validations" = rules(&[
        ("self.all(a, self.exists_one(b, a.name == b.name))", "each variable may be set once"),
    ])))]
    pub env: Option<Vec<Variable>>,
    /// Secrets and ConfigMaps whose keys become environment variables.
    #[schemars(length(max = 64), extend("x-kubernetes-validations" = rules(&[
        ("self.all(e, has(e.secretRef) != has(e.configMapRef))",
            "each entry needs one of secretRef and configMapRef"),
    ])))]
    pub env_from: Option<Vec<EnvFromSource>>,
    /// CPU and memory, overriding the Environment's one by one.
    pub resources: Resources,
    /// The executor and its scale. Default: the warm pool.
    #[serde(rename = "InvokeStrategy")]
    pub invoke_strategy: InvokeStrategy,
    /// Seconds that one call may take. 0 or absent means 60.
    pub function_timeout: u32,
    /// Seconds without a call after which a pod is removed. Absent means 120; 0 means at once.
    pub idletimeout: Option<u32>,
    /// On the pool: `learned` times a pod's removal, and its return, by the function's own history
    /// of calls. Default `fixed`, which is `idletimeout` alone.
    #[schemars(extend("enum" = ["", "fixed", "learned"]))]
    pub idle_policy: String,
    /// For poolmgr and hybrid: the most pods at once. 0 or absent means 500.
    pub concurrency: u32,
    /// For poolmgr and hybrid: the most calls on one pod at once. 0 or absent means 1.
    pub requests_per_pod: u32,
    /// For poolmgr and hybrid: rather than wait for a new pod, up to this many calls share one that
    /// has CPU and memory to spare. 0 or absent keeps `requestsPerPod` exact.
    #[schemars(range(max = 10000))]
    pub max_requests_per_pod: u32,
    /// On the pool: give every call a pod of its own, and delete it afterwards.
    pub once_only: bool,
    /// On the pool: how many specialized pods to spare when idle. It starts none.
    pub retain_pods: u32,
    /// container: a Kubernetes PodSpec with one container that has one port.
    pub podspec: Option<Opaque>,
    /// Bounds a call by silence and total duration, in place of `functionTimeout`.
    pub streaming: Option<Streaming>,
    /// Lets callers of its routes ask for an asynchronous call, and says how those are repeated. `{}`
    /// takes the defaults.
    pub invocation: Option<Invocation>,
    /// On the pool: pods to keep specialized before any call.
    pub provisioned_concurrency: Option<ProvisionedConcurrency>,
    /// When FunctionVersions are published, and how many are kept. Default: none is published
    /// but by `fissile deploy` or by hand.
    pub versioning: Option<Versioning>,
    /// Stored, but MCP tools are not implemented.
    pub tool: Option<Tool>,
    /// Only `sticky` has an effect: the state service is not implemented.
    pub state: Option<State>,
}

fn spec_rules() -> Value {
    let executor = "self.?InvokeStrategy.?ExecutionStrategy.?ExecutorType.orValue('')";
    let container = format!("{executor} == 'container'");
    let environment = set("environment.name");
    let code = set("code");
    // `package` is a reserved word in CEL.
    let package = set("__package__.packageref.name");
    rules(&[
        (
            &format!("{container} || {environment}"),
            "environment.name is required",
        ),
        (
            &format!("{container} || {code} || {package}"),
            "give the source in code, or a Package in package.packageref.name",
        ),
        (
            &format!("!({code} && {package})"),
            "give either code or package.packageref.name, not both",
        ),
        (
            &format!("!({container}) || has(self.podspec)"),
            "the container executor needs a podspec",
        ),
        (
            &format!("!({container}) || !{code}"),
            "the container executor runs an image, so it takes no code",
        ),
        (
            &format!("{executor} != 'hybrid' || !self.?onceOnly.orValue(false)"),
            "a hybrid function's pods serve many calls, so it cannot be onceOnly",
        ),
    ])
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FunctionPackage {
    /// The Package. Its current content is always followed.
    pub packageref: PackageReference,
    /// The entry point, in the runtime's own spelling, such as `app.handler`. It applies to `code`
    /// too.
    #[serde(rename = "functionName")]
    #[schemars(length(max = 1024))]
    pub function_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PackageReference {
    /// The Package's name.
    #[schemars(length(max = 253), pattern(NAME))]
    pub name: String,
    /// Optional. If given, it must be the Function's own namespace.
    #[schemars(length(max = 63))]
    pub namespace: String,
    /// Written by Fission's CLI. As in Fission, it pins nothing.
    pub resourceversion: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("required" = ["name"]))]
pub struct LayerReference {
    /// The Package's name. Its current content is always followed.
    #[schemars(length(min = 1, max = 253), pattern(NAME))]
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["name"]))]
pub struct Mount {
    /// The object's name.
    #[schemars(length(min = 1, max = 253), pattern(NAME))]
    pub name: String,
    /// Optional. If given, it must be the Function's own namespace.
    #[schemars(length(max = 63))]
    pub namespace: String,
    /// A relative folder to use in place of NAMESPACE/NAME.
    #[schemars(length(max = 255), extend("x-kubernetes-validations" = rules(&[
        (r"!self.matches('^/|(^|/)[.][.](/|$)|^[./]+$')", "must be a relative folder with no '..'"),
    ])))]
    pub mount_path: String,
}

impl Mount {
    /// Where its files go, below /secrets or /configs.
    pub fn folder(&self, namespace: &str) -> String {
        let parts: Vec<&str> = self
            .mount_path
            .split('/')
            .filter(|part| !matches!(*part, "" | "."))
            .collect();
        if parts.is_empty() {
            format!("{namespace}/{}", self.name)
        } else {
            parts.join("/")
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["name"]))]
pub struct Variable {
    /// The variable's name.
    #[schemars(length(min = 1, max = 128), pattern("^[ -<>-~]+$"))]
    #[schemars(extend("x-kubernetes-validations" = rules(&[(
        "!self.matches('^(FISSION_.*|RESOURCE_VERSION_COUNT|(HTTPS?|NO)_PROXY|\
            (https?|no)_proxy|LD_PRELOAD|NODE_OPTIONS|PYTHONPATH)$')",
        "this name is reserved; set it in the Environment's runtime.container instead",
    )])))]
    pub name: String,
    /// Its value.
    pub value: Option<String>,
    /// A key of a Secret or ConfigMap to take the value from.
    #[schemars(extend("x-kubernetes-validations" = rules(&[
        ("has(self.secretKeyRef) != has(self.configMapKeyRef)",
            "needs one of secretKeyRef and configMapKeyRef"),
        ("!has(self.fieldRef) && !has(self.resourceFieldRef)",
            "only secretKeyRef and configMapKeyRef are allowed"),
    ])))]
    pub value_from: Option<EnvVarSource>,
}

fn zero_means(default: u32, value: u32) -> u32 {
    if value == 0 { default } else { value }
}

impl FunctionSpec {
    pub fn strategy(&self) -> &ExecutionStrategy {
        &self.invoke_strategy.execution_strategy
    }

    pub fn is_hybrid(&self) -> bool {
        self.strategy().executor_type == "hybrid"
    }

    /// For a hybrid function, the one that it starts with.
    pub fn executor(&self) -> Executor {
        Executor::parse(&self.strategy().executor_type)
    }

    pub fn timeout_seconds(&self) -> u32 {
        zero_means(DEFAULT_TIMEOUT_SECONDS, self.function_timeout)
    }

    pub fn specialization_seconds(&self) -> u32 {
        zero_means(
            DEFAULT_SPECIALIZATION_SECONDS,
            self.strategy().specialization_timeout,
        )
    }

    pub fn idle_seconds(&self) -> u32 {
        self.idletimeout.unwrap_or(DEFAULT_IDLE_SECONDS)
    }

    pub fn max_pods(&self) -> u32 {
        zero_means(DEFAULT_MAX_PODS, self.concurrency)
    }

    pub fn slots_per_pod(&self) -> u32 {
        if self.once_only {
            1
        } else {
            zero_means(1, self.requests_per_pod)
        }
    }

    /// The ceiling on calls that share a pod, or 0 if they do not.
    pub fn shared_slots_per_pod(&self) -> u32 {
        if self.once_only || self.max_requests_per_pod <= self.slots_per_pod() {
            0
        } else {
            self.max_requests_per_pod
        }
    }

    pub fn learns_idle_time(&self) -> bool {
        self.idle_policy == LEARNED && self.executor() == Executor::Poolmgr && !self.once_only
    }

    /// Fields in use that have no effect, at all or under this executor.
    pub fn unsupported(&self) -> Vec<&'static str> {
        let strategy = self.strategy();
        let pool = self.executor() == Executor::Poolmgr;
        let only_pool = pool && !self.is_hybrid();
        let mut fields = flagged(&[
            ("MinScale", only_pool && strategy.min_scale > 0),
            ("MaxScale", only_pool && strategy.max_scale > 0),
            ("EagerCreation", pool && strategy.eager_creation),
            ("TargetInFlight", only_pool && strategy.target_in_flight > 0),
            (
                "TargetCPUPercent",
                only_pool && strategy.target_cpu_percent > 0,
            ),
            ("hpaMetrics", only_pool && strategy.has_hpa_metrics()),
            ("hpaBehavior", only_pool && strategy.hpa_behavior.is_some()),
            // Fission's CLI writes the defaults of these two for every executor.
            ("concurrency", !pool && self.max_pods() != DEFAULT_MAX_PODS),
            ("requestsPerPod", !pool && self.requests_per_pod > 1),
            (
                "maxRequestsPerPod",
                self.max_requests_per_pod > 0 && (!pool || self.once_only),
            ),
            (
                "layers",
                self.executor() == Executor::Container && self.layers.is_some(),
            ),
            ("onceOnly", !pool && self.once_only),
            ("retainPods", !pool && self.retain_pods > 0),
            (
                "provisionedConcurrency",
                !pool && self.provisioned_concurrency.is_some(),
            ),
            (
                "idlePolicy",
                self.idle_policy == LEARNED && !self.learns_idle_time(),
            ),
            (
                "podspec",
                self.executor() != Executor::Container && self.podspec.is_some(),
            ),
            ("tool", self.tool.is_some()),
            (
                "state",
                self.state.as_ref().is_some_and(State::asks_for_storage),
            ),
        ]);
        fields.extend(self.invocation.iter().flat_map(Invocation::unsupported));
        fields
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FunctionPhase {
    Waiting,
    Ready,
    Updating,
    Failed,
    Invalid,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Decisions {
    /// For a hybrid function: what serves it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub executor: String,
    /// For a pool function with resources or variables: where its pods come from.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub pods: String,
    /// With TargetInFlight: how many pods it has.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub replicas: String,
    /// With provisioned windows: how many pods it keeps.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub provisioned: String,
    /// With `idlePolicy: learned`: when it has a pod.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub idle: String,
}

/// What the operator last saw. The FunctionServiceRecord of the same name lists the pods.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct FunctionStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// Waiting for something that it needs; Ready; Updating while old pods still serve; Failed if
    /// the newest revision cannot start; Invalid if the spec is refused.
    pub phase: Option<FunctionPhase>,
    /// The executor in force.
    pub executor: Option<Executor>,
    /// A hash of all that new pods are specialized with.
    pub revision: String,
    /// The FunctionVersion that equals the spec, if one does.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub version: String,
    /// The last revision that a pod has loaded.
    pub loaded_revision: String,
    /// Provisioned pods that are serving.
    pub provisioned_ready: u32,
    /// Provisioned pods wanted, after `concurrency` has capped them.
    pub provisioned_target: u32,
    /// Provisioned pods that the spec asks for now: by its largest open window, or its target.
    pub provisioned_spec_target: u32,
    /// What the operator has decided for it, and why.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decisions: Option<Decisions>,
    /// Ready and FieldsSupported; with a Deployment, Scalable; with windows, Scheduled; and
    /// Answering and Published while they are false. A version also has EnvDrift and ConfigDrift.
    pub conditions: Vec<Condition>,
}
