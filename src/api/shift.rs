//! What a CanaryConfig does to the weights of an HTTPTrigger. Both kinds keep it in their status.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::function_reference::Weights;

/// An annotation that the operator writes on a canary that has ended, and on its route. A backup
/// keeps it, as it does not keep a status.
pub const OUTCOME: &str = "fissile.io/canary-outcome";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Shift {
    /// The CanaryConfig.
    pub name: String,
    /// The weights in force.
    pub weights: Weights,
    /// The spec's weights when it began. Once the spec has others, those are in force.
    pub base: Weights,
    /// The weights that were in force when it began. They return if it is edited or deleted before
    /// its end.
    pub origin: Weights,
    /// Names the step for which routers count calls. Empty once the canary has ended; its outcome
    /// then outlives it.
    pub step: String,
}
