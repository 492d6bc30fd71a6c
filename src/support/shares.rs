//! A cap on how much of something shared one party may hold.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub struct Shares<Party> {
    each: usize,
    held: Mutex<HashMap<Party, Weak<Semaphore>>>,
}

impl<Party: Eq + Hash> Shares<Party> {
    pub fn new(each: usize) -> Self {
        Self {
            each,
            held: Mutex::default(),
        }
    }

    /// Waits until the party holds less than its share.
    pub async fn take(&self, party: Party) -> Option<OwnedSemaphorePermit> {
        self.take_many(party, 1).await
    }

    /// Waits until the party's share has room for `amount`, which must be no more than a share.
    pub async fn take_many(&self, party: Party, amount: u32) -> Option<OwnedSemaphorePermit> {
        let share = {
            let mut held = self.held.lock();
            if held.len() == held.capacity() {
                held.retain(|_, share| share.strong_count() > 0);
            }
            let share = held
                .get(&party)
                .and_then(Weak::upgrade)
                .unwrap_or_else(|| Semaphore::new(self.each).into());
            held.insert(party, Arc::downgrade(&share));
            share
        };
        share.acquire_many_owned(amount).await.ok()
    }
}
