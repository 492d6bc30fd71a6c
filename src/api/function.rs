//! Function: code, the Environment that runs it, and how it scales.

use k8s_openapi::{
    api::core::v1::{EnvFromSource, EnvVarSource},
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    common::{Opaque, Reference, Resources, flagged},
    function_extras::{Invocation, ProvisionedConcurrency, State, Streaming, Tool, Versioning},
    schema::{NAME, rules, set},
};

/// Condition, for newdeploy and container: false if the HPA cannot do its job.
pub const SCALABLE: &str = "Scalable";
/// An annotation: `service` sends calls through the function's Service, as a mesh needs; `pods`, straight to its pods.
pub const ROUTING: &str = "fissile.io/routing";

/// What to run, and how.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "fission.io", version = "v1", kind = "Function", namespaced, category = "fissile", shortname = "fn")]
#[kube(status = "FunctionStatus", doc = "Code that runs on demand. Give it an HTTPTrigger to call it.")]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "Environment", type_ = "string", json_path = ".spec.environment.name"))]
#[kube(printcolumn(name = "Executor", type_ = "string", json_path = ".status.executor"))]
#[kube(printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"))]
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
    /// Secrets whose keys appear as files under /secrets/NAMESPACE/NAME/. A change of content is a new revision.
    #[schemars(length(max = 64))]
    pub secrets: Option<Vec<Mount>>,
    /// ConfigMaps whose keys appear as files under /configs/NAMESPACE/NAME/. A change of content is a new revision.
    #[schemars(length(max = 64))]
    pub configmaps: Option<Vec<Mount>>,
    /// Environment variables. Not for poolmgr.
    #[schemars(length(max = 128), extend("x-kubernetes-validations" = rules(&[
        ("self.all(a, self.exists_one(b, a.name == b.name))", "each variable may be set once"),
    ])))]
    pub env: Option<Vec<Variable>>,
    /// Secrets and ConfigMaps whose keys become environment variables. Not for poolmgr.
    #[schemars(length(max = 64), extend("x-kubernetes-validations" = rules(&[
        ("self.all(e, has(e.secretRef) != has(e.configMapRef))", "each entry needs one of secretRef and configMapRef"),
    ])))]
    pub env_from: Option<Vec<EnvFromSource>>,
    /// CPU and memory, overriding the Environment's one by one. Not for poolmgr.
    pub resources: Resources,
    /// The executor and its scale. Default: the warm pool.
    #[serde(rename = "InvokeStrategy")]
    pub invoke_strategy: InvokeStrategy,
    /// Seconds that one call may take. 0 or absent means 60.
    pub function_timeout: u32,
    /// Seconds without a call after which a pod is removed. Absent means 120; 0 means at once.
    pub idletimeout: Option<u32>,
    /// poolmgr: the most pods at once. 0 or absent means 500.
    pub concurrency: u32,
    /// poolmgr: the most calls on one pod at once. 0 or absent means 1.
    pub requests_per_pod: u32,
    /// poolmgr: give every call a pod of its own, and delete it afterwards.
    pub once_only: bool,
    /// poolmgr: how many specialized pods to spare when idle. It starts none.
    pub retain_pods: u32,
    /// container: a Kubernetes PodSpec with one container that has one port.
    pub podspec: Option<Opaque>,
    /// Bounds a call by silence and total duration, in place of `functionTimeout`.
    pub streaming: Option<Streaming>,
    /// Stored, but asynchronous calls are not implemented.
    pub invocation: Option<Invocation>,
    /// poolmgr: pods to keep specialized before any call.
    pub provisioned_concurrency: Option<ProvisionedConcurrency>,
    /// Stored, but versions are not implemented.
    pub versioning: Option<Versioning>,
    /// Stored, but MCP tools are not implemented.
    pub tool: Option<Tool>,
    /// Stored, but the state service is not implemented.
    pub state: Option<State>,
}

fn spec_rules() -> Value {
    let container = "self.?InvokeStrategy.?ExecutionStrategy.?ExecutorType.orValue('') == 'container'";
    // `package` is a reserved word in CEL.
    let (environment, code, package) = (set("environment.name"), set("code"), set("__package__.packageref.name"));
    rules(&[
        (&format!("{container} || {environment}"), "environment.name is required"),
        (
            &format!("{container} || {code} || {package}"),
            "give the source in code, or a Package in package.packageref.name",
        ),
        (&format!("!({code} && {package})"), "give either code or package.packageref.name, not both"),
        (&format!("!({container}) || has(self.podspec)"), "the container executor needs a podspec"),
        (&format!("!({container}) || !{code}"), "the container executor runs an image, so it takes no code"),
    ])
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FunctionPackage {
    /// The Package. Its current content is always followed.
    pub packageref: PackageReference,
    /// The entry point, in the runtime's own spelling, such as `app.handler`. It applies to `code` too.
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
        let parts: Vec<&str> = self.mount_path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        if parts.is_empty() { format!("{namespace}/{}", self.name) } else { parts.join("/") }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["name"]))]
pub struct Variable {
    /// The variable's name.
    #[schemars(length(min = 1, max = 128), pattern("^[ -<>-~]+$"), extend("x-kubernetes-validations" = rules(&[(
        "!self.matches('^(FISSION_.*|RESOURCE_VERSION_COUNT|(HTTPS?|NO)_PROXY|(https?|no)_proxy|LD_PRELOAD|NODE_OPTIONS|PYTHONPATH)$')",
        "this name is reserved; set it in the Environment's runtime.container instead",
    )])))]
    pub name: String,
    /// Its value.
    pub value: Option<String>,
    /// A key of a Secret or ConfigMap to take the value from.
    #[schemars(extend("x-kubernetes-validations" = rules(&[
        ("has(self.secretKeyRef) != has(self.configMapKeyRef)", "needs one of secretKeyRef and configMapKeyRef"),
        ("!has(self.fieldRef) && !has(self.resourceFieldRef)", "only secretKeyRef and configMapKeyRef are allowed"),
    ])))]
    pub value_from: Option<EnvVarSource>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "PascalCase")]
pub struct InvokeStrategy {
    /// Optional; `execution` is the only strategy.
    #[schemars(extend("enum" = ["", "execution"]))]
    pub strategy_type: String,
    /// The executor and its scale.
    pub execution_strategy: ExecutionStrategy,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "PascalCase")]
#[schemars(extend("x-kubernetes-validations" = rules(&[(
    "self.?ExecutorType.orValue('') in ['', 'poolmgr'] || self.?MaxScale.orValue(0) == 0 || self.MaxScale >= self.?MinScale.orValue(0)",
    "MaxScale cannot be below MinScale",
)])))]
pub struct ExecutionStrategy {
    /// `poolmgr` (the default) specializes warm pods on demand. `newdeploy` gives the function a Deployment, Service
    /// and HPA. `container` does the same for your own image.
    #[schemars(extend("enum" = ["", "poolmgr", "newdeploy", "container"]))]
    pub executor_type: String,
    /// newdeploy and container: the fewest pods. At 0, the default, there is none while idle.
    pub min_scale: u32,
    /// newdeploy and container: the most pods. 0 or absent means MinScale, and at least 1.
    pub max_scale: u32,
    /// newdeploy and container: start a pod at creation even when MinScale is 0.
    pub eager_creation: bool,
    /// newdeploy and container: the HPA's CPU target, as a percentage of the request. With no metric at all, 80.
    #[serde(rename = "TargetCPUPercent")]
    #[schemars(range(max = 100))]
    pub target_cpu_percent: u32,
    /// Seconds that loading the code may take, and that a call may wait for a pod. 0 or absent means 120.
    pub specialization_timeout: u32,
    /// newdeploy and container: more autoscaling/v2 MetricSpecs for the HPA.
    #[serde(rename = "hpaMetrics")]
    #[schemars(length(max = 32))]
    pub hpa_metrics: Option<Vec<Opaque>>,
    /// newdeploy and container: an autoscaling/v2 HorizontalPodAutoscalerBehavior.
    #[serde(rename = "hpaBehavior")]
    pub hpa_behavior: Option<Opaque>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Executor {
    #[default]
    Poolmgr,
    Newdeploy,
    Container,
}

impl Executor {
    pub fn parse(name: &str) -> Self {
        [Self::Newdeploy, Self::Container].into_iter().find(|known| known.as_str() == name).unwrap_or(Self::Poolmgr)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Poolmgr => "poolmgr",
            Self::Newdeploy => "newdeploy",
            Self::Container => "container",
        }
    }
}

fn zero_means(default: u32, value: u32) -> u32 {
    if value == 0 { default } else { value }
}

impl FunctionSpec {
    pub fn strategy(&self) -> &ExecutionStrategy {
        &self.invoke_strategy.execution_strategy
    }

    pub fn executor(&self) -> Executor {
        Executor::parse(&self.strategy().executor_type)
    }

    pub fn timeout_seconds(&self) -> u32 {
        zero_means(60, self.function_timeout)
    }

    pub fn specialization_seconds(&self) -> u32 {
        zero_means(120, self.strategy().specialization_timeout)
    }

    pub fn idle_seconds(&self) -> u32 {
        self.idletimeout.unwrap_or(120)
    }

    pub fn max_pods(&self) -> u32 {
        zero_means(500, self.concurrency)
    }

    pub fn slots_per_pod(&self) -> u32 {
        if self.once_only { 1 } else { zero_means(1, self.requests_per_pod) }
    }

    pub fn provisioned(&self) -> u32 {
        let asked = self.provisioned_concurrency.as_ref().filter(|_| self.executor() == Executor::Poolmgr);
        asked.map_or(0, |provisioned| provisioned.target.min(self.max_pods()))
    }

    /// Fields in use that have no effect, at all or under this executor.
    pub fn unsupported(&self) -> Vec<&'static str> {
        let (strategy, pool) = (self.strategy(), self.executor() == Executor::Poolmgr);
        let windows = self.provisioned_concurrency.as_ref().and_then(|provisioned| provisioned.windows.as_ref());
        flagged(&[
            ("env", pool && self.env.iter().flatten().next().is_some()),
            ("envFrom", pool && self.env_from.iter().flatten().next().is_some()),
            ("resources", pool && self.resources.requirements() != Default::default()),
            ("MinScale", pool && strategy.min_scale > 0),
            ("MaxScale", pool && strategy.max_scale > 0),
            ("EagerCreation", pool && strategy.eager_creation),
            ("TargetCPUPercent", pool && strategy.target_cpu_percent > 0),
            ("hpaMetrics", pool && strategy.hpa_metrics.iter().flatten().next().is_some()),
            ("hpaBehavior", pool && strategy.hpa_behavior.is_some()),
            // Fission's CLI writes the defaults of these two for every executor.
            ("concurrency", !pool && self.max_pods() != 500),
            ("requestsPerPod", !pool && self.requests_per_pod > 1),
            ("onceOnly", !pool && self.once_only),
            ("retainPods", !pool && self.retain_pods > 0),
            ("provisionedConcurrency", !pool && self.provisioned_concurrency.is_some()),
            ("provisionedConcurrency.windows", windows.is_some_and(|windows| !windows.is_empty())),
            ("podspec", self.executor() != Executor::Container && self.podspec.is_some()),
            ("invocation", self.invocation.is_some()),
            ("versioning", self.versioning.is_some()),
            ("tool", self.tool.is_some()),
            ("state", self.state.is_some()),
        ])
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

/// What the operator last saw. The FunctionServiceRecord of the same name lists the pods.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct FunctionStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// Waiting for something that it needs; Ready; Updating while old pods still serve; Failed if the newest revision
    /// cannot start; Invalid if the spec is refused.
    pub phase: Option<FunctionPhase>,
    /// The executor in force.
    pub executor: Option<Executor>,
    /// A hash of all that new pods are specialized with.
    pub revision: String,
    /// Provisioned pods that are serving.
    pub provisioned_ready: u32,
    /// Provisioned pods wanted, after `concurrency` has capped them.
    pub provisioned_target: u32,
    /// Provisioned pods that the spec asks for.
    pub provisioned_spec_target: u32,
    /// Ready, FieldsSupported and, for newdeploy and container, Scalable.
    pub conditions: Vec<Condition>,
}
