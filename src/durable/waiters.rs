//! Who waits for a call or a run to end.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{reader::Reader, sql::Row};

/// Each holds a connection. A namespace gets one more only while it has fewer than are free.
const MAX_WAITS: usize = 4096;

#[derive(Default)]
struct State {
    by_id: HashMap<String, Arc<Notify>>,
    by_namespace: HashMap<String, usize>,
    count: usize,
}

#[derive(Clone, Default)]
pub struct Waiters(Arc<Mutex<State>>);

pub struct Waiter {
    all: Waiters,
    namespace: String,
    id: String,
    pub ended: Arc<Notify>,
}

impl Waiters {
    /// `None` if the namespace has its share.
    pub fn join(&self, namespace: &str, id: &str) -> Option<Waiter> {
        let mut state = self.0.lock();
        if state.by_namespace.get(namespace).copied().unwrap_or(0) >= MAX_WAITS - state.count {
            return None;
        }
        state.count += 1;
        *state.by_namespace.entry(namespace.to_owned()).or_default() += 1;
        Some(Waiter {
            all: self.clone(),
            namespace: namespace.to_owned(),
            id: id.to_owned(),
            ended: state.by_id.entry(id.to_owned()).or_default().clone(),
        })
    }

    pub fn wake(&self, id: &str) {
        if let Some(ended) = self.0.lock().by_id.get(id) {
            ended.notify_waiters();
        }
    }

    /// For what has ended on another replica, and so only with PostgreSQL.
    pub async fn poll(&self, reader: &Reader) -> anyhow::Result<()> {
        let ids = Vec::from_iter(self.0.lock().by_id.keys().cloned()).join(",");
        if ids.is_empty() {
            return Ok(());
        }
        let query = "SELECT awaited FROM unnest(string_to_array(?1, ',')) AS awaited
             WHERE NOT EXISTS (SELECT FROM calls WHERE id = awaited AND finished = 0)
             AND NOT EXISTS (SELECT FROM runs WHERE id = awaited AND finished = 0)";
        for id in reader
            .read(move |sql| sql.all(query, &[&ids], Row::text))
            .await?
        {
            self.wake(&id);
        }
        Ok(())
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let mut state = self.all.0.lock();
        state.count -= 1;
        if let Some(count) = state.by_namespace.get_mut(&self.namespace) {
            *count -= 1;
        }
        if state.by_namespace.get(&self.namespace) == Some(&0) {
            state.by_namespace.remove(&self.namespace);
        }
        // The table's, and this one's.
        if Arc::strong_count(&self.ended) == 2 {
            state.by_id.remove(&self.id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_leaves_room_for_others_and_nothing_is_kept() {
        let all = Waiters::default();
        let first = Vec::from_iter(std::iter::from_fn(|| all.join("a", "x")));
        assert_eq!(first.len(), MAX_WAITS / 2);
        assert!(all.join("b", "y").is_some());
        drop(first);
        let state = all.0.lock();
        assert!(state.by_id.is_empty() && state.by_namespace.is_empty());
    }
}
