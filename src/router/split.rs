//! Which of the targets of a route, alias or release gets a call, and what a canary needs to know of
//! how they do.

use std::sync::atomic::{AtomicU32, Ordering};

use crate::{
    api::{function_reference::Weights, target},
    protocol::{Uid, router::Sample},
    support::kubernetes::Key,
};

#[derive(Debug)]
pub struct Share {
    /// For a route, what it names. For an alias or a release, a record.
    pub target: Key,
    /// That without any alias or version.
    pub function: Key,
    /// The sum of the weights up to and with this one.
    bound: u64,
    calls: AtomicU32,
    errors: AtomicU32,
}

impl Share {
    fn new(target: Key, bound: u64) -> Self {
        Self {
            function: target.sibling(target::function_of(&target.name)),
            target,
            bound,
            calls: AtomicU32::new(0),
            errors: AtomicU32::new(0),
        }
    }
}

#[derive(Debug)]
pub struct Split {
    shares: Vec<Share>,
    /// Its object's UID and the canary's step, while there is one.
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

    pub fn all_to(target: Key) -> Self {
        Self {
            shares: vec![Share::new(target, 1)],
            sampled: None,
        }
    }

    pub fn functions(&self) -> impl Iterator<Item = &Key> {
        self.shares.iter().map(|share| &share.function)
    }

    pub fn shares(&self) -> &[Share] {
        &self.shares
    }

    /// The index of a share. `is_chosen` stands for the draw of a router that passed the call on,
    /// which holds only for one of these shares. `luck` is spread evenly over all its values; as a
    /// share grows, it keeps those that it had.
    pub fn draw(
        &self,
        is_chosen: impl Fn(&Share) -> bool,
        luck: impl FnOnce() -> u64,
    ) -> Option<usize> {
        if self.shares.len() == 1 {
            return Some(0);
        }
        if let Some(chosen) = self.shares.iter().position(is_chosen) {
            return Some(chosen);
        }
        let point = (u128::from(luck()) * u128::from(self.shares.last()?.bound)) >> u64::BITS;
        self.shares
            .iter()
            .position(|share| point < u128::from(share.bound))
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
                    function: share.target.name.clone(),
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
        let drawn = |chosen: Option<&str>, name| {
            let draw = || split.draw(|it| chosen == Some(&it.target.name), || fastrand::u64(..));
            (0..4000)
                .filter(|_| split.shares[draw().unwrap()].target.name == name)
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
