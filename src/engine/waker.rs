//! The keys that one controller has yet to step, and the usual reasons to add some.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};

use super::cache::{Cache, Delta};
use crate::support::kubernetes::{Key, Watched};

/// How long [`Waker::soon`] holds a key back. The API writes that follow a cold start would
/// otherwise compete for the CPU with the call itself.
const SOON: Duration = Duration::from_millis(30);

#[derive(Default)]
struct Queue {
    /// With when each is due.
    keys: Mutex<BTreeMap<Key, Instant>>,
    bell: Notify,
}

impl Queue {
    fn add(&self, key: Key, delay: Duration) {
        let due = Instant::now() + delay;
        self.keys.lock().entry(key).or_insert(due);
        self.bell.notify_one();
    }

    fn take(&self) -> BTreeMap<Key, Instant> {
        std::mem::take(&mut *self.keys.lock())
    }

    /// All keys of a queue have the same delay, so those of a later batch are due later.
    fn stream(self: Arc<Self>) -> impl Stream<Item = Key> + Send {
        let batches = stream::unfold(self, |queue| async move {
            queue.bell.notified().await;
            let mut batch: Vec<_> = queue.take().into_iter().collect();
            batch.sort_by_key(|(_, due)| *due);
            Some((stream::iter(batch), queue))
        });
        batches.flatten().then(|(key, due)| async move {
            // A timer would round up to the next millisecond.
            if due > Instant::now() {
                sleep_until(due).await;
            }
            key
        })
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
            queues.now.add(key, Duration::ZERO);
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
            queues.soon.add(key, SOON);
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
        stream::select(now.stream(), soon.stream())
    }

    /// The keys that have been woken since this was last asked.
    #[cfg(test)]
    pub fn take(&self) -> Vec<Key> {
        let Queues { now, soon } = self.queues.lock().get_or_insert_default().clone();
        now.take()
            .into_keys()
            .chain(soon.take().into_keys())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn each_key_that_is_woken_soon_waits_its_whole_delay() {
        let waker = Waker::of::<Pod>();
        let start = Instant::now();
        let times = waker.stream().map(move |key| (key.name, start.elapsed()));
        let times = tokio::spawn(times.take(3).collect::<Vec<_>>());
        waker.soon(Key::new("ns", "first"));
        tokio::time::sleep(SOON / 2).await;
        waker.soon(Key::new("ns", "second"));
        waker.key(Key::new("ns", "now"));
        let expected = [("now", SOON / 2), ("first", SOON), ("second", SOON * 3 / 2)];
        let expected = expected.map(|(name, at)| (name.to_owned(), at));
        assert_eq!(times.await.unwrap(), expected);
    }
}
