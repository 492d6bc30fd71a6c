//! How a trigger names its function.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    common::Problem,
    reason::Reason,
    schema::{NAME, rules, set},
    target,
};

/// [Targets](target), and their shares of the calls relative to the sum.
pub type Weights = BTreeMap<String, i64>;

/// The weight of a lone function, so that it reads as a percentage.
pub const WHOLE_WEIGHT: i64 = 100;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-kubernetes-validations" = rules(&[
    (&format!("self.?type.orValue('') == 'function-weights' || {}", set("name")),
        "name is required"),
    ("self.?type.orValue('') != 'function-weights' \
        || (has(self.functionweights) && self.functionweights.size() > 0)",
        "type function-weights needs functionweights"),
    (&format!("!({} && {})", set("alias"), set("version")),
        "give either alias or version, not both"),
])))]
pub struct FunctionReference {
    /// `name` (the default), `function-weights`, or for a trigger that starts a run, `workflow`.
    #[serde(rename = "type")]
    #[schemars(extend("enum" = ["", "name", "function-weights", "workflow"]))]
    pub type_: String,
    /// The Function's name, or the Workflow's.
    #[schemars(length(max = 253), pattern(NAME))]
    pub name: String,
    /// HTTPTriggers of type `function-weights`: each Function's share of the calls, relative to the
    /// sum.
    pub functionweights: Option<BTreeMap<String, u32>>,
    /// One of its FunctionAliases, to call in place of its present spec.
    #[schemars(length(max = 253))]
    pub alias: String,
    /// One of its FunctionVersions, to call in place of its present spec.
    #[schemars(length(max = 253))]
    pub version: String,
}

fn is_name(text: &str) -> bool {
    const MAX_BYTES: usize = 253;
    let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.');
    (1..=MAX_BYTES).contains(&text.len()) && text.bytes().all(is_allowed)
}

impl FunctionReference {
    pub fn is_weighted(&self) -> bool {
        self.type_ == "function-weights"
    }

    pub fn is_workflow(&self) -> bool {
        self.type_ == "workflow"
    }

    /// A schema does not check every place where one of these is written.
    pub fn is_one_function(&self) -> bool {
        matches!(&*self.type_, "" | "name")
            && is_name(&self.name)
            && self.qualifier().is_none_or(is_name)
    }

    pub fn weights(&self) -> Weights {
        match &self.functionweights {
            Some(weights) if self.is_weighted() => weights
                .iter()
                .map(|(name, weight)| (name.clone(), (*weight).into()))
                .collect(),
            _ => [(self.target(), WHOLE_WEIGHT)].into(),
        }
    }

    /// The alias or the version, if it has either.
    pub fn qualifier(&self) -> Option<&str> {
        [&*self.alias, &*self.version]
            .into_iter()
            .find(|name| !name.is_empty())
    }

    /// The [target] that it calls, unless it has weights.
    pub fn target(&self) -> String {
        match self.qualifier() {
            _ if self.is_workflow() => target::of_workflow(&self.name),
            Some(qualifier) => target::qualified(&self.name, qualifier),
            None => self.name.clone(),
        }
    }

    /// For the kinds of trigger that call one function.
    pub fn check_single(&self) -> Result<(), Problem> {
        if self.is_weighted() {
            let message = "only an HTTPTrigger takes functionweights; give functionref.name";
            return Err(Problem::new(Reason::Unsupported, message));
        }
        Ok(())
    }
}
