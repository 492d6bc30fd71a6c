//! The calls that routers have counted on the routes, aliases and releases that a canary is
//! moving.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use super::watched;
use crate::{
    engine::{Cache, Caches},
    protocol::{Uid, router::Sample},
    support::kubernetes::Watched,
};

#[derive(Clone, Copy, Default)]
struct Count {
    calls: u64,
    errors: u64,
}

struct CountedStep {
    step: String,
    by_function: HashMap<String, Count>,
}

#[derive(Clone, Default)]
pub struct Samples {
    by_route: Arc<Mutex<HashMap<Uid, CountedStep>>>,
}

impl Samples {
    pub(super) fn new(caches: &Caches) -> Self {
        let samples = Self::default();
        samples.forget_with(&watched::routes(caches));
        samples.forget_with(&watched::aliases(caches));
        samples.forget_with(&watched::releases(caches));
        samples
    }

    fn forget_with<K: Watched>(&self, cache: &Cache<K>) {
        let by_route = self.by_route.clone();
        cache.on_change(move |delta| {
            if let Some(gone) = &delta.gone {
                by_route.lock().remove(gone.as_str());
            }
        });
    }

    /// Counts the route's calls in this step of its canary from now on; with no step, none.
    pub fn count_step(&self, route: Uid, step: String) {
        let mut by_route = self.by_route.lock();
        if step.is_empty() {
            by_route.remove(&route);
        } else if by_route.get(&route).is_none_or(|it| it.step != step) {
            let by_function = HashMap::new();
            by_route.insert(route, CountedStep { step, by_function });
        }
    }

    pub fn add(&self, sample: Sample) {
        if let Some(counted) = self.by_route.lock().get_mut(&sample.route)
            && counted.step == sample.step
        {
            let count = counted.by_function.entry(sample.function).or_default();
            count.calls += u64::from(sample.calls);
            count.errors += u64::from(sample.errors);
        }
    }

    /// The function's calls in this step, and its errors.
    pub fn of(&self, route: &str, step: &str, function: &str) -> (u64, u64) {
        let by_route = self.by_route.lock();
        let counted = by_route.get(route).filter(|it| it.step == step);
        let count = counted.and_then(|it| it.by_function.get(function));
        let Count { calls, errors } = count.copied().unwrap_or_default();
        (calls, errors)
    }
}
