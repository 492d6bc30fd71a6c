//! Counts of calls, which can be added up without losing their percentiles.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::exception::Exception;

/// A bucket's middle is then within 9% of all its times.
const BUCKETS_PER_DOUBLING: f64 = 4.0;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub errors: u64,
    /// The buckets of time that have calls, in order, with how many.
    buckets: Vec<(u8, u32)>,
}

/// The calls of one function and version since a router's last report.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counted {
    pub namespace: String,
    pub function: String,
    pub version: String,
    pub tally: Tally,
    pub timeouts: Option<Exception>,
}

impl Tally {
    pub fn count(&mut self, took: Duration, failed: bool) {
        let micros = (took.as_secs_f64() * 1e6).max(1.0);
        self.add_to((micros.log2() * BUCKETS_PER_DOUBLING) as u8, 1);
        self.errors += u64::from(failed);
    }

    pub fn add(&mut self, other: &Self) {
        for (bucket, calls) in &other.buckets {
            self.add_to(*bucket, *calls);
        }
        self.errors = self.errors.saturating_add(other.errors);
    }

    fn add_to(&mut self, bucket: u8, calls: u32) {
        match self.buckets.binary_search_by_key(&bucket, |it| it.0) {
            Ok(at) => self.buckets[at].1 = self.buckets[at].1.saturating_add(calls),
            Err(at) => self.buckets.insert(at, (bucket, calls)),
        }
    }

    pub fn calls(&self) -> u64 {
        self.buckets.iter().map(|it| u64::from(it.1)).sum()
    }

    /// In milliseconds. `None` with no calls.
    pub fn percentile(&self, percent: u64) -> Option<f64> {
        let rank = (self.calls() * percent).div_ceil(100);
        let mut seen = 0;
        for (bucket, calls) in &self.buckets {
            seen += u64::from(*calls);
            if seen >= rank {
                let micros = ((f64::from(*bucket) + 0.5) / BUCKETS_PER_DOUBLING).exp2();
                return Some(micros.round() / 1000.0);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_of_added_tallies_are_within_a_tenth_of_the_true_ones() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut micros = Vec::new();
            let mut sum = Tally::default();
            for _ in 0..3 {
                let mut part = Tally::default();
                for _ in 0..random.usize(1..100) {
                    let took = random.u64(100..200) << random.u32(0..24);
                    micros.push(took);
                    part.count(Duration::from_micros(took), false);
                }
                sum.add(&part);
            }
            micros.sort_unstable();
            assert_eq!(sum.calls(), micros.len() as u64);
            for percent in [50, 90, 99] {
                let exact = micros[(micros.len() * percent).div_ceil(100) - 1] as f64 / 1000.0;
                let given = sum.percentile(percent as u64).unwrap();
                assert!((given / exact - 1.0).abs() < 0.1, "{given} for {exact}");
            }
        }
        assert_eq!(Tally::default().percentile(50), None);
    }
}
