//! Workflow: a graph of states that call functions.

mod check;
pub mod choice;
pub mod path;
pub mod state;

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use self::state::State;
use super::{
    invocation::{Retry, optional_duration},
    kind::FormField,
};

/// Condition: its graph can be run.
pub const VALIDATED: &str = "Validated";

/// As the field's description promises.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

pub(super) const FORM: &[FormField] = &[FormField::new("startAt", "First state", "text")];

/// A run copies it as it starts, so later edits change only later runs.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "fission.io",
    version = "v1",
    kind = "Workflow",
    namespaced,
    category = "fissile",
    status = "WorkflowStatus",
    doc = "Calls Functions in order, in parallel or by choice, and survives any restart."
)]
#[kube(printcolumn(
    name = "Ready",
    type_ = "string",
    json_path = ".status.conditions[?(@.type==\"Ready\")].status"
))]
#[kube(printcolumn(
    name = "Reason",
    type_ = "string",
    json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
))]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct WorkflowSpec {
    /// The name of the first state.
    pub start_at: String,
    /// From 1 to 100 states, by name.
    // The API server needs a bound to price the rules of `function`.
    #[schemars(extend("maxProperties" = 1000))]
    pub states: BTreeMap<String, State>,
    /// For each Task that has no `retry`. Default: one attempt, and delays from 1s to 1m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_retry: Option<Retry>,
    /// How long a run may take. Default `24h`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub timeout: String,
    /// When finished runs are deleted, their WorkflowRuns included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history_retention: Option<Retention>,
    /// The API server keeps them, so that a misspelt field is refused and not dropped.
    #[serde(flatten)]
    #[schemars(skip)]
    pub unknown: Map<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Retention {
    /// How many finished runs are kept.
    pub max_count: Option<u32>,
    /// How long each is kept. Default: as the Platform's `durable` says.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub max_age: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct WorkflowStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// Validated; and Ready, which is true while its functions are Ready and runs can start.
    pub conditions: Vec<Condition>,
}

impl WorkflowSpec {
    pub fn run_timeout(&self) -> Result<Duration, String> {
        Ok(optional_duration("timeout", &self.timeout)?.unwrap_or(DEFAULT_TIMEOUT))
    }

    pub fn max_age(&self) -> Result<Option<Duration>, String> {
        let text = self.history_retention.as_ref().map_or("", |it| &it.max_age);
        optional_duration("historyRetention.maxAge", text)
    }

    /// Its own, and those of its branches.
    pub fn all_states(&self) -> impl Iterator<Item = &State> {
        let branches = self.states.values().flat_map(|state| &state.branches);
        self.states
            .values()
            .chain(branches.flat_map(|branch| branch.states.values()))
    }

    /// The [targets](super::target) of its Tasks, each once.
    pub fn targets(&self) -> Vec<String> {
        let mut targets = Vec::from_iter(self.all_states().filter_map(State::target));
        targets.sort();
        targets.dedup();
        targets
    }
}
