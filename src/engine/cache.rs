//! What the operator knows of one kind: a watch's objects, its own writes ahead of the watch, and
//! an index.

use std::{
    any::TypeId,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use kube::api::ObjectMeta;
use kube_runtime::{
    reflector::{ObjectRef, Store, store::Writer},
    watcher::Event,
};
use parking_lot::Mutex;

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
    store: Store<K>,
    inner: Arc<Mutex<Inner<K>>>,
    changes: Signal<Delta<K>>,
}

struct Inner<K: Watched> {
    writer: Writer<K>,
    terms: Vec<Terms<K>>,
    /// The types of those functions, so that one which several ask for runs once.
    term_types: HashSet<TypeId>,
    index: HashMap<String, BTreeSet<Key>>,
    /// The UIDs of objects that exist, but do not fit their type.
    unreadable: BTreeMap<Key, String>,
    /// The newest resource version that the watch has delivered.
    watched: u64,
}

enum State<K> {
    Present(K),
    Unreadable(String),
    Absent,
}

pub(super) fn object_ref<K: Watched>(key: &Key) -> ObjectRef<K> {
    let mut reference = ObjectRef::new(&key.name);
    reference.namespace = Some(key.namespace.clone()).filter(|namespace| !namespace.is_empty());
    reference
}

impl<K: Watched> Default for Cache<K> {
    fn default() -> Self {
        let mut writer = Writer::default();
        writer.apply_watcher_event(&Event::InitDone);
        let store = writer.as_reader();
        let inner = Inner {
            writer,
            terms: Vec::new(),
            term_types: HashSet::new(),
            index: HashMap::new(),
            unreadable: BTreeMap::new(),
            watched: 0,
        };
        Self {
            store,
            inner: Arc::new(Mutex::new(inner)),
            changes: Signal::default(),
        }
    }
}

impl<K: Watched> Inner<K> {
    fn add_to_index(&mut self, key: &Key, object: &K) {
        for term in self.terms.iter().flat_map(|terms| terms(object)) {
            self.index.entry(term).or_default().insert(key.clone());
        }
    }

    fn remove_from_index(&mut self, key: &Key, object: &K) {
        for term in self.terms.iter().flat_map(|terms| terms(object)) {
            let Some(keys) = self.index.get_mut(&term) else {
                continue;
            };
            keys.remove(key);
            if keys.is_empty() {
                self.index.remove(&term);
            }
        }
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
            for object in self.store.state() {
                inner.add_to_index(&Key::of(object.meta()), &object);
            }
        }
        self
    }

    /// The listener is called after each change, on a standby too, with no lock held.
    pub fn on_change(&self, listener: impl Fn(&Delta<K>) + Send + Sync + 'static) {
        self.changes.subscribe(listener);
    }

    pub fn get(&self, key: &Key) -> Option<Arc<K>> {
        self.store.get(&object_ref(key))
    }

    /// By namespace and name.
    pub fn all(&self) -> Vec<Arc<K>> {
        let mut all = self.store.state();
        all.sort_unstable_by(|a, b| place(a.meta()).cmp(&place(b.meta())));
        all
    }

    pub fn all_keys(&self) -> Vec<Key> {
        self.all().iter().map(|it| Key::of(it.meta())).collect()
    }

    /// By namespace and name.
    pub fn keys(&self, term: &str) -> Vec<Key> {
        let inner = self.inner.lock();
        inner
            .index
            .get(term)
            .into_iter()
            .flatten()
            .cloned()
            .collect()
    }

    pub fn find(&self, term: &str) -> Vec<Arc<K>> {
        let keys = self.keys(term);
        keys.iter().filter_map(|key| self.get(key)).collect()
    }

    pub fn any(&self, term: &str) -> bool {
        self.inner.lock().index.contains_key(term)
    }

    /// The UID of the object with this name, whether or not it can be read.
    pub fn uid_of(&self, key: &Key) -> Option<String> {
        self.uid_in(&self.inner.lock(), key)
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
        for object in self.store.state() {
            identities.insert(Key::of(object.meta()), uid(object.meta()).to_owned());
        }
        identities
    }

    fn uid_in(&self, inner: &Inner<K>, key: &Key) -> Option<String> {
        match self.get(key) {
            Some(object) => Some(uid(object.meta()).to_owned()),
            None => inner.unreadable.get(key).cloned(),
        }
    }

    pub(super) fn store(&self) -> Store<K> {
        self.store.clone()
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
        let delta = self.set(&mut inner, key, at, state);
        drop(inner);
        self.announce(delta);
    }

    fn keep_only(&self, present: &HashSet<Key>) {
        for key in self.identities().into_keys() {
            if !present.contains(&key) {
                let delta = self.set(&mut self.inner.lock(), key, u64::MAX, State::Absent);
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
        let delta = self.set(&mut inner, key, at, State::Present(object));
        drop(inner);
        self.announce(delta);
    }

    fn announce(&self, delta: Option<Delta<K>>) {
        if let Some(delta) = delta {
            self.changes.emit(&delta);
        }
    }

    /// `None` if this is no news.
    fn set(&self, inner: &mut Inner<K>, key: Key, at: u64, state: State<K>) -> Option<Delta<K>> {
        let old = self.get(&key);
        let old_uid = self.uid_in(inner, &key);
        if let Some(old) = &old {
            let held = version(old.meta());
            if held > at || (held == at && matches!(state, State::Present(_))) {
                return None;
            }
            inner.remove_from_index(&key, old);
        }
        inner.unreadable.remove(&key);
        match state {
            State::Present(mut object) => {
                slim(object.meta_mut());
                inner.add_to_index(&key, &object);
                inner.writer.apply_watcher_event(&Event::Apply(object));
            }
            State::Unreadable(uid) => {
                inner.unreadable.insert(key.clone(), uid);
                remove(&mut inner.writer, old.as_deref());
            }
            State::Absent if old_uid.is_none() => return None,
            State::Absent => remove(&mut inner.writer, old.as_deref()),
        }
        let new_uid = self.uid_in(inner, &key);
        Some(Delta {
            gone: old_uid.filter(|old| Some(old) != new_uid.as_ref()),
            new: self.get(&key),
            old,
            key,
        })
    }
}

fn place(meta: &ObjectMeta) -> [Option<&str>; 2] {
    [meta.namespace.as_deref(), meta.name.as_deref()]
}

fn remove<K: Watched>(writer: &mut Writer<K>, object: Option<&K>) {
    if let Some(object) = object {
        writer.apply_watcher_event(&Event::Delete(object.clone()));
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
}
