//! Rate limits. Each is one time: when its caller will have its whole burst again.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{api::route_auth::RateLimit, protocol::Uid};

/// Of one route. Further callers share one limit.
const MAX_CALLERS: usize = 100_000;
const SWEEP_PERIOD: Duration = Duration::from_secs(10);

#[derive(Default)]
struct State {
    /// By route, and by a hash of the caller's claim.
    rested_at: HashMap<Uid, HashMap<u64, Instant>>,
    swept: Option<Instant>,
}

#[derive(Default)]
pub struct Limits {
    state: Mutex<State>,
    hasher: RandomState,
}

impl Limits {
    /// The error is how many seconds to wait. A call that is refused does not count.
    pub fn take(
        &self,
        route: &Uid,
        caller: &str,
        limit: &RateLimit,
        now: Instant,
    ) -> Result<(), u64> {
        let seconds = limit.seconds.unwrap_or(1);
        let spacing = Duration::from_secs(seconds.into()) / limit.calls.max(1);
        let slack = spacing.saturating_mul(limit.burst.unwrap_or(limit.calls).saturating_sub(1));

        let mut state = self.state.lock();
        if state.swept.is_none_or(|at| now >= at + SWEEP_PERIOD) {
            state.swept = Some(now);
            state.rested_at.retain(|_, callers| {
                callers.retain(|_, at| *at > now);
                !callers.is_empty()
            });
        }
        let callers = state.rested_at.entry(route.clone()).or_default();
        // With the limit in it, an edit to that starts afresh.
        let mut key = self.hasher.hash_one((caller, spacing, slack));
        if callers.len() >= MAX_CALLERS && !callers.contains_key(&key) {
            key = 0;
        }
        let rested_at = callers.entry(key).or_insert(now);
        let debt = rested_at.saturating_duration_since(now);
        if debt > slack {
            return Err((debt - slack).as_secs_f64().ceil() as u64);
        }
        *rested_at = now + debt + spacing;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_span_has_more_than_the_rate_and_a_burst_and_a_caller_that_waits_as_told_passes() {
        for seed in 0..100 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (calls, seconds, burst) = (rng.u32(1..20), rng.u32(1..30), rng.u32(1..10));
            let limit = RateLimit {
                calls,
                seconds: Some(seconds),
                burst: Some(burst),
                by: String::new(),
            };
            let limits = Limits::default();
            let take = |caller, now| limits.take(&"route".into(), caller, &limit, now);
            let mut now = Instant::now();
            let mut passed = Vec::new();
            assert_eq!(
                (0..99).filter(|_| take("other", now).is_ok()).count(),
                burst as usize
            );
            for _ in 0..100 {
                now += Duration::from_millis(rng.u64(..300));
                if let Err(wait) = take("one", now) {
                    now += Duration::from_secs(wait);
                    take("one", now).unwrap();
                }
                passed.push(now);
            }
            for (index, first) in passed.iter().enumerate() {
                for (count, last) in (1..).zip(&passed[index..]) {
                    let allowed = (*last - *first).as_secs_f64() * f64::from(calls)
                        / f64::from(seconds)
                        + f64::from(burst);
                    assert!(f64::from(count) <= allowed + 1e-6, "seed {seed}");
                }
            }
        }
    }
}
