//! A right to act that ends unless it is renewed.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

#[derive(Clone, Default)]
pub struct Term(Arc<Mutex<Option<Instant>>>);

impl Term {
    pub fn extend(&self, until: Instant) {
        *self.0.lock() = Some(until);
    }

    pub fn end(&self) {
        *self.0.lock() = None;
    }

    /// To be checked before each act, since a process that was paused wakes up believing in it.
    pub fn holds(&self) -> bool {
        self.0.lock().is_some_and(|until| Instant::now() < until)
    }
}
