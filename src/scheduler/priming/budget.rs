//! Spends an Environment's primed pods where load time times expected cold starts is greatest.

use std::time::Duration;

/// A function that has a pod needs another far less often than one that has none.
const WHILE_SERVING: f64 = 0.25;
/// So that load time still ranks layers whose functions have long been quiet.
const LEAST_EXPECTED: f64 = 0.01;
/// A change costs a pod and a load, so it has to be worth this much more than what is there.
const INCUMBENCY: f64 = 1.5;

/// One way to prime a pod.
#[derive(Clone, Debug)]
pub struct Candidate {
    /// What it takes off a cold start.
    pub saving: Duration,
    /// Recent starts, and the most that there have been.
    pub recent: f64,
    pub peak: f64,
    /// Whether some function that could use it has no pod.
    pub has_cold_user: bool,
    /// Pods that are primed so now.
    pub held: u32,
}

impl Candidate {
    /// What its `nth` pod is worth, from 1. It takes two more starts to earn each further pod. The
    /// peak decides that, so that a pool does not shrink and grow with each lull.
    fn worth(&self, nth: u32) -> Option<f64> {
        if nth > 1 && self.peak < f64::from(nth) * 2.0 - 1.5 {
            return None;
        }
        let mut worth = self.saving.as_secs_f64() * self.recent.max(LEAST_EXPECTED);
        if !self.has_cold_user {
            worth *= WHILE_SERVING;
        }
        if nth <= self.held {
            worth *= INCUMBENCY;
        }
        // A second pod helps only a start that comes while the first is being replaced.
        Some(worth / f64::from(nth).powi(3))
    }
}

/// How many pods each candidate gets.
pub fn spend(budget: u32, candidates: &[Candidate]) -> Vec<u32> {
    let mut offers = Vec::new();
    for (index, candidate) in candidates.iter().enumerate() {
        let worths = (1..=budget).map_while(|nth| candidate.worth(nth));
        offers.extend(worths.map(|worth| (worth, index)));
    }
    offers.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut pods = vec![0; candidates.len()];
    for (_, index) in offers.into_iter().take(budget as usize) {
        pods[index] += 1;
    }
    pods
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn candidate(millis: u64, recent: f64) -> Candidate {
        Candidate {
            saving: Duration::from_millis(millis),
            recent,
            peak: recent,
            has_cold_user: true,
            held: 0,
        }
    }

    #[test]
    fn the_slow_and_often_cold_come_first() {
        let all = [
            candidate(100, 2.0),
            candidate(900, 1.0),
            candidate(300, 2.0),
        ];
        assert_eq!(spend(2, &all), [0, 1, 1]);
        assert_eq!(spend(9, &all), [1, 1, 1], "a spare budget is not spent");
        assert_eq!(spend(9, &[candidate(100, 5.0)]), [3]);
    }

    #[test]
    fn a_narrow_lead_displaces_no_pod() {
        let held = Candidate {
            held: 1,
            ..candidate(300, 1.0)
        };
        assert_eq!(spend(1, &[held.clone(), candidate(400, 1.0)]), [1, 0]);
        assert_eq!(spend(1, &[held, candidate(500, 1.0)]), [0, 1]);
    }

    proptest! {
        #[test]
        fn it_keeps_to_the_budget_and_stays_with_its_own_choice(
            budget in 0..8_u32,
            drawn in proptest::collection::vec((1..2000_u64, 0.0..20.0_f64), 0..8),
        ) {
            let mut all: Vec<_> = drawn.iter().map(|it| candidate(it.0, it.1)).collect();
            let pods = spend(budget, &all);
            prop_assert!(pods.iter().sum::<u32>() <= budget);
            for (candidate, pods) in all.iter_mut().zip(&pods) {
                candidate.held = *pods;
            }
            prop_assert_eq!(spend(budget, &all), pods);
        }
    }
}
