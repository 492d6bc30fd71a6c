//! A Function's executor and its scale.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{common::Opaque, schema::rules};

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
#[schemars(extend("x-kubernetes-validations" = rules(&[
    ("self.?ExecutorType.orValue('') in ['', 'poolmgr'] || self.?MaxScale.orValue(0) == 0 \
        || self.MaxScale >= self.?MinScale.orValue(0)",
        "MaxScale cannot be below MinScale"),
    ("self.?TargetInFlight.orValue(0) == 0 || (self.?TargetCPUPercent.orValue(0) == 0 \
        && !has(self.hpaBehavior) \
        && (!has(self.hpaMetrics) || self.hpaMetrics.size() == 0))",
        "TargetInFlight takes the HPA's place; \
        remove TargetCPUPercent, hpaMetrics and hpaBehavior"),
])))]
pub struct ExecutionStrategy {
    /// `poolmgr` (the default) specializes warm pods on demand. `newdeploy` gives the function a
    /// Deployment, Service and HPA. `container` does the same for your own image. `hybrid` starts
    /// on the pool, and moves to a Deployment under sustained load.
    #[schemars(extend("enum" = ["", "poolmgr", "newdeploy", "container", "hybrid"]))]
    pub executor_type: String,
    /// With a Deployment: the fewest pods. At 0, the default, there is none while idle.
    pub min_scale: u32,
    /// With a Deployment: the most pods. 0 or absent means MinScale, and at least 1; for hybrid,
    /// `concurrency`.
    pub max_scale: u32,
    /// With a Deployment: start a pod at creation even when MinScale is 0.
    pub eager_creation: bool,
    /// With a Deployment: the HPA's CPU target, as a percentage of the request. With no metric at
    /// all, 80.
    #[serde(rename = "TargetCPUPercent")]
    #[schemars(range(max = 100))]
    pub target_cpu_percent: u32,
    /// With a Deployment: add a pod for every this many calls in flight. There is then no HPA.
    pub target_in_flight: u32,
    /// Seconds that loading the code may take, and that a call may wait for a pod. 0 or absent
    /// means 120.
    pub specialization_timeout: u32,
    /// With a Deployment: more autoscaling/v2 MetricSpecs for the HPA.
    #[serde(rename = "hpaMetrics")]
    #[schemars(length(max = 32))]
    pub hpa_metrics: Option<Vec<Opaque>>,
    /// With a Deployment: an autoscaling/v2 HorizontalPodAutoscalerBehavior.
    #[serde(rename = "hpaBehavior")]
    pub hpa_behavior: Option<Opaque>,
}

impl ExecutionStrategy {
    pub fn fewest_running(&self) -> u32 {
        self.min_scale.max(1)
    }

    pub fn has_hpa_metrics(&self) -> bool {
        self.hpa_metrics
            .as_ref()
            .is_some_and(|metrics| !metrics.is_empty())
    }

    pub fn asks_for_an_hpa(&self) -> bool {
        self.target_cpu_percent > 0 || self.hpa_behavior.is_some() || self.has_hpa_metrics()
    }

    pub fn most(&self) -> u32 {
        self.max_scale.max(self.fewest_running())
    }
}

/// Where a pod comes from.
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
        [Self::Newdeploy, Self::Container]
            .into_iter()
            .find(|known| known.as_str() == name)
            .unwrap_or(Self::Poolmgr)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Poolmgr => "poolmgr",
            Self::Newdeploy => "newdeploy",
            Self::Container => "container",
        }
    }
}
