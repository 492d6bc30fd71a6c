//! How a canary moves calls, and whether the new code has done well enough in one step.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    common::{Problem, duration},
    reason::Reason,
};

// The defaults that the fields' descriptions promise.
const DEFAULT_INCREMENT: u32 = 20;
const DEFAULT_INTERVAL: Duration = Duration::from_secs(120);
const DEFAULT_THRESHOLD: u64 = 10;
const DEFAULT_MIN_SAMPLES: u64 = 20;

/// A step is cut short only at this percentage of errors: looking often at few calls would fail
/// good code by chance.
const PLAIN_FAILURE: u64 = 50;
/// Counts come twice a second, and wake nothing.
pub const RECHECK: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Steps {
    /// The percentage of the calls that each step moves. Default 20.
    #[schemars(range(min = 1, max = 100))]
    pub weightincrement: Option<u32>,
    /// The least that a step lasts. Default 2m.
    #[schemars(length(max = 63))]
    pub duration: String,
    /// The percentage of a new version's calls in a step that may be answered with 400 or above.
    /// Default 10.
    #[schemars(range(max = 100))]
    pub failurethreshold: Option<u32>,
    /// The calls that the new versions must get before a step ends. Default 20.
    #[schemars(range(min = 1))]
    pub minsamples: Option<u32>,
}

#[derive(Debug, PartialEq)]
pub enum Judgement {
    TooSoon,
    TooFewCalls,
    Passed,
    Failed,
}

impl Steps {
    /// In percent.
    pub fn increment(&self) -> u32 {
        let increment = self.weightincrement.unwrap_or(DEFAULT_INCREMENT);
        increment.clamp(1, 100)
    }

    pub fn interval(&self) -> Result<Duration, Problem> {
        if self.duration.is_empty() {
            return Ok(DEFAULT_INTERVAL);
        }
        match duration(&self.duration) {
            Ok(interval) => Ok(interval.max(RECHECK)),
            Err(cause) => Err(Problem::new(
                Reason::InvalidDuration,
                format!("duration: {cause}"),
            )),
        }
    }

    /// Too few calls never pass, but they fail if they have more errors than enough calls may.
    pub fn judge(&self, calls: u64, errors: u64, time_is_up: bool) -> Judgement {
        let threshold = self.failurethreshold.map_or(DEFAULT_THRESHOLD, u64::from);
        let min_samples = self.minsamples.map_or(DEFAULT_MIN_SAMPLES, u64::from);
        let allowed_percent = if time_is_up {
            threshold
        } else {
            threshold.max(PLAIN_FAILURE)
        };
        if errors.saturating_mul(100) > allowed_percent.saturating_mul(calls.max(min_samples)) {
            Judgement::Failed
        } else if !time_is_up {
            Judgement::TooSoon
        } else if calls < min_samples {
            Judgement::TooFewCalls
        } else {
            Judgement::Passed
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Judgement::*, *};

    #[test]
    fn a_step_passes_only_on_enough_calls_and_fails_early_only_when_that_is_plain() {
        let steps = Steps::default();
        for (calls, errors, early, late) in [
            (0, 0, TooSoon, TooFewCalls),
            (19, 2, TooSoon, TooFewCalls),
            (3, 3, TooSoon, Failed),
            (20, 2, TooSoon, Passed),
            (100, 11, TooSoon, Failed),
            (11, 11, Failed, Failed),
        ] {
            let case = format!("{errors} of {calls}");
            assert_eq!(steps.judge(calls, errors, false), early, "{case}");
            assert_eq!(steps.judge(calls, errors, true), late, "{case}");
        }
    }
}
