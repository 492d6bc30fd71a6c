//! Decides whether a call that did not succeed is tried again.

use std::time::Duration;

use http::StatusCode;
use serde_json::Value;
use tokio::time::Instant;

use crate::{api::retry::Delays, support::Backoff};

/// Short, since most causes pass at once, such as a router that has yet to hear of a function.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// Bounds how late an event is after an outage has ended.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// How often an event may be lost with a router before that counts against it. It may be the cause.
const FORGIVEN_LOSSES: u32 = 5;
/// The router's reasons for a call that has passed a deadline.
const LATE: [&str; 3] = ["function_timeout", "stream_idle", "stream_max_duration"];
/// The router's reasons for a call that no function has seen.
const UNSENT: [&str; 9] = [
    "quota_exceeded",
    "durable_unavailable",
    "route_not_found",
    "capacity_exceeded",
    "specialization_failed",
    "function_unavailable",
    "executor_unavailable",
    "dial_error",
    "router_full",
];

/// A call that was not sent is always tried again, until `give_up`.
#[derive(Clone, Copy, Default)]
pub struct Policy {
    /// More tries of a call that the function failed.
    pub retries: u32,
    /// Before those tries. Any other try comes after a short pause.
    pub delays: Option<Delays>,
    /// Whether a call is sent again when a router went down with it.
    pub at_least_once: bool,
    pub give_up: Option<Instant>,
    pub keep_answer: bool,
}

/// Why a try did not succeed.
#[derive(Clone, Debug, PartialEq)]
pub enum Miss {
    Unsent(String),
    /// The function may have run, and is not to blame.
    Lost(String),
    /// Its pod died, perhaps of another event.
    Died(String),
    /// It passed its deadline, and may still be running.
    Late(String),
    Failed(String),
}

impl Miss {
    /// Whether the handler may still be running, so that neither the next try nor a timer's next
    /// run may begin yet. An answer that is cut short at its deadline looks like any lost call.
    pub fn may_still_run(&self, policy: &Policy) -> bool {
        match self {
            Self::Late(_) => true,
            Self::Lost(_) => !policy.at_least_once,
            Self::Unsent(_) | Self::Died(_) | Self::Failed(_) => false,
        }
    }

    pub fn into_message(self) -> String {
        match self {
            Self::Unsent(cause) => format!("the call was not sent: {cause}"),
            Self::Lost(cause) | Self::Died(cause) | Self::Late(cause) | Self::Failed(cause) => {
                cause
            }
        }
    }
}

/// When the next try comes.
#[derive(Debug, PartialEq)]
pub enum Next {
    Never,
    /// After a pause from [`backoff`].
    Soon,
    /// After the trigger's own delay.
    After(Duration),
}

#[derive(Default)]
pub struct Tries {
    failures: u32,
    losses: u32,
    /// A pod has died with it. From then on it is sent alone, so that an event which kills pods
    /// takes no other along.
    suspect: bool,
}

impl Tries {
    pub fn must_go_alone(&self) -> bool {
        self.suspect
    }

    pub fn after(&mut self, miss: &Miss, policy: &Policy) -> Next {
        match miss {
            Miss::Unsent(_) => Next::Soon,
            Miss::Lost(_) if policy.at_least_once && self.losses < FORGIVEN_LOSSES => {
                self.losses += 1;
                Next::Soon
            }
            Miss::Died(_) if policy.at_least_once && !self.suspect => {
                self.suspect = true;
                Next::Soon
            }
            Miss::Lost(_) | Miss::Died(_) | Miss::Late(_) | Miss::Failed(_) => {
                self.failures = self.failures.saturating_add(1);
                match policy.delays {
                    _ if self.failures > policy.retries => Next::Never,
                    Some(delays) => Next::After(delays.after(self.failures)),
                    None => Next::Soon,
                }
            }
        }
    }
}

/// Reads one of the router's own errors.
pub fn refusal(status: StatusCode, body: &[u8]) -> Miss {
    let error: Value = serde_json::from_slice(body).unwrap_or_default();
    let reason = error["reason"].as_str().unwrap_or_default();
    let message = match error["message"].as_str() {
        Some(message) => message.to_owned(),
        None => format!("the router answered {status}"),
    };
    match reason {
        "router_lost" | "pod_lost" => Miss::Lost(message),
        "function_error" => Miss::Died(message),
        // The answer to HEAD has no body.
        "" if matches!(status.as_u16(), 404 | 429 | 503) => Miss::Unsent(message),
        "" if status == StatusCode::GATEWAY_TIMEOUT => Miss::Late(message),
        _ if LATE.contains(&reason) => Miss::Late(message),
        _ if UNSENT.contains(&reason) => Miss::Unsent(message),
        _ => Miss::Failed(message),
    }
}

pub fn backoff() -> Backoff {
    Backoff::new(FIRST_PAUSE, LONGEST_PAUSE)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// How many tries are made, up to 20, if each misses so.
    fn tries(miss: fn(String) -> Miss, retries: u32, at_least_once: bool) -> usize {
        let policy = Policy {
            retries,
            at_least_once,
            ..Default::default()
        };
        let mut tries = Tries::default();
        let mut count = 1;
        while count < 20 && tries.after(&miss(String::new()), &policy) != Next::Never {
            count += 1;
        }
        count
    }

    #[test]
    fn only_calls_that_may_have_run_use_up_retries() {
        assert_eq!(tries(Miss::Unsent, 0, false), 20);
        assert_eq!(tries(Miss::Failed, 0, true), 1);
        assert_eq!(tries(Miss::Failed, 3, true), 4);
        assert_eq!(tries(Miss::Lost, 0, false), 1);
        assert_eq!(tries(Miss::Lost, 0, true), 6);
        assert_eq!(tries(Miss::Died, 0, false), 1);
        assert_eq!(tries(Miss::Died, 0, true), 2);
        assert_eq!(tries(Miss::Died, 2, true), 4);
    }

    #[test]
    fn a_triggers_own_delays_follow_only_the_tries_that_count() {
        let minutes = |count: u64| Duration::from_secs(60 * count);
        let policy = Policy {
            retries: 2,
            delays: Some(Delays {
                first: minutes(1),
                longest: minutes(10),
            }),
            at_least_once: true,
            ..Default::default()
        };
        let mut tries = Tries::default();
        for (miss, expected) in [
            (Miss::Unsent(String::new()), Next::Soon),
            (Miss::Failed(String::new()), Next::After(minutes(1))),
            (Miss::Lost(String::new()), Next::Soon),
            (Miss::Late(String::new()), Next::After(minutes(2))),
            (Miss::Failed(String::new()), Next::Never),
        ] {
            assert_eq!(tries.after(&miss, &policy), expected, "{miss:?}");
        }
    }

    #[test]
    fn the_routers_reason_says_whether_the_function_may_have_run() {
        for (reason, expected) in [
            ("dial_error", Miss::Unsent(String::new())),
            ("router_lost", Miss::Lost(String::new())),
            ("pod_lost", Miss::Lost(String::new())),
            ("function_timeout", Miss::Late(String::new())),
            ("a_later_releases", Miss::Failed(String::new())),
        ] {
            let body = json!({"reason": reason, "message": ""}).to_string();
            assert_eq!(refusal(StatusCode::BAD_GATEWAY, body.as_bytes()), expected);
        }
    }
}
