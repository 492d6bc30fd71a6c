//! Whether the new function has done well enough in one step of a rollout.

use crate::api::canary::CanaryConfigSpec;

/// The percentage of errors that a step may have.
const DEFAULT_THRESHOLD: u64 = 10;
const DEFAULT_MIN_SAMPLES: u64 = 20;
/// A step is cut short only at this percentage of errors: looking often at few calls would fail
/// good code by chance.
const PLAIN_FAILURE: u64 = 50;

#[derive(Debug, PartialEq)]
pub enum Judgement {
    TooSoon,
    TooFewCalls,
    Passed,
    Failed,
}

/// Too few calls never pass, but they fail if they have more errors than enough calls may.
pub fn judge(spec: &CanaryConfigSpec, calls: u64, errors: u64, time_is_up: bool) -> Judgement {
    let threshold = spec.failurethreshold.map_or(DEFAULT_THRESHOLD, u64::from);
    let min_samples = spec.minsamples.map_or(DEFAULT_MIN_SAMPLES, u64::from);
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

#[cfg(test)]
mod tests {
    use super::{Judgement::*, *};

    #[test]
    fn a_step_passes_only_on_enough_calls_and_fails_early_only_when_that_is_plain() {
        let spec = CanaryConfigSpec::default();
        for (calls, errors, early, late) in [
            (0, 0, TooSoon, TooFewCalls),
            (19, 2, TooSoon, TooFewCalls),
            (3, 3, TooSoon, Failed),
            (20, 2, TooSoon, Passed),
            (100, 11, TooSoon, Failed),
            (11, 11, Failed, Failed),
        ] {
            let case = format!("{errors} of {calls}");
            assert_eq!(judge(&spec, calls, errors, false), early, "{case}");
            assert_eq!(judge(&spec, calls, errors, true), late, "{case}");
        }
    }
}
