//! Every cache that has been asked for. Those who ask for the same objects share one watch.

use std::{any::Any, sync::Arc};

use futures::future::BoxFuture;
use k8s_openapi::{ClusterResourceScope, NamespaceResourceScope};
use kube::{
    Api, Client, Resource,
    api::{ApiResource, DynamicObject},
    core::PartialObjectMeta,
};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::{sync::oneshot, task::JoinSet};

use super::{
    cache::Cache,
    selection::{Namespaces, Selection},
};
use crate::support::kubernetes::{Change, Watched, scoped, watch, watch_metadata};

/// Runs for ever, and says when its first listing is in.
type Watch = Box<dyn Fn(Client, oneshot::Sender<()>) -> BoxFuture<'static, ()> + Send + Sync>;
/// Takes the answer to a write if the object is one of its own. Returns it as its type has it.
type Absorb = Box<dyn Fn(&DynamicObject) -> serde_json::Result<Value> + Send + Sync>;

struct Entry {
    kind: String,
    selection: Selection,
    cache: Box<dyn Any + Send + Sync>,
    watch: Watch,
    /// Whether its kind may be missing from the cluster, so that its owner starts the watch.
    is_optional: bool,
    absorb: Option<Absorb>,
    #[cfg(test)]
    feed: Box<dyn Fn(Change<Value>) + Send + Sync>,
}

#[derive(Clone)]
pub struct Caches {
    namespaces: Namespaces,
    entries: Arc<Mutex<Vec<Arc<Entry>>>>,
}

impl Caches {
    /// `served` is the one namespace that is served, or `None` for all.
    pub fn new(home: &str, served: Option<&str>) -> Self {
        Self {
            namespaces: Namespaces {
                home: home.to_owned(),
                served: served.map(str::to_owned),
            },
            entries: Arc::default(),
        }
    }

    pub fn of<K: Watched<Scope: Scope> + Serialize>(&self, selection: Selection) -> Cache<K> {
        self.find_or_add(selection, |cache, selection| self.whole(cache, selection))
    }

    /// For a kind that the cluster may not have. It stays empty until [`Self::watch_optional`].
    pub fn optional<K: Watched<Scope: Scope> + Serialize>(&self, selection: Selection) -> Cache<K> {
        self.find_or_add(selection, |cache, selection| Entry {
            is_optional: true,
            ..self.whole(cache, selection)
        })
    }

    pub fn metadata<K>(&self, selection: Selection) -> Cache<PartialObjectMeta<K>>
    where
        PartialObjectMeta<K>: Watched<Scope: Scope>,
    {
        self.find_or_add(selection, |cache, selection| {
            let namespace = selection.namespace(&self.namespaces).map(str::to_owned);
            let config = selection.watcher_config();
            let filled = cache.clone();
            let watch: Watch = Box::new(move |client, listed| {
                let api =
                    <PartialObjectMeta<K> as Resource>::Scope::api(client, namespace.as_deref());
                Box::pin(watch_metadata(api, config.clone(), fill(&filled, listed)))
            });
            self.entry(cache, selection, watch)
        })
    }

    fn find_or_add<K: Watched>(
        &self,
        selection: Selection,
        make: impl FnOnce(&Cache<K>, Selection) -> Entry,
    ) -> Cache<K> {
        let mut entries = self.entries.lock();
        let mut alike = entries.iter().filter(|entry| entry.selection == selection);
        if let Some(cache) = alike.find_map(|entry| entry.cache.downcast_ref::<Cache<K>>()) {
            return cache.clone();
        }
        let cache = Cache::default();
        entries.push(Arc::new(make(&cache, selection)));
        cache
    }

    fn whole<K: Watched<Scope: Scope> + Serialize>(
        &self,
        cache: &Cache<K>,
        selection: Selection,
    ) -> Entry {
        let namespace = selection.namespace(&self.namespaces).map(str::to_owned);
        let config = selection.watcher_config();
        let filled = cache.clone();
        let watch: Watch = Box::new(move |client, listed| {
            let api = K::Scope::api(client, namespace.as_deref());
            Box::pin(watch(api, config.clone(), fill(&filled, listed)))
        });
        Entry {
            absorb: Some(absorber(cache.clone())),
            ..self.entry(cache, selection, watch)
        }
    }

    fn entry<K: Watched>(&self, cache: &Cache<K>, selection: Selection, watch: Watch) -> Entry {
        Entry {
            kind: K::kind(&()).into_owned(),
            #[cfg(test)]
            feed: feeder(cache.clone(), selection.clone(), self.namespaces.clone()),
            selection,
            cache: Box::new(cache.clone()),
            watch,
            is_optional: false,
            absorb: None,
        }
    }

    fn of_kind(&self, kind: &str) -> Vec<Arc<Entry>> {
        let entries = self.entries.lock();
        entries
            .iter()
            .filter(|it| it.kind == kind)
            .cloned()
            .collect()
    }

    /// Starts every watch in `tasks`, and returns once all have listed. Nothing may act, least of
    /// all delete, before that.
    pub async fn watch_all(&self, client: &Client, tasks: &mut JoinSet<()>) -> anyhow::Result<()> {
        let mut entries = self.entries.lock().clone();
        entries.retain(|entry| !entry.is_optional);
        start(entries, client, tasks).await
    }

    /// As [`Self::watch_all`], once the cluster is known to have the kind.
    pub async fn watch_optional<K: Watched>(
        &self,
        client: &Client,
        tasks: &mut JoinSet<()>,
    ) -> anyhow::Result<()> {
        start(self.of_kind(&K::kind(&())), client, tasks).await
    }

    /// Puts the answer to a write in its caches, and returns it as they would give it.
    pub(super) fn absorb(
        &self,
        resource: &ApiResource,
        object: &DynamicObject,
    ) -> serde_json::Result<Value> {
        let mut as_cached = None;
        for entry in self.of_kind(&resource.kind) {
            if let Some(absorb) = &entry.absorb
                && entry.selection.includes(&object.metadata, &self.namespaces)
            {
                as_cached = Some(absorb(object)?);
            }
        }
        Ok(as_cached.unwrap_or_else(|| json!(object)))
    }
}

async fn start(
    entries: Vec<Arc<Entry>>,
    client: &Client,
    tasks: &mut JoinSet<()>,
) -> anyhow::Result<()> {
    let mut listings = Vec::new();
    for entry in entries {
        let (listed, listing) = oneshot::channel();
        tasks.spawn((entry.watch)(client.clone(), listed));
        listings.push(async move {
            let ended = |_| anyhow::anyhow!("the watch of kind {} has ended", entry.kind);
            listing.await.map_err(ended)
        });
    }
    futures::future::try_join_all(listings).await?;
    Ok(())
}

/// Lets one function watch kinds with a namespace and kinds without.
pub trait Scope: Sized {
    fn api<K>(client: Client, namespace: Option<&str>) -> Api<K>
    where
        K: Resource<DynamicType = (), Scope = Self>;
}

impl Scope for NamespaceResourceScope {
    fn api<K>(client: Client, namespace: Option<&str>) -> Api<K>
    where
        K: Resource<DynamicType = (), Scope = Self>,
    {
        scoped(&client, namespace)
    }
}

impl Scope for ClusterResourceScope {
    fn api<K>(client: Client, _: Option<&str>) -> Api<K>
    where
        K: Resource<DynamicType = (), Scope = Self>,
    {
        Api::all(client)
    }
}

fn fill<K: Watched>(
    cache: &Cache<K>,
    listed: oneshot::Sender<()>,
) -> impl FnMut(Change<K>) + Send + use<K> {
    let cache = cache.clone();
    let mut listed = Some(listed);
    move |change| {
        let is_complete = matches!(change, Change::Listed(_));
        cache.apply(change);
        if is_complete && let Some(listed) = listed.take() {
            let _ = listed.send(());
        }
    }
}

fn absorber<K: Watched + Serialize>(cache: Cache<K>) -> Absorb {
    Box::new(move |object| {
        let object: K = serde_json::from_value(json!(object))?;
        let as_cached = json!(object);
        cache.absorb(object);
        Ok(as_cached)
    })
}

#[cfg(test)]
fn feeder<K: Watched>(
    cache: Cache<K>,
    selection: Selection,
    namespaces: Namespaces,
) -> Box<dyn Fn(Change<Value>) + Send + Sync> {
    use serde::Deserialize;

    Box::new(move |change| {
        cache.apply(match change {
            Change::Applied(object) => {
                let meta = kube::api::ObjectMeta::deserialize(&object["metadata"]).unwrap();
                if selection.includes(&meta, &namespaces) {
                    serde_json::from_value(object)
                        .map_or(Change::Unreadable(meta.into()), Change::Applied)
                } else {
                    Change::Deleted(meta.into())
                }
            }
            Change::Unreadable(meta) => Change::Unreadable(meta),
            Change::Deleted(meta) => Change::Deleted(meta),
            Change::Listed(present) => Change::Listed(present),
        });
    })
}

#[cfg(test)]
impl Caches {
    /// Every kind that is watched.
    pub fn kinds(&self) -> std::collections::BTreeSet<String> {
        let entries = self.entries.lock();
        entries.iter().map(|entry| entry.kind.clone()).collect()
    }

    /// Delivers a change to each cache of the kind, as its watch would.
    pub fn feed(&self, kind: &str, change: impl Fn() -> Change<Value>) {
        for entry in self.of_kind(kind) {
            (entry.feed)(change());
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;

    use super::*;

    #[tokio::test]
    async fn a_watch_that_dies_before_it_has_listed_does_not_count_as_synced() {
        let caches = Caches::new("system", None);
        let dies: Watch = Box::new(|_, _listed| Box::pin(async {}));
        let entry = caches.entry(&Cache::<Pod>::default(), Selection::served(), dies);
        caches.entries.lock().push(Arc::new(entry));
        let unused = tower::service_fn(|_| async {
            Err::<http::Response<kube::client::Body>, _>(std::io::Error::other("unused"))
        });
        let client = Client::new(unused, "system");
        let error = caches.watch_all(&client, &mut JoinSet::new()).await;
        let expected = "the watch of kind Pod has ended";
        assert_eq!(error.unwrap_err().to_string(), expected);
    }
}
