//! Keeps a canary's outcome in an annotation. A restore drops the status, and the canary would
//! otherwise run again and send calls to the version that failed.

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    api::{
        CanaryConfig,
        canary::{CanaryPhase, CanaryStatus, OUTCOME},
        owned::hash,
    },
    support::kubernetes::annotation,
};

#[derive(Serialize, Deserialize)]
struct Outcome {
    /// A hash of the spec that it came from.
    spec: String,
    status: CanaryStatus,
}

/// The annotation's value, if the canary has ended.
pub fn note(canary: &CanaryConfig, status: &CanaryStatus) -> Option<String> {
    let outcome = Outcome {
        spec: hash(&json!(canary.spec)),
        status: status.clone(),
    };
    (status.status != CanaryPhase::Pending).then(|| json!(outcome).to_string())
}

/// The status that a restored canary had ended with.
pub fn restored(canary: &CanaryConfig) -> Option<CanaryStatus> {
    let generation = canary.metadata.generation.unwrap_or_default();
    // Some tools restore the status, but generations start again.
    if canary
        .status
        .as_ref()
        .is_some_and(|status| status.observed_generation <= generation)
    {
        return None;
    }
    let Outcome { spec, mut status } =
        serde_json::from_str(annotation(&canary.metadata, OUTCOME)).ok()?;
    status.observed_generation = generation;
    for condition in &mut status.conditions {
        condition.observed_generation = Some(generation);
    }
    (spec == hash(&json!(canary.spec)) && status.status != CanaryPhase::Pending).then_some(status)
}
