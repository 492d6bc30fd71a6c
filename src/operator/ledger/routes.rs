//! What passes between the routers and the routes' machines other than through the API server: keys and samples.

use std::collections::HashMap;

use super::{Effect, Ledger};
use crate::protocol::{
    Uid,
    router::{RouteKeys, Sample, ToRouter},
};

/// Each function's calls and errors.
type Counts = HashMap<String, (u64, u64)>;

/// By the route's UID.
#[derive(Default)]
pub(super) struct Routes {
    keys: HashMap<Uid, RouteKeys>,
    /// The canary's step that is being counted, and its counts.
    samples: HashMap<Uid, (String, Counts)>,
}

impl Routes {
    pub fn all_keys(&self) -> impl Iterator<Item = ToRouter> {
        self.keys.iter().map(|(route, keys)| ToRouter::Keys {
            route: route.clone(),
            keys: Some(keys.clone()),
        })
    }

    pub fn count(
        &mut self,
        Sample {
            route,
            step,
            function,
            calls,
            errors,
        }: Sample,
    ) {
        if let Some((_, counts)) = self
            .samples
            .get_mut(&route)
            .filter(|(counted, _)| *counted == step)
        {
            let sum = counts.entry(function).or_default();
            *sum = (sum.0 + u64::from(calls), sum.1 + u64::from(errors));
        }
    }
}

impl Ledger {
    pub(super) fn set_keys(&mut self, route: Uid, keys: Option<RouteKeys>) {
        let before = match &keys {
            Some(keys) => self.routes.keys.insert(route.clone(), keys.clone()),
            None => self.routes.keys.remove(&route),
        };
        if before != keys {
            self.effects
                .push(Effect::Tell(None, ToRouter::Keys { route, keys }));
        }
    }

    pub(super) fn sample(&mut self, route: Uid, step: String) {
        if step.is_empty() {
            self.routes.samples.remove(&route);
        } else if self
            .routes
            .samples
            .get(&route)
            .is_none_or(|(counted, _)| *counted != step)
        {
            self.routes.samples.insert(route, (step, HashMap::new()));
        }
    }

    pub fn forget_route(&mut self, route: &str) {
        self.set_keys(route.into(), None);
        self.routes.samples.remove(route);
    }

    /// The function's calls in this step, and its errors.
    pub fn samples(&self, route: &str, step: &str, function: &str) -> (u64, u64) {
        let counts = self
            .routes
            .samples
            .get(route)
            .filter(|(counted, _)| counted == step);
        counts
            .and_then(|(_, counts)| counts.get(function))
            .copied()
            .unwrap_or_default()
    }
}
