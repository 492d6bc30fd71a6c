//! The content of the Secrets and ConfigMaps that functions and triggers refer to. Of all others only metadata is watched.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use bytes::Bytes;
use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, Secret},
};
use kube::{Api, Client, api::ObjectMeta};
use parking_lot::Mutex;

use super::{
    pod::policy::keep_keys_private,
    world::{World, term},
};
use crate::{
    api::common::Problem,
    protocol::fetcher::Blob,
    support::kubernetes::{Key, version},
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

/// The content of one that cannot be done without.
pub fn require(source: Source, world: &World) -> Result<Content, Unavailable> {
    let Key { namespace, name } = &source.key;
    keep_keys_private(&name.as_str().into(), namespace, world).map_err(Unavailable::Refused)?;
    match source.look_up(world) {
        Lookup::Missing => Err(Unavailable::Refused(not_found(
            &format!("{:?}", source.kind),
            &source.key,
        ))),
        Lookup::Unread => Err(Unavailable::Unread(source)),
        Lookup::Found(content) => Ok(content),
    }
}

pub fn not_found(kind: &str, key: &Key) -> Problem {
    let message = format!(
        "{kind} {:?} does not exist in namespace {:?}; create it",
        key.name, key.namespace
    );
    Problem::new(&format!("{kind}NotFound"), message)
}

impl Source {
    /// The Secret beside this object, if one is named.
    pub fn secret(referrer: &ObjectMeta, name: &str) -> Option<Self> {
        (!name.is_empty()).then(|| Self {
            kind: SourceKind::Secret,
            key: Key::of(referrer).sibling(name),
        })
    }

    pub fn term(&self) -> String {
        term(&format!("{:?}", self.kind), &self.key)
    }

    pub fn look_up(&self, world: &World) -> Lookup {
        let newest = match self.kind {
            SourceKind::Secret => world
                .secrets
                .get(&self.key)
                .map(|found| version(&found.metadata)),
            SourceKind::ConfigMap => world
                .config_maps
                .get(&self.key)
                .map(|found| version(&found.metadata)),
        };
        match (newest, world.sources.0.lock().get(self)) {
            (None, _) => Lookup::Missing,
            (Some(newest), Some((held, content))) if *held >= newest => {
                Lookup::Found(content.clone())
            }
            _ => Lookup::Unread,
        }
    }

    /// Its resource version and content, from the API server.
    pub async fn read(&self, client: Client) -> kube::Result<(u64, Content)> {
        let Key { namespace, name } = &self.key;
        let (meta, binary, text) = match self.kind {
            SourceKind::Secret => {
                let secret = Api::<Secret>::namespaced(client, namespace)
                    .get(name)
                    .await?;
                (secret.metadata, secret.data, None)
            }
            SourceKind::ConfigMap => {
                let map = Api::<ConfigMap>::namespaced(client, namespace)
                    .get(name)
                    .await?;
                (map.metadata, map.binary_data, map.data)
            }
        };
        let binary = binary
            .into_iter()
            .flatten()
            .map(|(key, ByteString(bytes))| (key, Blob(Bytes::from(bytes))));
        let text = text
            .into_iter()
            .flatten()
            .map(|(key, text)| (key, Blob(Bytes::from(text))));
        Ok((version(&meta), Arc::new(binary.chain(text).collect())))
    }
}

#[derive(Default)]
pub struct Sources(Mutex<HashMap<Source, (u64, Content)>>);

impl Sources {
    pub fn store(&self, source: Source, read: (u64, Content)) {
        self.0.lock().insert(source, read);
    }

    pub fn forget(&self, source: &Source) {
        self.0.lock().remove(source);
    }
}
