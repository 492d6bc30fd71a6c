//! How a trigger names its function.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    common::{Problem, flagged},
    reason::Reason,
    schema::{NAME, rules, set},
};

/// Functions' names, and their shares of the calls relative to the sum.
pub type Weights = BTreeMap<String, i64>;

/// The weight of a lone function, so that it reads as a percentage.
const WHOLE_WEIGHT: i64 = 100;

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
    /// `name` (the default) or `function-weights`.
    #[serde(rename = "type")]
    #[schemars(extend("enum" = ["", "name", "function-weights"]))]
    pub type_: String,
    /// The Function's name.
    #[schemars(length(max = 253), pattern(NAME))]
    pub name: String,
    /// HTTPTriggers of type `function-weights`: each Function's share of the calls, relative to the
    /// sum.
    pub functionweights: Option<BTreeMap<String, u32>>,
    /// Stored, but aliases are not implemented.
    #[schemars(length(max = 253))]
    pub alias: String,
    /// Stored, but versions are not implemented.
    #[schemars(length(max = 253))]
    pub version: String,
}

impl FunctionReference {
    pub fn is_weighted(&self) -> bool {
        self.type_ == "function-weights"
    }

    pub fn weights(&self) -> Weights {
        match &self.functionweights {
            Some(weights) if self.is_weighted() => weights
                .iter()
                .map(|(name, weight)| (name.clone(), (*weight).into()))
                .collect(),
            _ => [(self.name.clone(), WHOLE_WEIGHT)].into(),
        }
    }

    /// Fields in use that are not implemented. Calling the newest code in their place would be
    /// wrong.
    pub fn unservable(&self) -> Vec<&'static str> {
        flagged(&[
            ("functionref.alias", !self.alias.is_empty()),
            ("functionref.version", !self.version.is_empty()),
        ])
    }

    /// The name, for the kinds of trigger that call one function.
    pub fn single(&self) -> Result<&str, Problem> {
        let message = match self.unservable().first() {
            Some(field) => format!("{field} is not implemented; remove it"),
            None if self.is_weighted() => {
                "only an HTTPTrigger takes functionweights; give functionref.name".into()
            }
            None => return Ok(&self.name),
        };
        Err(Problem::new(Reason::Unsupported, message))
    }
}
