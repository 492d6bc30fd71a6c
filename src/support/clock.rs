//! Time as an argument: a clock that tests can replace, and arithmetic that cannot overflow.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

type Reading = Arc<dyn Fn() -> Timestamp + Send + Sync>;

#[derive(Clone)]
pub struct Clock {
    steady: Reading,
    wall: Reading,
}

impl Clock {
    pub fn system() -> Self {
        let then = Timestamp::now();
        let started = Instant::now();
        Self {
            steady: Arc::new(move || then.saturating_add(started.elapsed()).unwrap_or(then)),
            wall: Arc::new(Timestamp::now),
        }
    }

    #[cfg(test)]
    pub fn reading(time: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        let time = Arc::new(time);
        Self {
            steady: time.clone(),
            wall: time,
        }
    }

    /// It never jumps: a corrected time of day must not make everything seem old.
    pub fn now(&self) -> Timestamp {
        (self.steady)()
    }

    pub fn time_of_day(&self) -> Timestamp {
        (self.wall)()
    }
}

/// Zero if `since` is in the future.
pub fn age(since: Timestamp, now: Timestamp) -> Duration {
    now.duration_since(since).try_into().unwrap_or_default()
}

pub fn clock_seconds(now: Timestamp) -> f64 {
    now.as_duration().as_secs_f64()
}

/// The Kubernetes API keeps whole seconds.
pub fn stamp(now: Timestamp) -> Time {
    Time(Timestamp::from_second(now.as_second()).unwrap_or(now))
}
