//! What the operator knows of one kind: a watch's objects, its own writes ahead of the watch, and an index.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use kube_runtime::{
    reflector::{ObjectRef, Store, store::Writer},
    watcher::Event,
};
use parking_lot::Mutex;

use crate::support::kubernetes::{Change, Key, Watched, version};

/// An object before and after a change.
pub type Delta<K> = (Option<Arc<K>>, Option<Arc<K>>);

pub struct Cache<K: Watched> {
    store: Store<K>,
    inner: Mutex<Inner<K>>,
    /// The terms under which [`Cache::find`] gives an object.
    terms: fn(&K) -> Vec<String>,
}

struct Inner<K: Watched> {
    writer: Writer<K>,
    index: HashMap<String, BTreeSet<Key>>,
    /// The newest resource version that the watch has delivered.
    watched: u64,
}

pub fn object_ref<K: Watched>(key: &Key) -> ObjectRef<K> {
    let mut reference = ObjectRef::new(&key.name);
    reference.namespace = Some(key.namespace.clone()).filter(|namespace| !namespace.is_empty());
    reference
}

impl<K: Watched> Cache<K> {
    pub fn new(terms: fn(&K) -> Vec<String>) -> Self {
        let mut writer = Writer::default();
        writer.apply_watcher_event(&Event::InitDone);
        Self {
            store: writer.as_reader(),
            inner: Mutex::new(Inner {
                writer,
                index: HashMap::new(),
                watched: 0,
            }),
            terms,
        }
    }

    pub fn store(&self) -> Store<K> {
        self.store.clone()
    }

    pub fn get(&self, key: &Key) -> Option<Arc<K>> {
        self.store.get(&object_ref(key))
    }

    pub fn all(&self) -> Vec<Arc<K>> {
        self.store.state()
    }

    pub fn keys(&self, term: &str) -> Vec<Key> {
        self.inner
            .lock()
            .index
            .get(term)
            .into_iter()
            .flatten()
            .cloned()
            .collect()
    }

    pub fn find(&self, term: &str) -> Vec<Arc<K>> {
        self.keys(term)
            .iter()
            .filter_map(|key| self.get(key))
            .collect()
    }

    pub fn apply(&self, change: Change<K>) -> Vec<Delta<K>> {
        let inner = &mut *self.inner.lock();
        let (key, at, object) = match change {
            Change::Applied(object) => {
                (Key::of(object.meta()), version(object.meta()), Some(object))
            }
            Change::Deleted(meta) => (Key::of(&meta), version(&meta), None),
            Change::Listed(present) => {
                let gone = self
                    .all()
                    .into_iter()
                    .map(|object| Key::of(object.meta()))
                    .filter(|key| !present.contains(key));
                return gone
                    .filter_map(|key| self.set(inner, &key, u64::MAX, None))
                    .collect();
            }
        };
        inner.watched = inner.watched.max(at);
        self.set(inner, &key, at, object).into_iter().collect()
    }

    /// Takes the answer to a write, so that the next step does not repeat it. If the watch is already past that
    /// version, the object may since have been deleted.
    pub fn absorb(&self, object: K) -> Option<Delta<K>> {
        let (inner, at) = (&mut *self.inner.lock(), version(object.meta()));
        (at > inner.watched).then(|| self.set(inner, &Key::of(object.meta()), at, Some(object)))?
    }

    fn set(&self, inner: &mut Inner<K>, key: &Key, at: u64, object: Option<K>) -> Option<Delta<K>> {
        let old = self.get(key);
        let held = old.as_ref().map(|old| version(old.meta()));
        if held.is_some_and(|held| held > at || (held == at && object.is_some())) {
            return None;
        }
        for term in old.iter().flat_map(|old| (self.terms)(old)) {
            if inner
                .index
                .get_mut(&term)
                .is_some_and(|keys| keys.remove(key) && keys.is_empty())
            {
                inner.index.remove(&term);
            }
        }
        let event = match object {
            Some(mut object) => {
                let meta = object.meta_mut();
                meta.managed_fields = None;
                meta.annotations.iter_mut().for_each(|all| {
                    drop(all.remove("kubectl.kubernetes.io/last-applied-configuration"))
                });
                for term in (self.terms)(&object) {
                    inner.index.entry(term).or_default().insert(key.clone());
                }
                Event::Apply(object)
            }
            None => Event::Delete(K::clone(old.as_ref()?)),
        };
        inner.writer.apply_watcher_event(&event);
        Some((old, self.get(key)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{api::Package, support::testing::object};

    fn package(version: u64) -> Package {
        let mut package: Package = object("p", json!({"buildcmd": version.to_string()}));
        package.metadata.resource_version = Some(version.to_string());
        package
    }

    #[test]
    fn a_lagging_watch_does_not_undo_a_write_and_a_late_answer_does_not_revive_the_deleted() {
        let cache = Cache::new(|package: &Package| vec![package.spec.buildcmd.clone()]);
        cache.absorb(package(5)).unwrap();
        assert!(cache.apply(Change::Applied(package(4))).is_empty());
        assert_eq!((cache.find("4").len(), cache.find("5").len()), (0, 1));
        cache.apply(Change::Deleted(package(7).metadata.into()));
        assert!(cache.absorb(package(6)).is_none());
        assert!(cache.all().is_empty() && cache.find("5").is_empty());
    }

    #[test]
    fn a_relist_deletes_what_went_meanwhile() {
        let cache = Cache::new(|_| Vec::new());
        cache.apply(Change::Applied(package(1)));
        assert!(matches!(
            cache.apply(Change::Listed(Default::default()))[..],
            [(Some(_), None)]
        ));
    }
}
