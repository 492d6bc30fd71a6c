//! How a function's asynchronous calls are repeated, and where their results go.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    common::{duration, flagged},
    function_reference::FunctionReference,
    retry::Delays,
};

// The defaults that the fields' descriptions promise.
const DEFAULT_ATTEMPTS: u32 = 3;
const DEFAULT_BASE: Duration = Duration::from_secs(1);
const DEFAULT_CAP: Duration = Duration::from_secs(300);
const DEFAULT_MAX_AGE: Duration = Duration::from_secs(6 * 3600);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Invocation {
    /// How a call that fails is repeated. Default: 3 attempts, with delays from 1s to 5m.
    pub retry: Option<Retry>,
    /// No attempt begins once a call has been due for this long. Default `6h`.
    pub max_age: String,
    /// Where a result goes.
    pub on_success: Option<Destination>,
    /// Where a final failure goes.
    pub on_failure: Option<Destination>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Retry {
    /// The most attempts, counting the first.
    #[schemars(range(min = 1, max = 10))]
    pub max_attempts: Option<u32>,
    /// The delay after the first attempt. Each later delay is twice the one before.
    pub backoff_base: String,
    /// The longest delay.
    pub backoff_cap: String,
    /// Whether each delay is a random part of its length. Default true.
    pub jitter: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Destination {
    /// A function to call, asynchronously.
    pub function: Option<FunctionReference>,
    /// Stored, but nothing is published.
    pub topic: Option<Topic>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Topic {
    /// The kind of broker.
    pub message_queue_type: String,
    /// The topic's name.
    pub topic: String,
}

/// A [`Retry`] with its defaults.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempts {
    pub most: u32,
    pub delays: Delays,
    pub jitter: bool,
}

impl Attempts {
    /// The wait once this many have failed, or `None` after the last. `luck` is from 0 to 1.
    pub fn after(&self, failures: u32, luck: f64) -> Option<Duration> {
        let bound = self.delays.after(failures);
        let part = if self.jitter { luck } else { 1.0 };
        (failures < self.most).then(|| bound.mul_f64(part))
    }
}

/// An [`Invocation`] with its defaults. A call keeps the one that it was accepted with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub attempts: Attempts,
    pub max_age: Duration,
    /// A [target](super::target).
    pub on_success: Option<String>,
    pub on_failure: Option<String>,
}

impl Default for Policy {
    fn default() -> Self {
        let delays = Delays {
            first: DEFAULT_BASE,
            longest: DEFAULT_CAP,
        };
        Self {
            attempts: Attempts {
                most: DEFAULT_ATTEMPTS,
                delays,
                jitter: true,
            },
            max_age: DEFAULT_MAX_AGE,
            on_success: None,
            on_failure: None,
        }
    }
}

/// `None` if it is empty or zero, which both mean the default.
pub fn optional_duration(field: &str, text: &str) -> Result<Option<Duration>, String> {
    if text.is_empty() {
        return Ok(None);
    }
    let parsed = duration(text).map_err(|cause| format!("{field}: {cause}"))?;
    Ok(Some(parsed).filter(|it| !it.is_zero()))
}

impl Retry {
    pub fn attempts(&self, default_most: u32, default_cap: Duration) -> Result<Attempts, String> {
        let base = optional_duration("retry.backoffBase", &self.backoff_base)?;
        let cap = optional_duration("retry.backoffCap", &self.backoff_cap)?;
        if base.zip(cap).is_some_and(|(base, cap)| cap < base) {
            return Err("retry.backoffCap is shorter than retry.backoffBase".into());
        }
        let first = base.unwrap_or(DEFAULT_BASE);
        Ok(Attempts {
            most: self.max_attempts.unwrap_or(default_most),
            delays: Delays {
                first,
                longest: cap.unwrap_or(default_cap.max(first)),
            },
            jitter: self.jitter != Some(false),
        })
    }
}

impl Invocation {
    pub fn policy(&self) -> Result<Policy, String> {
        let retry = self.retry.clone().unwrap_or_default();
        Ok(Policy {
            attempts: retry.attempts(DEFAULT_ATTEMPTS, DEFAULT_CAP)?,
            max_age: optional_duration("maxAge", &self.max_age)?.unwrap_or(DEFAULT_MAX_AGE),
            on_success: target_of("onSuccess", &self.on_success)?,
            on_failure: target_of("onFailure", &self.on_failure)?,
        })
    }

    pub fn unsupported(&self) -> Vec<&'static str> {
        let has_topic = |it: &Option<Destination>| it.as_ref().is_some_and(|it| it.topic.is_some());
        flagged(&[
            ("invocation, which is invalid", self.policy().is_err()),
            ("invocation.onSuccess.topic", has_topic(&self.on_success)),
            ("invocation.onFailure.topic", has_topic(&self.on_failure)),
        ])
    }
}

fn target_of(field: &str, destination: &Option<Destination>) -> Result<Option<String>, String> {
    match destination.as_ref().and_then(|it| it.function.as_ref()) {
        Some(function) if !function.is_one_function() => {
            Err(format!("{field}.function must name one Function"))
        }
        function => Ok(function.map(FunctionReference::target)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn policy(spec: Value) -> Result<Policy, String> {
        serde_json::from_value::<Invocation>(spec).unwrap().policy()
    }

    #[test]
    fn delays_double_up_to_the_cap_and_end_with_the_attempts() {
        assert_eq!(policy(json!({"maxAge": "0s"})), Ok(Policy::default()));
        let retry = json!({"maxAttempts": 4, "backoffBase": "2s", "backoffCap": "5s"});
        let attempts = policy(json!({"retry": retry})).unwrap().attempts;
        let waits = [1, 2, 3, 4].map(|it| attempts.after(it, 0.5).map(|it| it.as_millis()));
        assert_eq!(waits, [Some(1000), Some(2000), Some(2500), None]);
    }

    #[test]
    fn an_error_names_its_field() {
        let workflow = json!({"function": {"type": "workflow", "name": "w"}});
        for (spec, field) in [
            (json!({"maxAge": "soon"}), "maxAge"),
            (
                json!({"retry": {"backoffBase": "2s", "backoffCap": "1s"}}),
                "backoffCap",
            ),
            (json!({"onFailure": workflow}), "onFailure"),
        ] {
            assert!(policy(spec).unwrap_err().contains(field), "{field}");
        }
    }
}
