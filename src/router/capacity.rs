//! What namespaces share in a router: its connections, and the memory that holds bodies on their
//! way.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use http::Version;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use super::{
    failure::Failure,
    fair::{FairPool, Portion},
    sizes::{MAX_READ_AHEAD, Sizes},
};
use crate::support::{count, shares::Shares};

/// A body whose reader takes nothing for this long has stalled.
pub const STALL: Duration = Duration::from_secs(2);

/// One namespace may use a quarter of the memory for reading ahead, so that it cannot take it all.
const READ_AHEAD_SHARES: usize = 4;

pub struct Capacity {
    pub sizes: Sizes,
    pub connections: Arc<FairPool>,
    pub stalls: Arc<FairPool>,
    fast_replies: Arc<FairPool>,
    /// In bytes. Calls wait for these in order, so the next to run has been read first.
    read_ahead: Arc<Semaphore>,
    read_ahead_shares: Shares<String>,
}

impl Capacity {
    pub fn new(sizes: Sizes) -> Self {
        Self {
            sizes,
            connections: FairPool::new(sizes.connections),
            stalls: FairPool::new(sizes.stalls),
            fast_replies: FairPool::new(sizes.fast_replies),
            read_ahead: Semaphore::new(sizes.read_ahead_bytes).into(),
            read_ahead_shares: Shares::new(
                (sizes.read_ahead_bytes / READ_AHEAD_SHARES).max(MAX_READ_AHEAD),
            ),
        }
    }
}

/// One caller's connection. With HTTP/1 it counts against the namespace that it last called, for as
/// long as it is open. With HTTP/2 each of its calls counts as a connection, since each has one to
/// its pod.
#[derive(Default)]
pub struct Tenancy {
    last: Mutex<Option<Arc<Admission>>>,
    refused: AtomicBool,
    /// Cancelled when the connection must close at once.
    pub hang_up: CancellationToken,
}

impl Tenancy {
    pub fn admit(
        &self,
        capacity: &Arc<Capacity>,
        namespace: &str,
        version: Version,
    ) -> Result<Arc<Admission>, Failure> {
        let mut last = self.last.lock();
        if let Some(admission) = last.as_ref()
            && admission.connection.namespace == namespace
        {
            return Ok(admission.clone());
        }
        *last = None;
        let Some(connection) = capacity.connections.take(namespace) else {
            self.refused.store(true, Ordering::Relaxed);
            return Err(Failure::ShareUsed);
        };
        let is_exclusive = version < Version::HTTP_2;
        let hang_up = is_exclusive.then(|| self.hang_up.clone());
        let admission = Arc::new(Admission {
            capacity: capacity.clone(),
            connection,
            hang_up,
        });
        if is_exclusive {
            *last = Some(admission.clone());
        }
        Ok(admission)
    }

    /// If so it counts against nobody, and must not stay open.
    pub fn was_refused(&self) -> bool {
        self.refused.load(Ordering::Relaxed)
    }
}

/// A call's place in the router. Whatever keeps a connection open for the call holds it.
pub struct Admission {
    capacity: Arc<Capacity>,
    connection: Portion,
    hang_up: Option<CancellationToken>,
}

/// Memory for a request body: the namespace's share of it, and the router's.
pub struct Room([OwnedSemaphorePermit; 2]);

impl Room {
    pub fn shrink_to(&mut self, bytes: usize) {
        for permit in &mut self.0 {
            let surplus = permit.split(permit.num_permits().saturating_sub(bytes));
            drop(surplus);
        }
    }
}

impl Admission {
    /// The right to keep the buffers of a stalled body.
    pub fn stall(&self) -> Option<Portion> {
        self.capacity.stalls.take(&self.connection.namespace)
    }

    /// The right to large buffers for a long reply.
    pub fn fast_reply(&self) -> Option<Portion> {
        self.capacity.fast_replies.take(&self.connection.namespace)
    }

    pub async fn room(&self, bytes: usize) -> Option<Room> {
        let bytes = count(bytes);
        let namespace = self.connection.namespace.clone();
        let shares = &self.capacity.read_ahead_shares;
        let share = shares.take_many(namespace, bytes).await?;
        let memory = self.capacity.read_ahead.clone();
        let permit = memory.acquire_many_owned(bytes).await.ok()?;
        Some(Room([share, permit]))
    }

    /// Closes the caller's connection, unless other calls share it. One that waits to write would
    /// not see its body fail.
    pub fn hang_up(&self) {
        if let Some(hang_up) = &self.hang_up {
            hang_up.cancel();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kept_connection_counts_once_for_its_last_namespace_and_http2_for_each_call() {
        let capacity = Arc::new(Capacity::new(Sizes::new(4, 1024, usize::MAX)));
        let kept = Tenancy::default();
        for namespace in ["a", "a", "b"] {
            assert!(kept.admit(&capacity, namespace, Version::HTTP_11).is_ok());
            assert_eq!(
                capacity.connections.holdings(),
                [(namespace.to_owned(), 1)].into()
            );
        }
        drop(kept);
        let shared = Tenancy::default();
        let mut calls = Vec::new();
        for _ in 0..4 {
            calls.push(shared.admit(&capacity, "a", Version::HTTP_2));
        }
        let admitted: Vec<_> = calls.iter().map(Result::is_ok).collect();
        assert_eq!(admitted, [true, true, true, false]);
        assert!(shared.admit(&capacity, "b", Version::HTTP_2).is_ok());
    }
}
