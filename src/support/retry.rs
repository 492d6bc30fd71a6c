//! Retry delays. This is the only use of the `backoff` crate, which is unmaintained
//! (RUSTSEC-2025-0012, and RUSTSEC-2024-0384 for its `instant`): it does arithmetic here, on no
//! outside input.

use std::time::Duration;

use backoff::{ExponentialBackoff, ExponentialBackoffBuilder, backoff::Backoff as _};

const JITTER: f64 = 0.2;

/// Delays that double from `first` to `most`, a fifth either way, and never give up.
#[derive(Debug)]
pub struct Backoff(ExponentialBackoff);

impl Backoff {
    pub fn new(first: Duration, most: Duration) -> Self {
        let backoff = ExponentialBackoffBuilder::new()
            .with_initial_interval(first)
            .with_max_interval(most)
            .with_multiplier(2.0)
            .with_randomization_factor(0.0)
            .with_max_elapsed_time(None)
            .build();
        Self(backoff)
    }

    pub fn next(&mut self) -> Duration {
        let delay = self.0.next_backoff().unwrap_or(self.0.max_interval);
        // The crate's own jitter cannot be seeded.
        delay.mul_f64(1.0 + JITTER * (2.0 * fastrand::f64() - 1.0))
    }

    pub fn reset(&mut self) {
        self.0.reset();
    }
}
