//! One state of a workflow.

use std::{collections::BTreeMap, time::Duration};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::choice::Rule;
use crate::api::{
    function_reference::FunctionReference,
    invocation::{Attempts, Retry, optional_duration},
};

// The defaults that the fields' descriptions promise.
const DEFAULT_TASK_TIMEOUT: Duration = Duration::from_secs(300);
const DEFAULT_CAP: Duration = Duration::from_secs(60);
const DEFAULT_CONCURRENCY: u32 = 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct State {
    /// Task, Choice, Parallel, Map, Wait, Signal, Succeed or Fail.
    #[serde(rename = "type")]
    pub type_: String,
    /// Task: what it calls.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<FunctionReference>,
    /// Task: how long an attempt may take, within the function's own limit. Default `5m`. Signal: how
    /// long to wait. Default: as long as the run may take.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub timeout: String,
    /// Task: in place of `defaultRetry`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry: Option<Retry>,
    /// Task, Parallel, Map and Signal: where errors lead. The first that fits is taken.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub catch: Vec<Catch>,
    /// Choice: the first that holds is taken.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub choices: Vec<Rule>,
    /// Choice: the next state if none holds.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub default: String,
    /// Parallel: from 1 to 10. Map: the one that runs for each item.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub branches: Vec<Branch>,
    /// Map: selects its input's array, of at most 10000 items.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub items_path: String,
    /// Parallel and Map: the most branches that run at once. Default 10.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_concurrency: Option<u32>,
    /// Wait: how long.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub duration: String,
    /// Signal: the name of the signal that it waits for.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub signal: String,
    /// Selects its input from the document. Default `$`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub input_path: String,
    /// Where in the document its result is written. Default `$`, which replaces the document.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub result_path: String,
    /// Selects what goes on, once the result is written. Default `$`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub output_path: String,
    /// The next state.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub next: String,
    /// In place of `next`: the run, or the branch, ends here.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub end: bool,
    #[serde(flatten)]
    #[schemars(skip)]
    pub unknown: Map<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Branch {
    /// The name of its first state.
    pub start_at: String,
    /// From 1 to 20 states, written as the workflow's own are. None is a Parallel or a Map.
    #[schemars(schema_with = "any_states")]
    pub states: BTreeMap<String, State>,
}

/// A CRD's schema cannot refer to itself.
fn any_states(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Catch {
    /// The error's type, or `Fission.All`.
    pub error_type: String,
    /// The next state.
    pub next: String,
    /// Where in the document the error is written. Default `$`, which replaces the document.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub result_path: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Type {
    Task,
    Choice,
    Parallel,
    Map,
    Wait,
    Signal,
    Succeed,
    Fail,
}

impl State {
    pub fn kind(&self) -> Result<Type, String> {
        Ok(match &*self.type_ {
            "Task" => Type::Task,
            "Choice" => Type::Choice,
            "Parallel" => Type::Parallel,
            "Map" => Type::Map,
            "Wait" => Type::Wait,
            "Signal" => Type::Signal,
            "Succeed" => Type::Succeed,
            "Fail" => Type::Fail,
            other => {
                return Err(format!(
                    "type {other:?} is none of Task, Choice, Parallel, Map, Wait, Signal, Succeed \
                     and Fail"
                ));
            }
        })
    }

    pub fn target(&self) -> Option<String> {
        self.function.as_ref().map(FunctionReference::target)
    }

    pub fn task_timeout(&self) -> Result<Duration, String> {
        Ok(optional_duration("timeout", &self.timeout)?.unwrap_or(DEFAULT_TASK_TIMEOUT))
    }

    pub fn attempts(&self, default: Option<&Retry>) -> Result<Attempts, String> {
        let retry = self.retry.as_ref().or(default).cloned().unwrap_or_default();
        retry.attempts(1, DEFAULT_CAP)
    }

    pub fn concurrency(&self) -> u32 {
        let given = self.max_concurrency.filter(|it| *it > 0);
        given.unwrap_or(DEFAULT_CONCURRENCY)
    }

    /// Every state that it may lead to.
    pub fn successors(&self) -> impl Iterator<Item = &str> {
        let chosen = self.choices.iter().map(|it| &it.next);
        let caught = self.catch.iter().map(|it| &it.next);
        let all = [&self.next, &self.default]
            .into_iter()
            .chain(chosen)
            .chain(caught);
        all.map(String::as_str).filter(|it| !it.is_empty())
    }
}
