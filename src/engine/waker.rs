//! The keys that one controller has yet to step, and the usual reasons to add some.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::cache::{Cache, Delta};
use crate::support::kubernetes::{Key, Watched};

/// How long [`Waker::soon`] holds a key back. The API writes that follow a cold start would
/// otherwise compete for the CPU with the call itself.
const SOON: Duration = Duration::from_millis(30);

#[derive(Default)]
struct Queue {
    keys: Mutex<BTreeSet<Key>>,
    bell: Notify,
}

impl Queue {
    fn add(&self, key: Key) {
        self.keys.lock().insert(key);
        self.bell.notify_one();
    }

    fn take(&self) -> BTreeSet<Key> {
        std::mem::take(&mut *self.keys.lock())
    }

    fn stream(self: Arc<Self>, delay: Option<Duration>) -> impl Stream<Item = Key> + Send {
        let batches = stream::unfold(self, move |queue| async move {
            queue.bell.notified().await;
            if let Some(delay) = delay {
                tokio::time::sleep(delay).await;
            }
            Some((stream::iter(queue.take()), queue))
        });
        batches.flatten()
    }
}

/// Until its controller runs, as on a standby, it keeps nothing: a controller starts by stepping
/// every object.
#[derive(Clone)]
pub struct Waker {
    kind: Arc<str>,
    queues: Arc<Mutex<Option<Queues>>>,
}

#[derive(Clone, Default)]
struct Queues {
    now: Arc<Queue>,
    soon: Arc<Queue>,
}

impl Waker {
    pub fn of<K: Watched>() -> Self {
        Self {
            kind: K::kind(&()).into(),
            queues: Arc::default(),
        }
    }

    pub fn key(&self, key: Key) {
        if let Some(queues) = &*self.queues.lock() {
            queues.now.add(key);
        }
    }

    pub fn keys(&self, keys: impl IntoIterator<Item = Key>) {
        for key in keys {
            self.key(key);
        }
    }

    /// Once the call that caused this has had time to finish.
    pub fn soon(&self, key: Key) {
        if let Some(queues) = &*self.queues.lock() {
            queues.soon.add(key);
        }
    }

    /// At each change to the cache, wakes the keys that `affected` gives.
    pub fn on<K: Watched, Keys: IntoIterator<Item = Key>>(
        &self,
        cache: &Cache<K>,
        affected: impl Fn(&Delta<K>) -> Keys + Send + Sync + 'static,
    ) {
        let waker = self.clone();
        cache.on_change(move |delta| waker.keys(affected(delta)));
    }

    /// At each change to an object, wakes its owner if that is of this controller's kind.
    pub fn on_owned<K: Watched>(&self, cache: &Cache<K>) {
        let kind = self.kind.clone();
        self.on(cache, move |delta| delta.owners(&kind));
    }

    /// Keys are kept from now on.
    #[cfg(test)]
    pub fn start(&self) {
        self.queues.lock().get_or_insert_default();
    }

    pub(super) fn stream(&self) -> impl Stream<Item = Key> + Send + use<> {
        let Queues { now, soon } = self.queues.lock().get_or_insert_default().clone();
        stream::select(now.stream(None), soon.stream(Some(SOON)))
    }

    /// The keys that have been woken since this was last asked.
    #[cfg(test)]
    pub fn take(&self) -> BTreeSet<Key> {
        let Queues { now, soon } = self.queues.lock().get_or_insert_default().clone();
        now.take().into_iter().chain(soon.take()).collect()
    }
}
