//! How many pods a node can start at once before they all arrive late.

use std::time::Duration;

/// Starting is part waiting and part CPU, so even a small node does best with a few at a time.
const FEWEST: u32 = 3;
/// A start that takes less than this times the quickest was not held up by its neighbours, and one
/// that takes more than [`CROWDED`] times was.
const UNHINDERED: f64 = 1.4;
const CROWDED: f64 = 2.0;
/// The quickest start fades by this at each start of a single pod, as images and nodes change.
const DRIFT: f64 = 1.01;

#[derive(Clone, Copy, Debug)]
pub struct Pace {
    per_node: u32,
    quickest: Option<Duration>,
}

impl Default for Pace {
    fn default() -> Self {
        Self {
            per_node: FEWEST,
            quickest: None,
        }
    }
}

impl Pace {
    pub fn per_node(&self) -> u32 {
        self.per_node
    }

    /// A pod took this long to become claimable, with this many of its pool, itself included,
    /// starting on its node.
    pub fn started(&mut self, took: Duration, together: u32) {
        let drift = if together == 1 { DRIFT } else { 1.0 };
        let quickest = self.quickest.map_or(took, |it| it.mul_f64(drift).min(took));
        let is_first = self.quickest.replace(quickest).is_none();
        if is_first || together < self.per_node {
            return;
        }
        if took < quickest.mul_f64(UNHINDERED) {
            self.per_node += 1;
        } else if took > quickest.mul_f64(CROWDED) {
            self.per_node = (self.per_node - 1).max(FEWEST);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The pace after 40 pods on a node where one takes a second, half of it on one of its cores.
    fn settled_pace(cores: f64) -> u32 {
        let mut pace = Pace::default();
        pace.started(Duration::from_secs(1), 1);
        for _ in 0..40 {
            let together = pace.per_node();
            let took = (0.5 * f64::from(together) / cores).max(1.0);
            pace.started(Duration::from_secs_f64(took), together);
        }
        pace.per_node()
    }

    #[test]
    fn a_large_node_is_given_more_at_once_than_a_small_one() {
        assert!((3..=4).contains(&settled_pace(1.0)));
        assert!(settled_pace(16.0) >= 32);
    }
}
