//! Which watch fills which cache, and who hears of each change.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        apps::v1::{Deployment, ReplicaSet},
        autoscaling::v2::HorizontalPodAutoscaler,
        core::v1::{ConfigMap, Namespace, Pod, Secret, Service},
        networking::v1::NetworkPolicy,
    },
};
use kube::{Api, Client, api::DynamicObject, core::PartialObjectMeta};
use kube_runtime::watcher;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::{
    ROUTER,
    action::MachineId as Id,
    cache::{Cache, Delta},
    function,
    hub::Hub,
    ledger::Ledger,
    pod::facts::{PodFacts, is_ready},
    route,
    sources::{Content, Source, SourceKind},
    world::{World, term},
};
use crate::{
    api::{Environment, Function, FunctionServiceRecord, HTTPTrigger, Package, labels},
    support::kubernetes::{Change, Key, Watched, scoped, uid, watch, watch_metadata},
};

/// A cache, and what follows from a change to it.
struct Wire<K: Watched> {
    cache: fn(&World) -> &Cache<K>,
    changed: fn(&Hub, &Key, &Delta<K>),
}

const ENVIRONMENTS: Wire<Environment> = Wire { cache: |world| &world.environments, changed: environment_changed };
const FUNCTIONS: Wire<Function> = Wire { cache: |world| &world.functions, changed: function_changed };
const TRIGGERS: Wire<HTTPTrigger> = Wire { cache: |world| &world.triggers, changed: trigger_changed };
const PODS: Wire<Pod> = Wire { cache: |world| &world.pods, changed: pod_changed };
const ROUTER_PODS: Wire<Pod> =
    Wire { cache: |world| &world.router_pods, changed: |hub, _, _| tell(hub, expect_routers) };
const OWN_CONFIG_MAPS: Wire<ConfigMap> = Wire { cache: |world| &world.own_config_maps, changed: wake_owners };
const NETWORK_POLICIES: Wire<NetworkPolicy> = Wire { cache: |world| &world.network_policies, changed: wake_owners };
const DEPLOYMENTS: Wire<Deployment> = Wire { cache: |world| &world.deployments, changed: wake_owners };
const AUTOSCALERS: Wire<HorizontalPodAutoscaler> = Wire { cache: |world| &world.autoscalers, changed: wake_owners };
const SERVICES: Wire<Service> = Wire {
    cache: |world| &world.services,
    changed: |hub, key, delta| {
        wake_owners(hub, key, delta);
        owners(key, delta).for_each(|(_, function)| hub.wake(Id::Record, function));
    },
};
const PACKAGES: Wire<Package> = Wire {
    cache: |world| &world.packages,
    changed: |hub, key, _| {
        hub.wake(Id::Package, key.clone());
        wake_referrers(hub, &term("Package", key));
    },
};
const RECORDS: Wire<FunctionServiceRecord> = Wire {
    cache: |world| &world.records,
    changed: |hub, key, _| [Id::Record, Id::Function].into_iter().for_each(|machine| hub.wake(machine, key.clone())),
};
const REPLICA_SETS: Wire<ReplicaSet> = Wire {
    cache: |world| &world.replica_sets,
    changed: |hub, key, delta| {
        wake_owners(hub, key, delta);
        // A pool that comes or goes can change which runtime functions get.
        let live =
            |set: &Option<Arc<ReplicaSet>>| set.as_ref().is_some_and(|set| set.metadata.deletion_timestamp.is_none());
        if live(&delta.0) != live(&delta.1) {
            owners(key, delta).for_each(|(_, owner)| wake_referrers(hub, &term("Environment", &owner)));
        }
    },
};
const NAMESPACES: Wire<PartialObjectMeta<Namespace>> = Wire {
    cache: |world| &world.namespaces,
    changed: |hub, key, _| {
        hub.world.environments.keys(&key.name).into_iter().for_each(|key| hub.wake(Id::Environment, key));
        wake_referrers(hub, &term("Namespace", key));
    },
};
const SECRETS: Wire<PartialObjectMeta<Secret>> =
    Wire { cache: |world| &world.secrets, changed: |hub, key, _| source_changed(hub, SourceKind::Secret, key) };
const CONFIG_MAPS: Wire<PartialObjectMeta<ConfigMap>> =
    Wire { cache: |world| &world.config_maps, changed: |hub, key, _| source_changed(hub, SourceKind::ConfigMap, key) };

type Synced = BoxFuture<'static, ()>;

impl<K: Watched> Wire<K> {
    fn announce(&self, hub: &Hub, delta: &Delta<K>) {
        let Some(object) = delta.1.as_ref().or(delta.0.as_ref()) else { return };
        if delta.1.is_none() {
            hub.world.refusals.lock().remove(uid(object.meta()));
            hub.world.ledger.lock().stop_awaiting(uid(object.meta()));
        }
        (self.changed)(hub, &Key::of(object.meta()), delta);
    }

    /// A handler for a watch, and a future that resolves once its first listing is in.
    fn handler(self, hub: &Arc<Hub>) -> (impl FnMut(Change<K>) + Send + use<K>, Synced) {
        let (hub, (listed, synced)) = (hub.clone(), oneshot::channel::<()>());
        let mut listed = Some(listed);
        let handle = move |change| {
            let complete = matches!(change, Change::Listed(_));
            (self.cache)(&hub.world).apply(change).iter().for_each(|delta| self.announce(&hub, delta));
            listed.take_if(|_| complete);
        };
        (handle, synced.map(drop).boxed())
    }

    fn watch(self, hub: &Arc<Hub>, client: &Client, namespace: Option<&str>, selector: &str) -> Synced
    where
        K: kube::Resource<Scope = NamespaceResourceScope>,
    {
        let (handle, synced) = self.handler(hub);
        let label_selector = Some(selector.to_owned()).filter(|selector| !selector.is_empty());
        tokio::spawn(watch(
            scoped(client, namespace),
            watcher::Config { label_selector, ..Default::default() },
            handle,
        ));
        synced
    }

    fn absorb(&self, hub: &Hub, object: Value) -> serde_json::Result<Value>
    where
        K: Serialize,
    {
        let object: K = serde_json::from_value(object)?;
        let as_cached = json!(object);
        (self.cache)(&hub.world).absorb(object).inspect(|delta| self.announce(hub, delta));
        Ok(as_cached)
    }
}

fn metadata<K>(wire: Wire<PartialObjectMeta<K>>, hub: &Arc<Hub>, api: Api<PartialObjectMeta<K>>) -> Synced
where
    PartialObjectMeta<K>: Watched,
{
    let (handle, synced) = wire.handler(hub);
    tokio::spawn(watch_metadata(api, handle));
    synced
}

/// Starts every watch, and resolves once all have listed. Nothing may act, least of all delete, before that.
pub async fn watch_all(client: &Client, scope: Option<&str>, hub: &Arc<Hub>) {
    let own = format!("{}={}", labels::MANAGED_BY, labels::FISSILE);
    let routers = format!("{}={ROUTER}", labels::ROLE);
    futures::future::join_all([
        ENVIRONMENTS.watch(hub, client, scope, ""),
        FUNCTIONS.watch(hub, client, scope, ""),
        PACKAGES.watch(hub, client, scope, ""),
        TRIGGERS.watch(hub, client, scope, ""),
        RECORDS.watch(hub, client, scope, ""),
        REPLICA_SETS.watch(hub, client, scope, &format!("{own},{}", labels::POOL)),
        DEPLOYMENTS.watch(hub, client, scope, &own),
        SERVICES.watch(hub, client, scope, &own),
        AUTOSCALERS.watch(hub, client, scope, &own),
        OWN_CONFIG_MAPS.watch(hub, client, scope, &own),
        NETWORK_POLICIES.watch(hub, client, scope, &own),
        PODS.watch(hub, client, scope, &format!("{own},{}", labels::EXECUTOR_TYPE)),
        ROUTER_PODS.watch(hub, client, Some(&hub.world.settings.namespace), &routers),
        metadata(NAMESPACES, hub, Api::all(client.clone())),
        metadata(SECRETS, hub, scoped(client, scope)),
        metadata(CONFIG_MAPS, hub, scoped(client, scope)),
    ])
    .await;
}

/// Puts the answer to a write in its cache, and returns it as the cache would give it.
pub fn absorb(hub: &Hub, object: &DynamicObject) -> serde_json::Result<Value> {
    let value = json!(object);
    match object.types.as_ref().map_or("", |types| &types.kind) {
        "Environment" => ENVIRONMENTS.absorb(hub, value),
        "Function" => FUNCTIONS.absorb(hub, value),
        "Package" => PACKAGES.absorb(hub, value),
        "HTTPTrigger" => TRIGGERS.absorb(hub, value),
        "FunctionServiceRecord" => RECORDS.absorb(hub, value),
        "ReplicaSet" => REPLICA_SETS.absorb(hub, value),
        "Deployment" => DEPLOYMENTS.absorb(hub, value),
        "Service" => SERVICES.absorb(hub, value),
        "HorizontalPodAutoscaler" => AUTOSCALERS.absorb(hub, value),
        "ConfigMap" => OWN_CONFIG_MAPS.absorb(hub, value),
        "NetworkPolicy" => NETWORK_POLICIES.absorb(hub, value),
        "Pod" => PODS.absorb(hub, value),
        _ => Ok(value),
    }
}

/// Builds the ledger from the caches, on becoming leader.
pub fn activate(hub: &Hub) {
    hub.apply(|ledger, now| rebuild(&hub.world, ledger, now));
}

pub fn rebuild(world: &World, ledger: &mut Ledger, now: jiff::Timestamp) {
    *ledger = Ledger::active_since(now);
    world
        .environments
        .all()
        .iter()
        .for_each(|found| ledger.add_environment(uid(&found.metadata), Key::of(&found.metadata)));
    world
        .functions
        .all()
        .iter()
        .for_each(|found| ledger.add_function(uid(&found.metadata), Key::of(&found.metadata), now));
    world.pods.all().iter().for_each(|pod| ledger.pod_seen(PodFacts::of(pod), now));
    world.records.all().iter().for_each(|record| ledger.adopt(record, now));
    expect_routers(world, ledger, now);
}

/// Feeds the ledger if this replica leads. Callers read the cache under the ledger's lock, so that of two racing
/// changes the newer always has the last word.
fn tell(hub: &Hub, change: impl FnOnce(&World, &mut Ledger, jiff::Timestamp)) {
    hub.apply(|ledger, now| ledger.is_active().then(|| change(&hub.world, ledger, now)));
}

fn expect_routers(world: &World, ledger: &mut Ledger, _: jiff::Timestamp) {
    let pods = world.router_pods.all();
    let serving = pods.iter().filter(|pod| is_ready(pod) && pod.metadata.deletion_timestamp.is_none());
    ledger.expect_routers(serving.map(|pod| uid(&pod.metadata).into()).collect());
}

/// The UID of the old object, if it has gone or another has taken its name.
fn replaced<K: Watched>((old, new): &Delta<K>) -> Option<&str> {
    old.as_ref().map(|old| uid(old.meta())).filter(|old| new.as_ref().is_none_or(|new| uid(new.meta()) != *old))
}

fn pod_changed(hub: &Hub, key: &Key, delta: &Delta<Pod>) {
    tell(hub, |world, ledger, now| {
        replaced(delta).inspect(|gone| ledger.pod_gone(&(*gone).into(), now));
        world.pods.get(key).inspect(|pod| ledger.pod_seen(PodFacts::of(pod), now));
    });
}

fn environment_changed(hub: &Hub, key: &Key, delta: &Delta<Environment>) {
    tell(hub, |world, ledger, now| {
        replaced(delta).inspect(|gone| ledger.remove_environment(gone, now));
        world.environments.get(key).inspect(|found| ledger.add_environment(uid(&found.metadata), key.clone()));
    });
    hub.wake(Id::Environment, key.clone());
    // The count of warm pods changes with every cold start, and is nothing to the Environment's functions.
    let gist = |environment: &Option<Arc<Environment>>| {
        environment
            .as_ref()
            .map(|it| (it.metadata.generation, it.status.as_ref().map(|status| status.conditions.clone())))
    };
    if gist(&delta.0) != gist(&delta.1) {
        wake_referrers(hub, &term("Environment", key));
    }
}

fn function_changed(hub: &Hub, key: &Key, delta: &Delta<Function>) {
    tell(hub, |world, ledger, now| {
        replaced(delta).inspect(|gone| ledger.remove_function(gone, now));
        world.functions.get(key).inspect(|found| ledger.add_function(uid(&found.metadata), key.clone(), now));
    });
    hub.wake(Id::Function, key.clone());
    hub.world.triggers.keys(&term("Function", key)).into_iter().for_each(|key| hub.wake(Id::Route, key));
    if delta.1.is_none() {
        hub.metrics.forget(key);
    }
    for source in delta.0.iter().flat_map(|old| function::sources(old)) {
        if hub.world.functions.keys(&source.term()).is_empty() {
            hub.world.sources.forget(&source);
        }
    }
}

fn trigger_changed(hub: &Hub, key: &Key, (old, new): &Delta<HTTPTrigger>) {
    hub.wake(Id::Route, key.clone());
    let respecified = old.as_ref().map(|old| &old.spec) != new.as_ref().map(|new| &new.spec);
    for trigger in old.iter().chain(new) {
        hub.wake(Id::Function, key.sibling(&trigger.spec.functionref.name));
        if respecified {
            hub.world.triggers.keys(&route::rivalry(trigger)).into_iter().for_each(|key| hub.wake(Id::Route, key));
        }
    }
}

fn source_changed(hub: &Hub, kind: SourceKind, key: &Key) {
    let source = Source { kind, key: key.clone() };
    hub.world.sources.forget(&source);
    wake_referrers(hub, &source.term());
}

pub fn source_read(hub: &Hub, source: Source, read: (u64, Content)) {
    let term = source.term();
    hub.world.sources.store(source, read);
    wake_referrers(hub, &term);
}

fn wake_referrers(hub: &Hub, term: &str) {
    hub.world.functions.keys(term).into_iter().for_each(|key| hub.wake(Id::Function, key));
}

fn owners<'a, K: Watched>(key: &'a Key, (old, new): &'a Delta<K>) -> impl Iterator<Item = (Id, Key)> {
    let references = old.iter().chain(new).flat_map(|object| object.meta().owner_references.iter().flatten());
    references.filter_map(|owner| match owner.kind.as_str() {
        "Environment" => Some((Id::Environment, key.sibling(&owner.name))),
        "Function" => Some((Id::Function, key.sibling(&owner.name))),
        _ => None,
    })
}

fn wake_owners<K: Watched>(hub: &Hub, key: &Key, delta: &Delta<K>) {
    owners(key, delta).for_each(|(machine, owner)| hub.wake(machine, owner));
}
