//! The content of the Secrets and ConfigMaps that functions and triggers refer to. Of all others
//! only metadata is watched.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use bytes::Bytes;
use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, Secret},
};
use kube::{Api, Client, api::ObjectMeta, core::PartialObjectMeta};
use parking_lot::Mutex;

use crate::{
    api::{common::Problem, reason::Reason},
    engine::{Cache, Caches, Selection, term},
    protocol::fetcher::Blob,
    support::{
        kubernetes::{Key, Watched, version},
        signal::Signal,
    },
    workload::pod::policy::keep_keys_private,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum SourceKind {
    Secret,
    ConfigMap,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Source {
    pub kind: SourceKind,
    pub key: Key,
}

impl Source {
    /// The Secret beside this object, if one is named.
    pub fn secret(referrer: &ObjectMeta, name: &str) -> Option<Self> {
        (!name.is_empty()).then(|| Self {
            kind: SourceKind::Secret,
            key: Key::of(referrer).sibling(name),
        })
    }

    pub fn not_found(&self) -> Problem {
        match self.kind {
            SourceKind::Secret => not_found(Reason::SecretNotFound, "Secret", &self.key),
            SourceKind::ConfigMap => not_found(Reason::ConfigMapNotFound, "ConfigMap", &self.key),
        }
    }

    pub fn term(&self) -> String {
        term(&format!("{:?}", self.kind), &self.key)
    }
}

pub type Content = Arc<BTreeMap<String, Blob>>;

pub enum Lookup {
    Missing,
    /// It exists, but its newest content has yet to be read.
    Unread,
    Found(Content),
}

pub enum Unavailable {
    Unread(Source),
    Refused(Problem),
}

pub fn not_found(reason: Reason, kind: &str, key: &Key) -> Problem {
    let Key { namespace, name } = key;
    let message = format!("{kind} {name:?} does not exist in namespace {namespace:?}; create it");
    Problem::new(reason, message)
}

/// Whether any object of one kind has this index term.
type InUse = Box<dyn Fn(&str) -> bool + Send + Sync>;

#[derive(Clone)]
pub struct Sources {
    home: Arc<str>,
    secrets: Cache<PartialObjectMeta<Secret>>,
    config_maps: Cache<PartialObjectMeta<ConfigMap>>,
    /// With the resource version that was read.
    contents: Arc<Mutex<HashMap<Source, (u64, Content)>>>,
    users: Arc<Mutex<Vec<InUse>>>,
    changes: Signal<Source>,
}

impl Sources {
    pub(super) fn new(caches: &Caches, home: &str) -> Self {
        let sources = Self {
            home: home.into(),
            secrets: caches.metadata(Selection::served()),
            config_maps: caches.metadata(Selection::served()),
            contents: Arc::default(),
            users: Arc::default(),
            changes: Signal::default(),
        };
        sources.follow(&sources.secrets, SourceKind::Secret);
        sources.follow(&sources.config_maps, SourceKind::ConfigMap);
        sources
    }

    fn follow<K: Watched>(&self, cache: &Cache<K>, kind: SourceKind) {
        let contents = self.contents.clone();
        let changes = self.changes.clone();
        cache.on_change(move |delta| {
            let key = delta.key.clone();
            let source = Source { kind, key };
            contents.lock().remove(&source);
            changes.emit(&source);
        });
    }

    /// The listener hears of each one that has changed, or has been read.
    pub fn on_change(&self, listener: impl Fn(&Source) + Send + Sync + 'static) {
        self.changes.subscribe(listener);
    }

    /// Indexes the cache by [`Source::term`]. Content is kept only while some object names it.
    pub fn used_by<K: Watched>(&self, cache: &Cache<K>, named: fn(&K) -> Vec<Source>) {
        let terms = move |object: &K| named(object).iter().map(Source::term).collect();
        let users = cache.clone().indexed(terms);
        self.users
            .lock()
            .push(Box::new(move |term| users.any(term)));
        let sources = self.clone();
        cache.on_change(move |delta| {
            for source in delta.old.iter().flat_map(|old| named(old)) {
                sources.forget_if_unused(&source);
            }
        });
    }

    fn forget_if_unused(&self, source: &Source) {
        let term = source.term();
        if !self.users.lock().iter().any(|in_use| in_use(&term)) {
            self.contents.lock().remove(source);
        }
    }

    /// Its resource version, if it exists.
    pub fn version(&self, Source { kind, key }: &Source) -> Option<u64> {
        Some(match kind {
            SourceKind::Secret => version(&self.secrets.get(key)?.metadata),
            SourceKind::ConfigMap => version(&self.config_maps.get(key)?.metadata),
        })
    }

    pub fn look_up(&self, source: &Source) -> Lookup {
        let Some(newest) = self.version(source) else {
            return Lookup::Missing;
        };
        match self.contents.lock().get(source) {
            Some((held, content)) if *held >= newest => Lookup::Found(content.clone()),
            _ => Lookup::Unread,
        }
    }

    /// The content of one that cannot be done without.
    pub fn require(&self, source: Source) -> Result<Content, Unavailable> {
        let Key { namespace, name } = &source.key;
        keep_keys_private(&name.as_str().into(), namespace, &self.home)
            .map_err(Unavailable::Refused)?;
        match self.look_up(&source) {
            Lookup::Missing => Err(Unavailable::Refused(source.not_found())),
            Lookup::Unread => Err(Unavailable::Unread(source)),
            Lookup::Found(content) => Ok(content),
        }
    }

    /// Reads its content from the API server.
    pub async fn read(&self, source: Source, client: &Client) -> anyhow::Result<()> {
        let Key { namespace, name } = &source.key;
        let read = match source.kind {
            SourceKind::Secret => {
                let secrets = Api::<Secret>::namespaced(client.clone(), namespace);
                let secret = secrets.get(name).await?;
                (version(&secret.metadata), content(secret.data, None))
            }
            SourceKind::ConfigMap => {
                let maps = Api::<ConfigMap>::namespaced(client.clone(), namespace);
                let map = maps.get(name).await?;
                (version(&map.metadata), content(map.binary_data, map.data))
            }
        };
        self.contents.lock().insert(source.clone(), read);
        self.changes.emit(&source);
        Ok(())
    }

    /// As if it had been watched and read.
    #[cfg(test)]
    pub fn put(&self, source: Source, version: u64, content: Content) {
        use kube::core::PartialObjectMetaExt;

        let metadata = ObjectMeta {
            namespace: Some(source.key.namespace.clone()),
            name: Some(source.key.name.clone()),
            resource_version: Some(version.to_string()),
            ..Default::default()
        };
        match source.kind {
            SourceKind::Secret => self.secrets.put(metadata.into_response_partial()),
            SourceKind::ConfigMap => self.config_maps.put(metadata.into_response_partial()),
        }
        self.contents.lock().insert(source, (version, content));
    }
}

fn content(
    binary: Option<BTreeMap<String, ByteString>>,
    text: Option<BTreeMap<String, String>>,
) -> Content {
    let mut content = BTreeMap::new();
    for (key, ByteString(bytes)) in binary.unwrap_or_default() {
        content.insert(key, Blob(Bytes::from(bytes)));
    }
    for (key, text) in text.unwrap_or_default() {
        content.insert(key, Blob(Bytes::from(text)));
    }
    Arc::new(content)
}
