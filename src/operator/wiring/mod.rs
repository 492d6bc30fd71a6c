//! Which watch fills which cache.

mod changes;
mod triggers;

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        apps::v1::{Deployment, ReplicaSet},
        autoscaling::v2::HorizontalPodAutoscaler,
        batch::v1::Job,
        core::v1::{
            ConfigMap, LimitRange, Namespace, PersistentVolumeClaim, Pod, Secret, Service,
            ServiceAccount,
        },
        discovery::v1::EndpointSlice,
        networking::v1::{Ingress, NetworkPolicy},
        policy::v1::PodDisruptionBudget,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Client,
    api::{DynamicObject, ListParams},
    core::PartialObjectMeta,
};
use kube_runtime::watcher;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::oneshot;

pub use self::changes::{activate, source_read, trust, wake_packages};
use self::changes::{
    build_pod_changed, environment_changed, expect_routers, function_changed, owners,
    package_changed, platform_changed, pod_changed, source_changed, store_changed, tell,
    wake_namespace, wake_owners, wake_platform, wake_referrers,
};
use self::triggers::{
    canary_changed, consumer_pod_changed, queue_changed, route_changed, source_trigger_changed,
    wake_triggers,
};
use super::{
    ROUTER,
    action::MachineId as Id,
    cache::{Cache, Delta},
    hub::Hub,
    platform::store::CLAIM_OWNER,
    route::exposure::{HTTPRoute, IS_EXPOSED, USES_GATEWAY},
    sources::SourceKind,
    world::{World, term},
};
use crate::{
    api::{
        CanaryConfig, Environment, Function, FunctionServiceRecord, HTTPTrigger,
        KubernetesWatchTrigger, MessageQueueTrigger, Package, Platform, TimeTrigger, labels,
    },
    protocol::store::STORE,
    support::kubernetes::{Change, Key, Watched, label, scoped, uid, watch, watch_metadata},
};

/// A cache, and what follows from a change to it.
struct Wire<K: Watched> {
    cache: fn(&World) -> &Cache<K>,
    changed: fn(&Hub, &Key, &Delta<K>),
}

const ENVIRONMENTS: Wire<Environment> = Wire {
    cache: |world| &world.environments,
    changed: environment_changed,
};
const FUNCTIONS: Wire<Function> = Wire {
    cache: |world| &world.functions,
    changed: function_changed,
};
const TRIGGERS: Wire<HTTPTrigger> = Wire {
    cache: |world| &world.triggers,
    changed: route_changed,
};
const TIMERS: Wire<TimeTrigger> = Wire {
    cache: |world| &world.timers,
    changed: |hub, key, delta| source_trigger_changed(hub, Id::Timer, key, delta),
};
const WATCHES: Wire<KubernetesWatchTrigger> = Wire {
    cache: |world| &world.watches,
    changed: |hub, key, delta| source_trigger_changed(hub, Id::Watch, key, delta),
};
const QUEUES: Wire<MessageQueueTrigger> = Wire {
    cache: |world| &world.queues,
    changed: queue_changed,
};
const CANARIES: Wire<CanaryConfig> = Wire {
    cache: |world| &world.canaries,
    changed: canary_changed,
};
const CONSUMER_PODS: Wire<Pod> = Wire {
    cache: |world| &world.consumer_pods,
    changed: consumer_pod_changed,
};
const INGRESSES: Wire<Ingress> = Wire {
    cache: |world| &world.ingresses,
    changed: wake_owners,
};
const HTTP_ROUTES: Wire<HTTPRoute> = Wire {
    cache: |world| &world.http_routes,
    changed: wake_owners,
};
const ENDPOINT_SLICES: Wire<EndpointSlice> = Wire {
    cache: |world| &world.endpoint_slices,
    changed: wake_owners,
};
const PODS: Wire<Pod> = Wire {
    cache: |world| &world.pods,
    changed: pod_changed,
};
const ROUTER_PODS: Wire<Pod> = Wire {
    cache: |world| &world.router_pods,
    changed: |hub, key, delta| {
        tell(hub, expect_routers);
        wake_triggers(hub, IS_EXPOSED);
        wake_platform(hub, key, delta);
    },
};
const OWN_CONFIG_MAPS: Wire<ConfigMap> = Wire {
    cache: |world| &world.own_config_maps,
    changed: wake_owners,
};
const JOBS: Wire<Job> = Wire {
    cache: |world| &world.jobs,
    changed: wake_owners,
};
const BUILD_PODS: Wire<Pod> = Wire {
    cache: |world| &world.build_pods,
    changed: build_pod_changed,
};
const STORE_PODS: Wire<Pod> = Wire {
    cache: |world| &world.store_pods,
    changed: store_changed,
};
const DEFINITIONS: Wire<PartialObjectMeta<CustomResourceDefinition>> = Wire {
    cache: |world| &world.definitions,
    changed: wake_platform,
};
const HOME_CLAIMS: Wire<PersistentVolumeClaim> = Wire {
    cache: |world| &world.home.claims,
    changed: store_changed,
};
const NETWORK_POLICIES: Wire<NetworkPolicy> = Wire {
    cache: |world| &world.network_policies,
    changed: wake_owners,
};
const DEPLOYMENTS: Wire<Deployment> = Wire {
    cache: |world| &world.deployments,
    changed: wake_owners,
};
const AUTOSCALERS: Wire<HorizontalPodAutoscaler> = Wire {
    cache: |world| &world.autoscalers,
    changed: wake_owners,
};
const SERVICES: Wire<Service> = Wire {
    cache: |world| &world.services,
    changed: |hub, key, delta| {
        wake_owners(hub, key, delta);
        owners(key, delta).for_each(|(_, function)| hub.wake(Id::Record, function));
    },
};
const PACKAGES: Wire<Package> = Wire {
    cache: |world| &world.packages,
    changed: package_changed,
};
const RECORDS: Wire<FunctionServiceRecord> = Wire {
    cache: |world| &world.records,
    changed: |hub, key, _| {
        [Id::Record, Id::Function]
            .into_iter()
            .for_each(|machine| hub.wake(machine, key.clone()))
    },
};
const REPLICA_SETS: Wire<ReplicaSet> = Wire {
    cache: |world| &world.replica_sets,
    changed: |hub, key, delta| {
        wake_owners(hub, key, delta);
        // A pool that comes or goes can change which runtime functions get.
        let live = |set: &Option<Arc<ReplicaSet>>| {
            set.as_ref()
                .is_some_and(|set| set.metadata.deletion_timestamp.is_none())
        };
        if live(&delta.0) != live(&delta.1) {
            owners(key, delta)
                .for_each(|(_, owner)| wake_referrers(hub, &term("Environment", &owner)));
        }
    },
};
const NAMESPACES: Wire<PartialObjectMeta<Namespace>> = Wire {
    cache: |world| &world.namespaces,
    changed: |hub, key, _| wake_namespace(hub, &key.name),
};
const ACCOUNTS: Wire<PartialObjectMeta<ServiceAccount>> = Wire {
    cache: |world| &world.accounts,
    changed: |hub, key, _| wake_namespace(hub, &key.namespace),
};
const LIMIT_RANGES: Wire<LimitRange> = Wire {
    cache: |world| &world.limit_ranges,
    changed: |hub, key, _| wake_namespace(hub, &key.namespace),
};
const PLATFORMS: Wire<Platform> = Wire {
    cache: |world| &world.platforms,
    changed: platform_changed,
};
const HOME_DEPLOYMENTS: Wire<Deployment> = Wire {
    cache: |world| &world.home.deployments,
    changed: store_changed,
};
const HOME_SERVICES: Wire<Service> = Wire {
    cache: |world| &world.home.services,
    changed: wake_platform,
};
const HOME_CONFIG_MAPS: Wire<ConfigMap> = Wire {
    cache: |world| &world.home.config_maps,
    changed: wake_platform,
};
const HOME_BUDGETS: Wire<PodDisruptionBudget> = Wire {
    cache: |world| &world.home.budgets,
    changed: wake_platform,
};
const HOME_POLICIES: Wire<NetworkPolicy> = Wire {
    cache: |world| &world.home.network_policies,
    changed: wake_platform,
};
const SECRETS: Wire<PartialObjectMeta<Secret>> = Wire {
    cache: |world| &world.secrets,
    changed: |hub, key, _| source_changed(hub, SourceKind::Secret, key),
};
const CONFIG_MAPS: Wire<PartialObjectMeta<ConfigMap>> = Wire {
    cache: |world| &world.config_maps,
    changed: |hub, key, _| source_changed(hub, SourceKind::ConfigMap, key),
};

type Synced = BoxFuture<'static, ()>;

impl<K: Watched> Wire<K> {
    fn announce(&self, hub: &Hub, delta: &Delta<K>) {
        let Some(object) = delta.1.as_ref().or(delta.0.as_ref()) else {
            return;
        };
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
            (self.cache)(&hub.world)
                .apply(change)
                .iter()
                .for_each(|delta| self.announce(&hub, delta));
            listed.take_if(|_| complete);
        };
        (handle, synced.map(drop).boxed())
    }

    fn watch(
        self,
        hub: &Arc<Hub>,
        client: &Client,
        namespace: Option<&str>,
        selector: &str,
    ) -> Synced
    where
        K: kube::Resource<Scope = NamespaceResourceScope>,
    {
        let (handle, synced) = self.handler(hub);
        tokio::spawn(watch(
            scoped(client, namespace),
            selecting(selector),
            handle,
        ));
        synced
    }
}

/// A [`Wire`] of a kind that is known only at run time.
trait AnyWire {
    fn absorb(&self, hub: &Hub, object: Value) -> serde_json::Result<Value>;
    #[cfg(test)]
    fn feed(&self, hub: &Hub, change: Change<Value>);
}

impl<K: Watched + Serialize> AnyWire for Wire<K> {
    fn absorb(&self, hub: &Hub, object: Value) -> serde_json::Result<Value> {
        let object: K = serde_json::from_value(object)?;
        let as_cached = json!(object);
        (self.cache)(&hub.world)
            .absorb(object)
            .inspect(|delta| self.announce(hub, delta));
        Ok(as_cached)
    }

    #[cfg(test)]
    fn feed(&self, hub: &Hub, change: Change<Value>) {
        let change = match change {
            Change::Applied(object) => Change::Applied(serde_json::from_value(object).unwrap()),
            Change::Deleted(meta) => Change::Deleted(meta),
            Change::Listed(present) => Change::Listed(present),
        };
        (self.cache)(&hub.world)
            .apply(change)
            .iter()
            .for_each(|delta| self.announce(hub, delta));
    }
}

fn selecting(labels: &str) -> watcher::Config {
    watcher::Config {
        label_selector: Some(labels.to_owned()).filter(|labels| !labels.is_empty()),
        ..Default::default()
    }
}

fn metadata<K>(
    wire: Wire<PartialObjectMeta<K>>,
    hub: &Arc<Hub>,
    api: Api<PartialObjectMeta<K>>,
    config: watcher::Config,
) -> Synced
where
    PartialObjectMeta<K>: Watched,
{
    let (handle, synced) = wire.handler(hub);
    tokio::spawn(watch_metadata(api, config, handle));
    synced
}

/// Starts every watch, and resolves once all have listed. Nothing may act, least of all delete, before that.
pub async fn watch_all(client: &Client, hub: &Arc<Hub>) {
    let (scope, home) = (
        hub.world.settings.watch_namespace.as_deref(),
        Some(hub.world.settings.namespace.as_str()),
    );
    let (handle, platforms) = PLATFORMS.handler(hub);
    tokio::spawn(watch(Api::all(client.clone()), selecting(""), handle));
    let own = format!("{}={}", labels::MANAGED_BY, labels::FISSILE);
    let routers = format!("{}={ROUTER}", labels::ROLE);
    tokio::spawn(watch_http_routes(client.clone(), hub.clone(), own.clone()));
    futures::future::join_all([
        ENVIRONMENTS.watch(hub, client, scope, ""),
        FUNCTIONS.watch(hub, client, scope, ""),
        PACKAGES.watch(hub, client, scope, ""),
        TRIGGERS.watch(hub, client, scope, ""),
        TIMERS.watch(hub, client, scope, ""),
        WATCHES.watch(hub, client, scope, ""),
        QUEUES.watch(hub, client, scope, ""),
        CANARIES.watch(hub, client, scope, ""),
        CONSUMER_PODS.watch(hub, client, scope, &format!("{own},{}", labels::CONSUMER)),
        INGRESSES.watch(hub, client, scope, &own),
        ENDPOINT_SLICES.watch(hub, client, scope, &own),
        LIMIT_RANGES.watch(hub, client, scope, ""),
        RECORDS.watch(hub, client, scope, ""),
        REPLICA_SETS.watch(hub, client, scope, &format!("{own},{}", labels::POOL)),
        DEPLOYMENTS.watch(hub, client, scope, &own),
        SERVICES.watch(hub, client, scope, &own),
        AUTOSCALERS.watch(hub, client, scope, &own),
        OWN_CONFIG_MAPS.watch(hub, client, scope, &own),
        NETWORK_POLICIES.watch(hub, client, scope, &own),
        PODS.watch(
            hub,
            client,
            scope,
            &format!("{own},{}", labels::EXECUTOR_TYPE),
        ),
        ROUTER_PODS.watch(hub, client, home, &routers),
        JOBS.watch(hub, client, scope, &format!("{own},{}", labels::BUILD)),
        BUILD_PODS.watch(hub, client, scope, &format!("{own},{}", labels::BUILD)),
        STORE_PODS.watch(hub, client, home, &format!("{}={STORE}", labels::ROLE)),
        HOME_CLAIMS.watch(hub, client, home, labels::ROLE),
        HOME_DEPLOYMENTS.watch(hub, client, home, labels::ROLE),
        HOME_SERVICES.watch(hub, client, home, labels::ROLE),
        HOME_CONFIG_MAPS.watch(hub, client, home, labels::ROLE),
        HOME_BUDGETS.watch(hub, client, home, labels::ROLE),
        HOME_POLICIES.watch(hub, client, home, labels::ROLE),
        platforms,
        metadata(
            ACCOUNTS,
            hub,
            scoped(client, scope),
            selecting(&format!("{}=true", labels::ALLOW_FUNCTIONS)),
        ),
        metadata(
            DEFINITIONS,
            hub,
            Api::all(client.clone()),
            selecting("").fields(&format!("metadata.name={CLAIM_OWNER}")),
        ),
        metadata(NAMESPACES, hub, Api::all(client.clone()), selecting("")),
        metadata(SECRETS, hub, scoped(client, scope), selecting("")),
        metadata(CONFIG_MAPS, hub, scoped(client, scope), selecting("")),
    ])
    .await;
}

/// The Gateway API is an add-on, which may come at any time. It is looked for while a route asks for it.
async fn watch_http_routes(client: Client, hub: Arc<Hub>, selector: String) {
    let (world, one) = (&hub.world, ListParams::default().limit(1));
    let scope = world.settings.watch_namespace.as_deref();
    loop {
        let mut pause = Duration::from_millis(250);
        if !world.triggers.keys(USES_GATEWAY).is_empty() {
            match scoped::<HTTPRoute>(&client, scope)
                .list_metadata(&one)
                .await
            {
                Ok(_) => break,
                Err(kube::Error::Api(status))
                    if status.code == 404 && world.gateway_api.lock().replace(false).is_none() =>
                {
                    wake_triggers(&hub, USES_GATEWAY)
                }
                Err(_) => pause *= 20,
            }
        }
        tokio::time::sleep(pause).await;
    }
    HTTP_ROUTES.watch(&hub, &client, scope, &selector).await;
    *world.gateway_api.lock() = Some(true);
    wake_triggers(&hub, USES_GATEWAY);
}

fn wire(kind: &str, at_home: bool) -> Option<&'static dyn AnyWire> {
    Some(match kind {
        "Deployment" if at_home => &HOME_DEPLOYMENTS,
        "Service" if at_home => &HOME_SERVICES,
        "ConfigMap" if at_home => &HOME_CONFIG_MAPS,
        "NetworkPolicy" if at_home => &HOME_POLICIES,
        "PodDisruptionBudget" => &HOME_BUDGETS,
        "Platform" => &PLATFORMS,
        "Environment" => &ENVIRONMENTS,
        "Function" => &FUNCTIONS,
        "Package" => &PACKAGES,
        "HTTPTrigger" => &TRIGGERS,
        "TimeTrigger" => &TIMERS,
        "KubernetesWatchTrigger" => &WATCHES,
        "MessageQueueTrigger" => &QUEUES,
        "CanaryConfig" => &CANARIES,
        "Ingress" => &INGRESSES,
        "HTTPRoute" => &HTTP_ROUTES,
        "EndpointSlice" => &ENDPOINT_SLICES,
        "FunctionServiceRecord" => &RECORDS,
        "ReplicaSet" => &REPLICA_SETS,
        "Deployment" => &DEPLOYMENTS,
        "Service" => &SERVICES,
        "HorizontalPodAutoscaler" => &AUTOSCALERS,
        "ConfigMap" => &OWN_CONFIG_MAPS,
        "NetworkPolicy" => &NETWORK_POLICIES,
        "Pod" => &PODS,
        "Job" => &JOBS,
        "PersistentVolumeClaim" => &HOME_CLAIMS,
        _ => return None,
    })
}

/// Puts the answer to a write in its cache, and returns it as the cache would give it.
pub fn absorb(hub: &Hub, object: &DynamicObject) -> serde_json::Result<Value> {
    let (kind, at_home) = (
        object.types.as_ref().map_or("", |types| &types.kind),
        !label(&object.metadata, labels::ROLE).is_empty(),
    );
    wire(kind, at_home).map_or(Ok(json!(object)), |wire| wire.absorb(hub, json!(object)))
}

/// Delivers a change as a watch would.
#[cfg(test)]
pub fn feed(hub: &Hub, kind: &str, change: Change<Value>) {
    wire(kind, false).unwrap().feed(hub, change);
}
