//! Which of a route's functions gets a call, and what a canary needs to know of how they do.

use std::sync::atomic::{AtomicU32, Ordering};

use crate::{
    api::function_reference::Weights,
    protocol::{Uid, router::Sample},
    support::kubernetes::Key,
};

#[derive(Debug)]
pub struct Share {
    pub function: Key,
    /// The sum of the weights up to and with this one.
    bound: u64,
    calls: AtomicU32,
    errors: AtomicU32,
}

impl Share {
    fn new(function: Key, bound: u64) -> Self {
        Self {
            function,
            bound,
            calls: AtomicU32::new(0),
            errors: AtomicU32::new(0),
        }
    }
}

#[derive(Debug)]
pub struct Split {
    shares: Vec<Share>,
    /// The route's UID and the canary's step, while there is one.
    sampled: Option<(Uid, String)>,
}

impl Split {
    /// `None` if no function has any weight.
    pub fn new(namespace: &str, weights: &Weights, sampled: Option<(Uid, String)>) -> Option<Self> {
        let mut bound = 0_u64;
        let mut shares = Vec::new();
        for (name, weight) in weights {
            if let Ok(weight @ 1..) = u64::try_from(*weight) {
                bound = bound.saturating_add(weight);
                shares.push(Share::new(Key::new(namespace, name), bound));
            }
        }
        if shares.is_empty() {
            return None;
        }
        Some(Self { shares, sampled })
    }

    pub fn all_to(function: Key) -> Self {
        Self {
            shares: vec![Share::new(function, 1)],
            sampled: None,
        }
    }

    pub fn functions(&self) -> impl Iterator<Item = &Key> {
        self.shares.iter().map(|share| &share.function)
    }

    /// `chosen` is the draw of the router that passed the call on. It holds only for one of the
    /// route's own functions.
    pub fn draw(&self, chosen: Option<&str>) -> Option<&Share> {
        if let [only] = &self.shares[..] {
            return Some(only);
        }
        let is_chosen = |share: &&Share| Some(&*share.function.name) == chosen;
        if let Some(share) = self.shares.iter().find(is_chosen) {
            return Some(share);
        }
        let point = fastrand::u64(..self.shares.last()?.bound);
        self.shares.iter().find(|share| point < share.bound)
    }

    pub fn is_sampled(&self) -> bool {
        self.sampled.is_some()
    }

    pub fn count(&self, share: &Share, failed: bool) {
        if self.is_sampled() {
            share.calls.fetch_add(1, Ordering::Relaxed);
            share.errors.fetch_add(failed.into(), Ordering::Relaxed);
        }
    }

    /// The calls since this was last asked.
    pub fn take_samples(&self) -> Vec<Sample> {
        let Some((route, step)) = &self.sampled else {
            return Vec::new();
        };
        let mut samples = Vec::new();
        for share in &self.shares {
            let errors = share.errors.swap(0, Ordering::Relaxed);
            let calls = share.calls.swap(0, Ordering::Relaxed);
            if calls > 0 || errors > 0 {
                samples.push(Sample {
                    route: route.clone(),
                    step: step.clone(),
                    function: share.function.name.clone(),
                    calls,
                    errors,
                });
            }
        }
        samples
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_follow_the_weights_and_a_peers_draw_only_within_the_route() {
        fastrand::seed(1);
        let weights = [("a", 1), ("b", 0), ("c", 3)]
            .map(|(name, weight)| (name.to_owned(), weight))
            .into();
        let split = Split::new("ns", &weights, None).unwrap();
        let drawn = |chosen, name| {
            (0..4000)
                .filter(|_| split.draw(chosen).unwrap().function.name == name)
                .count()
        };
        assert!((900..1100).contains(&drawn(None, "a")));
        assert_eq!(
            [
                drawn(Some("a"), "a"),
                drawn(Some("b"), "b"),
                drawn(Some("other"), "other")
            ],
            [4000, 0, 0]
        );
    }
}
