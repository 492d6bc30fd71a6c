//! Parts of Kubernetes objects, and watches that survive bad objects and outages.

use std::{collections::HashSet, fmt, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, Resource,
    api::ObjectMeta,
    core::{DeserializeGuard, PartialObjectMeta},
};
use kube_runtime::watcher;
use serde::de::DeserializeOwned;

use super::Backoff;

const FIRST_WATCH_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_WATCH_RETRY: Duration = Duration::from_secs(3);

/// The namespace and name of an object. The namespace of a cluster-scoped one is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        }
    }

    pub fn of(meta: &ObjectMeta) -> Self {
        Self::new(
            meta.namespace.as_deref().unwrap_or_default(),
            meta.name.as_deref().unwrap_or_default(),
        )
    }

    /// Another name in the same namespace.
    pub fn sibling(&self, name: &str) -> Self {
        Self::new(&self.namespace, name)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

pub fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod
        .status
        .iter()
        .flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

pub fn uid(meta: &ObjectMeta) -> &str {
    meta.uid.as_deref().unwrap_or_default()
}

/// Resource versions of one kind are ordered as numbers; Kubernetes guarantees it from 1.35, and it
/// was so before.
pub fn version(meta: &ObjectMeta) -> u64 {
    meta.resource_version
        .as_deref()
        .and_then(|version| version.parse().ok())
        .unwrap_or(0)
}

pub fn label<'a>(meta: &'a ObjectMeta, name: &str) -> &'a str {
    meta.labels
        .as_ref()
        .and_then(|labels| labels.get(name))
        .map_or("", String::as_str)
}

pub fn annotation<'a>(meta: &'a ObjectMeta, name: &str) -> &'a str {
    meta.annotations
        .as_ref()
        .and_then(|annotations| annotations.get(name))
        .map_or("", String::as_str)
}

/// A kind that can be watched.
pub trait Watched:
    Resource<DynamicType = ()> + Clone + DeserializeOwned + fmt::Debug + Send + Sync + 'static
{
}
impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + fmt::Debug + Send + Sync + 'static>
    Watched for K
{
}

/// One namespace, or all of them.
pub fn scoped<K>(client: &Client, namespace: Option<&str>) -> Api<K>
where
    K: Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>,
{
    namespace.map_or_else(
        || Api::all(client.clone()),
        |namespace| Api::namespaced(client.clone(), namespace),
    )
}

pub enum Change<K> {
    Applied(K),
    /// It exists, but does not fit its type.
    Unreadable(Box<ObjectMeta>),
    Deleted(Box<ObjectMeta>),
    /// A full listing has ended. Objects that are not among these went while the watch was down.
    Listed(HashSet<Key>),
}

/// Reports changes for ever. An object that cannot be read harms only itself.
pub async fn watch<K: Watched>(
    api: Api<DeserializeGuard<K>>,
    config: watcher::Config,
    on: impl FnMut(Change<K>),
) {
    follow(api, config, |guard| guard, on).await;
}

/// As [`watch`], for metadata only. Behind a `DeserializeGuard`, kube would ask for whole objects.
pub async fn watch_metadata<K>(
    api: Api<PartialObjectMeta<K>>,
    config: watcher::Config,
    on: impl FnMut(Change<PartialObjectMeta<K>>),
) where
    PartialObjectMeta<K>: Watched,
{
    follow(api, config, |meta| DeserializeGuard(Ok(meta)), on).await;
}

/// How a watch gets all objects. A stream comes from the API server's cache, which costs it least.
#[derive(Clone, Copy, PartialEq)]
enum Listing {
    StreamAsked,
    StreamBegun,
    Streamed,
    InPages,
}

impl Listing {
    /// Kubernetes 1.33 refuses to stream, as does any release on an old etcd. A stream that is
    /// read too slowly is cut, and could be so for ever.
    fn gives_up_streaming<K>(&mut self, event: &watcher::Result<watcher::Event<K>>) -> bool {
        use watcher::{Error, Event};
        let before = *self;
        let is_refusal = match event {
            // With 429 its cache is only being filled.
            Err(Error::WatchStartFailed(kube::Error::Api(status))) => status.code != 429,
            _ => false,
        };
        *self = match (before, event) {
            (Self::StreamAsked | Self::Streamed, _) if is_refusal => Self::InPages,
            // kube goes on after a line that it cannot read, and the list would lack that object.
            (Self::StreamBegun, Err(_)) => Self::InPages,
            (Self::StreamAsked | Self::Streamed, Ok(Event::Init)) => Self::StreamBegun,
            (Self::StreamBegun, Ok(Event::Init)) => Self::InPages,
            (Self::StreamBegun, Ok(Event::InitDone)) => Self::Streamed,
            _ => before,
        };
        *self == Self::InPages && before != Self::InPages
    }
}

async fn follow<W: Watched, K: Watched>(
    api: Api<W>,
    config: watcher::Config,
    guard: fn(W) -> DeserializeGuard<K>,
    mut on: impl FnMut(Change<K>),
) {
    let mut events = watcher(api.clone(), config.clone().streaming_lists()).boxed();
    let mut listing = Listing::StreamAsked;
    let mut backoff = Backoff::new(FIRST_WATCH_RETRY, SLOWEST_WATCH_RETRY);
    let mut listed = HashSet::new();
    while let Some(event) = events.next().await {
        if listing.gives_up_streaming(&event) {
            tracing::debug!(kind = %K::kind(&()), "listing in pages");
            events = watcher(api.clone(), config.clone()).boxed();
            continue;
        }
        let object = match event {
            Err(error) => {
                tracing::warn!(kind = %K::kind(&()), "watch failed: {error}");
                tokio::time::sleep(backoff.next()).await;
                continue;
            }
            Ok(watcher::Event::Init) => {
                listed.clear();
                continue;
            }
            Ok(watcher::Event::InitDone) => {
                on(Change::Listed(std::mem::take(&mut listed)));
                continue;
            }
            Ok(watcher::Event::Delete(object)) => {
                on(Change::Deleted(Box::new(object.meta().clone())));
                continue;
            }
            Ok(watcher::Event::InitApply(object)) => {
                listed.insert(Key::of(object.meta()));
                object
            }
            Ok(watcher::Event::Apply(object)) => {
                backoff.reset();
                object
            }
        };
        match guard(object).0 {
            Ok(object) => on(Change::Applied(object)),
            Err(invalid) => {
                let object = Key::of(&invalid.metadata);
                tracing::warn!(kind = %K::kind(&()), %object, "unreadable: {}", invalid.error);
                on(Change::Unreadable(Box::new(invalid.metadata)));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{convert::Infallible, sync::Arc};

    use http::{Request, Response};
    use kube::client::Body;
    use parking_lot::Mutex;
    use serde_json::{Value, json};
    use tokio::sync::mpsc;

    use super::*;

    fn pod(name: &str) -> Value {
        json!({"kind": "Pod", "apiVersion": "v1", "metadata": {"name": name, "resourceVersion": "1"}})
    }

    /// What is first listed when a streamed list is answered so, and how many were asked for.
    async fn listed(status: u16, lines: Vec<Value>) -> (Vec<String>, usize) {
        let streams = Arc::new(Mutex::new(0));
        let counted = streams.clone();
        let api_server = tower::service_fn(move |request: Request<Body>| {
            let query = request.uri().query().unwrap().to_owned();
            let lines = String::from_iter(lines.iter().map(|line| format!("{line}\n")));
            let is_stream = query.contains("sendInitialEvents");
            *counted.lock() += usize::from(is_stream);
            async move {
                let page = json!({"metadata": {"resourceVersion": "1"}, "items": [pod("paged")]});
                let (status, body) = match is_stream {
                    true => (status, lines),
                    false => (200, page.to_string()),
                };
                tokio::task::yield_now().await;
                let response = Response::builder().status(status);
                Ok::<_, Infallible>(response.body(Body::from(body.into_bytes())).unwrap())
            }
        });
        let api = Api::<DeserializeGuard<Pod>>::all(Client::new(api_server, "ns"));
        let (sender, mut lists) = mpsc::unbounded_channel();
        let watching = watch(api, Default::default(), |change| {
            if let Change::Listed(keys) = change {
                sender.send(keys).unwrap();
            }
        });
        let keys = tokio::select! {
            () = watching => panic!("the watch ended"),
            keys = lists.recv() => keys.unwrap(),
        };
        let streams = *streams.lock();
        (keys.into_iter().map(|key| key.name).collect(), streams)
    }

    #[tokio::test]
    async fn a_list_is_streamed_if_that_works_and_a_part_of_one_is_never_taken_for_all() {
        let added = json!({"type": "ADDED", "object": pod("streamed")});
        let mut end = json!({"type": "BOOKMARK", "object": pod("")});
        end["object"]["metadata"]["annotations"] = json!({"k8s.io/initial-events-end": "true"});
        let refusal = |code| json!({"status": "Failure", "code": code, "message": "no"});
        let old_etcd = json!({"type": "ERROR", "object": refusal(500)});
        for (status, lines, name, streams) in [
            (200, vec![added.clone(), end.clone()], "streamed", 1),
            (
                200,
                vec![added.clone(), json!("unreadable"), end],
                "paged",
                1,
            ),
            (422, vec![refusal(422)], "paged", 1),
            (200, vec![old_etcd], "paged", 1),
            (200, vec![added], "paged", 2),
        ] {
            assert_eq!(
                listed(status, lines).await,
                (vec![name.to_owned()], streams)
            );
        }
    }
}
