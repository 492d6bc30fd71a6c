//! The size that an Environment wants its pool to have, waiting calls aside, and why.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    api::{Environment, environment::PoolRange},
    operator::{
        action::{Step, clock_seconds},
        ledger::PoolView,
        world::World,
    },
    support::{kubernetes::uid, seconds},
};

/// A new leader has seen no claims, and leaves a pool as large as it finds it for this long.
const LEARNING: Duration = Duration::from_secs(60);

pub struct Size {
    pub pods: u32,
    /// Empty if it is not new, or the pool is fixed.
    pub why: String,
}

pub fn choose(
    step: &mut Step,
    environment: &Environment,
    current: u32,
    view: &PoolView,
    world: &World,
    now: Timestamp,
) -> Size {
    let ledger = world.ledger.lock();
    let (Some(PoolRange { min, max }), Some(forecast)) = (
        environment.spec.pool,
        ledger.forecast(uid(&environment.metadata)),
    ) else {
        return Size {
            pods: environment.spec.pool_size(),
            why: String::new(),
        };
    };
    forecast
        .next_look(clock_seconds(now))
        .into_iter()
        .for_each(|wait| step.again_in(seconds(wait)));
    let need = forecast.resize(current, clock_seconds(now));
    let need = need.filter(|need| {
        need.pods() > current || current <= min || step.elapsed(view.active_since, LEARNING, now)
    });
    let why = need.map(|need| {
        let (total, replace) = (need.pods(), forecast.replace_seconds());
        let timed = (need.periodic > 0)
            .then(|| format!(", {} of them for a burst that is due", need.periodic));
        format!(
            "recent claims need {total}{}; a pod takes {replace:.1} s to replace",
            timed.unwrap_or_default()
        )
    });
    Size {
        pods: need.map_or(current, |need| need.pods()).min(max).max(min),
        why: why.unwrap_or_default(),
    }
}

impl Size {
    /// For the status of a pool that is heading for `pods`. The words change only when the size does.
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
