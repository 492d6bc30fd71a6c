//! The size that an Environment wants its pool to have, waiting calls aside, and why.

use std::time::Duration;

use jiff::Timestamp;

use super::{effect::Effect, view::View};
use crate::{
    api::{Environment, environment::PoolRange},
    engine::Step,
    scheduler::PoolView,
    support::{clock::clock_seconds, kubernetes::uid, seconds},
};

/// A new leader has seen no claims, and leaves a pool as large as it finds it for this long.
const LEARNING: Duration = Duration::from_secs(60);

pub struct Size {
    pub pods: u32,
    /// Empty if it is not new, or the pool is fixed.
    pub why: String,
}

pub fn choose(
    step: &mut Step<Effect>,
    environment: &Environment,
    current: u32,
    scheduled: &PoolView,
    view: &View,
    now: Timestamp,
) -> Size {
    let ledger = view.scheduler.read();
    let forecast = ledger.forecast(uid(&environment.metadata));
    let Some((PoolRange { min, max }, forecast)) = environment.spec.pool.zip(forecast) else {
        return Size::unexplained(environment.spec.pool_size());
    };
    let at = clock_seconds(now);
    if let Some(wait) = forecast.next_look(at) {
        step.again_in(seconds(wait));
    }
    let unchanged = Size::unexplained(current.min(max).max(min));
    let behind = scheduled
        .last_short
        .and_then(|waited| forecast.catch_up(current, clock_seconds(waited), at));
    let Some(need) = behind.or_else(|| forecast.resize(current, at)) else {
        return unchanged;
    };
    let total = need.pods();
    let would_shrink = total <= current && current > min;
    if would_shrink && !step.elapsed(scheduled.active_since, LEARNING, now) {
        return unchanged;
    }
    let timed = match need.periodic {
        0 => String::new(),
        periodic => format!(", {periodic} of them for a burst that is due"),
    };
    let replace = forecast.replace_seconds();
    Size {
        pods: total.min(max).max(min),
        why: format!("recent claims need {total}{timed}; a pod takes {replace:.1} s to replace"),
    }
}

impl Size {
    fn unexplained(pods: u32) -> Self {
        Self {
            pods,
            why: String::new(),
        }
    }

    /// For the status of a pool that is heading for `pods`. The words change only when the size
    /// does.
    pub fn explain(self, environment: &Environment, pods: u32) -> Self {
        let old = environment.status.as_ref().filter(|old| {
            old.wanted_pods == pods
                && Some(old.observed_generation) == environment.metadata.generation
        });
        let why = match (environment.spec.pool, old) {
            (None, _) => String::new(),
            (Some(range), _) if pods == range.min => "pool.min: recent claims need no more".into(),
            (_, Some(old)) if !old.sizing.is_empty() => old.sizing.clone(),
            _ if pods > self.pods => "calls are waiting for pods".into(),
            (Some(range), _) if pods == range.max && !self.why.is_empty() => {
                format!("pool.max; {}", self.why)
            }
            _ if self.why.is_empty() => {
                "as it was; recent claims give no cause for a change".into()
            }
            _ => self.why,
        };
        Self { pods, why }
    }
}
