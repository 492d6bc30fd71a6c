//! What the operator knows of one kind: a watch's objects, its own writes ahead of the watch, and
//! an index.

use std::{
    any::TypeId,
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use kube::api::ObjectMeta;
use parking_lot::Mutex;
use serde::Serialize;

use super::{index::Index, shelf::Shelf};
use crate::support::{
    kubernetes::{Change, Key, Watched, uid, version},
    signal::Signal,
};

/// kubectl's copy of the whole object, which would double its size here.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// An object before and after a change. One that cannot be read is `None`, though it has not gone.
pub struct Delta<K> {
    pub key: Key,
    pub old: Option<Arc<K>>,
    pub new: Option<Arc<K>>,
    /// The UID of the old object, if it was deleted or another has taken its name.
    pub gone: Option<String>,
}

impl<K: Watched> Delta<K> {
    /// The old object and the new, as far as they exist.
    pub fn both(&self) -> impl Iterator<Item = &K> {
        self.old.iter().chain(&self.new).map(Arc::as_ref)
    }

    /// Its owners of this kind, before and after.
    pub fn owners(&self, kind: &str) -> Vec<Key> {
        let owners = self
            .both()
            .flat_map(|it| it.meta().owner_references.iter().flatten());
        owners
            .filter(|owner| owner.kind == kind)
            .map(|owner| self.key.sibling(&owner.name))
            .collect()
    }

    /// Whether the object has come or gone, or this part of it has changed.
    pub fn changes<'a, T: PartialEq>(&'a self, part: impl Fn(&'a K) -> T) -> bool {
        self.old.as_deref().map(&part) != self.new.as_deref().map(&part)
    }
}

type Terms<K> = Box<dyn Fn(&K) -> Vec<String> + Send + Sync>;

/// A handle: its clones are the same cache. Only the engine can write to it.
#[derive(Clone)]
pub struct Cache<K: Watched> {
    inner: Arc<Mutex<Inner<K>>>,
    changes: Signal<Delta<K>>,
}

struct Inner<K: Watched> {
    objects: Shelf<K>,
    terms: Vec<Terms<K>>,
    /// The types of those functions, so that one which several ask for runs once.
    term_types: HashSet<TypeId>,
    index: Index,
    /// The UIDs of objects that exist, but do not fit their type.
    unreadable: BTreeMap<Key, String>,
    /// The newest resource version that the watch has delivered.
    watched: u64,
    edition: u64,
}

enum State<K> {
    Present(K),
    Unreadable(String),
    Absent,
}

impl<K: Watched> Default for Cache<K> {
    fn default() -> Self {
        let inner = Inner {
            objects: Shelf::default(),
            terms: Vec::new(),
            term_types: HashSet::new(),
            index: Index::default(),
            unreadable: BTreeMap::new(),
            watched: 0,
            edition: 0,
        };
        Self {
            inner: Arc::new(Mutex::new(inner)),
            changes: Signal::default(),
        }
    }
}

impl<K: Watched> Inner<K> {
    fn add_to_index(&mut self, key: &Arc<Key>, object: &K) {
        for term in self.terms.iter().flat_map(|terms| terms(object)) {
            self.index.add(&term, key);
        }
    }

    fn remove_from_index(&mut self, key: &Key, object: &K) {
        let key = Arc::new(key.clone());
        for term in self.terms.iter().flat_map(|terms| terms(object)) {
            self.index.remove(&term, &key);
        }
    }

    fn keys(&self) -> Vec<Arc<Key>> {
        let identities = self.objects.identities();
        identities.map(|(key, _)| key.clone()).collect()
    }

    fn uid_of(&self, key: &Key) -> Option<String> {
        match self.objects.uid_of(key) {
            Some(uid) => Some(uid.to_owned()),
            None => self.unreadable.get(key).cloned(),
        }
    }

    /// `None` if this is no news.
    fn set(&mut self, key: Key, at: u64, state: State<K>) -> Option<Delta<K>> {
        let old = self.objects.peek(&key);
        let old_uid = self.uid_of(&key);
        if let Some(old) = &old {
            let held = version(old.meta());
            if held > at || (held == at && matches!(state, State::Present(_))) {
                return None;
            }
            self.remove_from_index(&key, old);
        }
        self.unreadable.remove(&key);
        let mut new = None;
        match state {
            State::Present(mut object) => {
                slim(object.meta_mut());
                let object = new.insert(Arc::new(object));
                let key = self.objects.insert(&key, object.clone());
                self.add_to_index(&key, object);
            }
            State::Unreadable(uid) => {
                self.unreadable.insert(key.clone(), uid);
                self.objects.remove(&key);
            }
            State::Absent if old_uid.is_none() => return None,
            State::Absent => self.objects.remove(&key),
        }
        self.edition += 1;
        let new_uid = self.uid_of(&key);
        Some(Delta {
            gone: old_uid.filter(|old| Some(old) != new_uid.as_ref()),
            new,
            old,
            key,
        })
    }
}

impl<K: Watched> Cache<K> {
    /// Has [`Self::find`] give each object under these terms too.
    pub fn indexed<F>(self, terms: F) -> Self
    where
        F: Fn(&K) -> Vec<String> + Copy + Send + Sync + 'static,
    {
        // A function or closure that holds nothing is the same wherever its type is.
        let is_new = size_of::<F>() > 0 || self.inner.lock().term_types.insert(TypeId::of::<F>());
        if is_new {
            let mut inner = self.inner.lock();
            inner.terms.push(Box::new(terms));
            for key in inner.keys() {
                if let Some(object) = inner.objects.peek(&key) {
                    inner.add_to_index(&key, &object);
                }
            }
        }
        self
    }

    /// For a kind of which there may be very many: those not in use take little room, and some
    /// microseconds to get.
    pub fn packed(self) -> Self
    where
        K: Serialize + PartialEq,
    {
        self.inner.lock().objects.pack_from_now_on();
        self
    }

    /// The listener is called after each change, on a standby too, with no lock held.
    pub fn on_change(&self, listener: impl Fn(&Delta<K>) + Send + Sync + 'static) {
        self.changes.subscribe(listener);
    }

    pub fn get(&self, key: &Key) -> Option<Arc<K>> {
        self.inner.lock().objects.get(key)
    }

    /// By namespace and name.
    pub fn all(&self) -> Vec<Arc<K>> {
        self.each().collect()
    }

    /// As [`Self::all`], with only one unpacked at a time.
    pub fn each(&self) -> impl Iterator<Item = Arc<K>> {
        let keys = self.inner.lock().keys();
        keys.into_iter().filter_map(|key| self.peek(&key))
    }

    /// As [`Self::get`], for a walk over many.
    pub fn peek(&self, key: &Key) -> Option<Arc<K>> {
        self.inner.lock().objects.peek(key)
    }

    /// It changes whenever anything in the cache does.
    pub fn edition(&self) -> u64 {
        self.inner.lock().edition
    }

    pub fn all_keys(&self) -> Vec<Key> {
        let inner = self.inner.lock();
        let identities = inner.objects.identities();
        identities.map(|(key, _)| Key::clone(key)).collect()
    }

    /// By namespace and name.
    pub fn keys(&self, term: &str) -> Vec<Key> {
        self.inner.lock().index.under(term).cloned().collect()
    }

    pub fn find(&self, term: &str) -> Vec<Arc<K>> {
        let keys = self.keys(term);
        keys.iter().filter_map(|key| self.get(key)).collect()
    }

    pub fn any(&self, term: &str) -> bool {
        self.inner.lock().index.under(term).next().is_some()
    }

    /// The UID of the object with this name, whether or not it can be read.
    pub fn uid_of(&self, key: &Key) -> Option<String> {
        self.inner.lock().uid_of(key)
    }

    pub fn has_unreadable(&self, namespace: &str) -> bool {
        let inner = self.inner.lock();
        inner
            .unreadable
            .keys()
            .any(|key| key.namespace == namespace)
    }

    /// The name and UID of every object, whether or not it can be read.
    pub fn identities(&self) -> BTreeMap<Key, String> {
        let inner = self.inner.lock();
        let mut identities = inner.unreadable.clone();
        for (key, uid) in inner.objects.identities() {
            identities.insert(Key::clone(key), uid.to_owned());
        }
        identities
    }

    pub(super) fn apply(&self, change: Change<K>) {
        match change {
            Change::Applied(object) => {
                let key = Key::of(object.meta());
                self.apply_one(key, version(object.meta()), State::Present(object));
            }
            Change::Unreadable(meta) => {
                let state = State::Unreadable(uid(&meta).to_owned());
                self.apply_one(Key::of(&meta), version(&meta), state);
            }
            Change::Deleted(meta) => self.apply_one(Key::of(&meta), version(&meta), State::Absent),
            Change::Listed(present) => self.keep_only(&present),
        }
    }

    fn apply_one(&self, key: Key, at: u64, state: State<K>) {
        let mut inner = self.inner.lock();
        inner.watched = inner.watched.max(at);
        let delta = inner.set(key, at, state);
        drop(inner);
        self.announce(delta);
    }

    fn keep_only(&self, present: &HashSet<Key>) {
        for key in self.identities().into_keys() {
            if !present.contains(&key) {
                let delta = self.inner.lock().set(key, u64::MAX, State::Absent);
                self.announce(delta);
            }
        }
    }

    /// Takes the answer to a write, so that the next step does not repeat it. If the watch is
    /// already past that version, the object may since have been deleted.
    pub(super) fn absorb(&self, object: K) {
        let mut inner = self.inner.lock();
        let at = version(object.meta());
        if at <= inner.watched {
            return;
        }
        let key = Key::of(object.meta());
        let delta = inner.set(key, at, State::Present(object));
        drop(inner);
        self.announce(delta);
    }

    fn announce(&self, delta: Option<Delta<K>>) {
        if let Some(delta) = delta {
            self.changes.emit(&delta);
        }
    }
}

fn slim(meta: &mut ObjectMeta) {
    meta.managed_fields = None;
    if let Some(annotations) = &mut meta.annotations {
        annotations.remove(LAST_APPLIED);
    }
}

#[cfg(test)]
impl<K: Watched> Cache<K> {
    /// Delivers a change as a watch would.
    pub fn feed(&self, change: Change<K>) {
        self.apply(change);
    }

    pub fn put(&self, object: K) {
        self.apply(Change::Applied(object));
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

    /// For each change, the UID that has gone.
    fn record(cache: &Cache<Package>) -> Arc<Mutex<Vec<Option<String>>>> {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let log = seen.clone();
        cache.on_change(move |delta| log.lock().push(delta.gone.clone()));
        seen
    }

    #[test]
    fn a_lagging_watch_does_not_undo_a_write_and_a_late_answer_does_not_revive_the_deleted() {
        let cache = Cache::default().indexed(|it: &Package| vec![it.spec.buildcmd.clone()]);
        let seen = record(&cache);
        cache.absorb(package(5));
        cache.put(package(4));
        assert!(!cache.any("4"));
        assert_eq!(cache.find("5").len(), 1);
        cache.apply(Change::Deleted(package(7).metadata.into()));
        cache.absorb(package(6));
        assert!(cache.all().is_empty() && !cache.any("5"));
        assert_eq!(seen.lock().len(), 2);
    }

    #[test]
    fn a_relist_deletes_what_went_meanwhile() {
        let cache = Cache::default();
        cache.put(package(1));
        let seen = record(&cache);
        cache.apply(Change::Listed(HashSet::new()));
        assert_eq!(*seen.lock(), [package(1).metadata.uid]);
        assert!(cache.all().is_empty());
    }

    #[test]
    fn an_object_that_cannot_be_read_has_not_gone_until_it_is_deleted() {
        let cache = Cache::default();
        let key = Key::of(&package(1).metadata);
        cache.put(package(1));
        let seen = record(&cache);
        cache.apply(Change::Unreadable(package(2).metadata.into()));
        assert!(cache.get(&key).is_none());
        assert_eq!(cache.uid_of(&key), package(1).metadata.uid);
        cache.apply(Change::Deleted(package(3).metadata.into()));
        assert_eq!(*seen.lock(), [None, package(1).metadata.uid]);
        assert!(cache.identities().is_empty());
    }

    #[test]
    fn an_object_that_has_been_packed_is_found_changed_and_deleted_as_any_other() {
        let cache = Cache::default()
            .packed()
            .indexed(|it: &Package| vec![it.spec.buildcmd.clone()]);
        let named = |name: u64, version| {
            let mut package = package(version);
            package.metadata.name = Some(name.to_string());
            package
        };
        for name in 1..=600 {
            cache.put(named(name, name));
        }
        assert_eq!(*cache.find("1")[0], named(1, 1));
        cache.put(named(2, 1));
        cache.put(named(3, 700));
        cache.apply(Change::Deleted(named(4, 701).metadata.into()));
        let found = ["2", "3", "4", "700"].map(|term| cache.any(term));
        assert_eq!(
            (found, cache.each().count()),
            ([true, false, false, true], 599)
        );
    }
}
