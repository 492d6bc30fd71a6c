//! Something scarce that namespaces share.
//!
//! A namespace may hold three times what it leaves free. Alone it gets three quarters, each
//! newcomer finds room, and as portions come back those that compete end up with equal parts.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

const HELD_PER_FREE: usize = 3;

pub struct FairPool(Mutex<Holdings>);

struct Holdings {
    free: usize,
    held: HashMap<String, usize>,
}

/// One unit of a pool. Dropping it gives it back.
pub struct Portion {
    pool: Arc<FairPool>,
    pub namespace: String,
}

impl FairPool {
    pub fn new(size: usize) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Holdings {
            free: size,
            held: HashMap::new(),
        })))
    }

    pub fn take(self: &Arc<Self>, namespace: &str) -> Option<Portion> {
        let mut holdings = self.0.lock();
        let left = holdings.free.checked_sub(1)?;
        match holdings.held.get_mut(namespace) {
            Some(held) if *held >= left.saturating_mul(HELD_PER_FREE) => return None,
            Some(held) => *held += 1,
            None => {
                holdings.held.insert(namespace.to_owned(), 1);
            }
        }
        holdings.free = left;
        Some(Portion {
            pool: self.clone(),
            namespace: namespace.to_owned(),
        })
    }

    /// What each namespace holds, if anything.
    pub fn holdings(&self) -> HashMap<String, usize> {
        self.0.lock().held.clone()
    }
}

impl Drop for Portion {
    fn drop(&mut self) {
        let mut holdings = self.pool.0.lock();
        holdings.free += 1;
        match holdings.held.get_mut(&self.namespace) {
            Some(held @ 2..) => *held -= 1,
            _ => {
                holdings.held.remove(&self.namespace);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take_all(pool: &Arc<FairPool>, namespace: &str) -> Vec<Portion> {
        let mut portions = Vec::new();
        while let Some(portion) = pool.take(namespace) {
            portions.push(portion);
        }
        portions
    }

    #[test]
    fn greedy_namespaces_leave_room_and_come_to_equal_parts() {
        let pool = FairPool::new(1000);
        let mut first = take_all(&pool, "a");
        let mut second = take_all(&pool, "b");
        assert_eq!((first.len(), second.len()), (750, 187));
        assert!(pool.take("c").is_some());
        for _ in 0..1000 {
            first.pop();
            first.extend(take_all(&pool, "a"));
            second.extend(take_all(&pool, "b"));
        }
        assert!(
            first.len().abs_diff(second.len()) <= 4,
            "{:?}",
            pool.holdings()
        );
    }

    proptest::proptest! {
        #[test]
        fn no_order_of_events_overdraws_or_loses_a_unit(
            size in 1..12_usize,
            events in proptest::collection::vec(0..5_usize, 0..80),
        ) {
            let pool = FairPool::new(size);
            let mut portions = Vec::new();
            for event in events {
                match ["a", "b", "c"].get(event) {
                    Some(namespace) => {
                        let is_new = !pool.holdings().contains_key(*namespace);
                        let is_owed = is_new && portions.len() < size;
                        let portion = pool.take(namespace);
                        assert!(portion.is_some() || !is_owed);
                        portions.extend(portion);
                    }
                    None if portions.is_empty() => {}
                    None => {
                        portions.remove(event % portions.len());
                    }
                }
                assert!(portions.len() <= size);
                assert_eq!(pool.holdings().values().sum::<usize>(), portions.len());
            }
            drop(portions);
            assert!(pool.holdings().is_empty());
            assert_eq!(pool.0.lock().free, size);
        }
    }
}
