//! What follows from a change to a cache: news for the ledger, and machines to wake.

use std::{net::SocketAddr, sync::Arc};

use k8s_openapi::api::core::v1::Pod;

use super::triggers::wake_triggers;
use crate::{
    api::{Environment, Function, Package, Platform, labels},
    operator::{
        OPERATOR,
        action::MachineId as Id,
        cache::Delta,
        function,
        hub::Hub,
        ledger::Ledger,
        pod::facts::{PodFacts, is_ready},
        route::auth::USES_JWKS,
        sources::{Content, Source, SourceKind},
        world::{World, term},
    },
    protocol::{fetcher::Blob, router::PUBLIC_PORT, store::STORE},
    support::kubernetes::{Key, Watched, label, uid},
};

/// Builds the ledger from the caches, on becoming leader.
pub fn activate(hub: &Hub) {
    hub.apply(|ledger, now| rebuild(&hub.world, ledger, now));
}

fn rebuild(world: &World, ledger: &mut Ledger, now: jiff::Timestamp) {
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
    world
        .pods
        .all()
        .iter()
        .for_each(|pod| ledger.pod_seen(PodFacts::of(pod), now));
    world
        .records
        .all()
        .iter()
        .for_each(|record| ledger.adopt(record, now));
    expect_routers(world, ledger, now);
}

/// Feeds the ledger if this replica leads. Callers read the cache under the ledger's lock, so that of two racing
/// changes the newer always has the last word.
pub fn tell(hub: &Hub, change: impl FnOnce(&World, &mut Ledger, jiff::Timestamp)) {
    hub.apply(|ledger, now| ledger.is_active().then(|| change(&hub.world, ledger, now)));
}

pub fn expect_routers(world: &World, ledger: &mut Ledger, _: jiff::Timestamp) {
    let pods = world.router_pods.all();
    let serving = pods
        .iter()
        .filter(|pod| is_ready(pod) && pod.metadata.deletion_timestamp.is_none());
    let address = |pod: &Pod| {
        Some(SocketAddr::new(
            pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()?,
            PUBLIC_PORT,
        ))
    };
    let routers = serving.filter_map(|pod| Some((uid(&pod.metadata).into(), address(pod)?)));
    let secret = world.settings.routers_secret();
    ledger.expect_routers(routers.collect(), Blob(secret.as_ref().to_vec().into()));
}

/// The UID of the old object, if it has gone or another has taken its name.
pub fn replaced<K: Watched>((old, new): &Delta<K>) -> Option<&str> {
    old.as_ref()
        .map(|old| uid(old.meta()))
        .filter(|old| new.as_ref().is_none_or(|new| uid(new.meta()) != *old))
}

pub fn pod_changed(hub: &Hub, key: &Key, delta: &Delta<Pod>) {
    tell(hub, |world, ledger, now| {
        replaced(delta).inspect(|gone| ledger.pod_gone(&(*gone).into(), now));
        world
            .pods
            .get(key)
            .inspect(|pod| ledger.pod_seen(PodFacts::of(pod), now));
    });
}

pub fn environment_changed(hub: &Hub, key: &Key, delta: &Delta<Environment>) {
    tell(hub, |world, ledger, _| {
        replaced(delta).inspect(|gone| ledger.remove_environment(gone));
        world
            .environments
            .get(key)
            .inspect(|found| ledger.add_environment(uid(&found.metadata), key.clone()));
    });
    hub.wake(Id::Environment, key.clone());
    // The count of warm pods changes with every cold start, and is nothing to the Environment's functions.
    let gist = |environment: &Option<Arc<Environment>>| {
        environment.as_ref().map(|it| {
            (
                it.metadata.generation,
                it.status.as_ref().map(|status| status.conditions.clone()),
            )
        })
    };
    if gist(&delta.0) != gist(&delta.1) {
        wake_referrers(hub, &term("Environment", key));
        wake_packages(hub, hub.world.packages.find(&term("Environment", key)));
    }
}

/// Wakes these Packages and their functions.
pub fn wake_packages(hub: &Hub, packages: Vec<Arc<Package>>) {
    packages
        .iter()
        .for_each(|package| wake_package(hub, Key::of(&package.metadata)));
}

fn wake_package(hub: &Hub, key: Key) {
    wake_referrers(hub, &term("Package", &key));
    hub.wake(Id::Package, key);
}

pub fn package_changed(hub: &Hub, key: &Key, (old, new): &Delta<Package>) {
    match (old, new) {
        (Some(old), Some(new)) if old.spec != new.spec => {
            _ = hub
                .world
                .package_edits
                .lock()
                .insert(key.clone(), hub.now())
        }
        (_, None) => _ = hub.world.package_edits.lock().remove(key),
        _ => {}
    }
    wake_package(hub, key.clone());
    let oci = old.iter().flat_map(|old| &old.spec.deployment.oci);
    let secrets = oci.flat_map(|oci| oci.image_pull_secrets.iter().flatten());
    forget_unused(
        hub,
        secrets.map(|secret| Source {
            kind: SourceKind::Secret,
            key: key.sibling(&secret.name),
        }),
    );
}

pub fn forget_unused(hub: &Hub, sources: impl Iterator<Item = Source>) {
    let world = &hub.world;
    let unused = |term: String| {
        let users = [
            world.functions.keys(&term),
            world.packages.keys(&term),
            world.triggers.keys(&term),
            world.queues.keys(&term),
        ];
        users.iter().all(Vec::is_empty)
    };
    sources
        .filter(|source| unused(source.term()))
        .for_each(|source| world.sources.forget(&source));
}

pub fn build_pod_changed(hub: &Hub, key: &Key, (old, new): &Delta<Pod>) {
    let references = old
        .iter()
        .chain(new)
        .flat_map(|pod| pod.metadata.owner_references.iter().flatten());
    for job in references.filter_map(|owner| hub.world.jobs.get(&key.sibling(&owner.name))) {
        wake_owners(hub, key, &(None, Some(job)));
    }
}

/// Builds and uploads wait for the store.
pub fn store_changed<K: Watched>(hub: &Hub, key: &Key, delta: &Delta<K>) {
    wake_platform(hub, key, delta);
    if delta
        .0
        .iter()
        .chain(&delta.1)
        .any(|object| label(object.meta(), labels::ROLE) == STORE)
    {
        hub.world
            .packages
            .all()
            .iter()
            .for_each(|package| hub.wake(Id::Package, Key::of(&package.metadata)));
    }
}

pub fn function_changed(hub: &Hub, key: &Key, delta: &Delta<Function>) {
    tell(hub, |world, ledger, now| {
        replaced(delta).inspect(|gone| ledger.remove_function(gone, now));
        world
            .functions
            .get(key)
            .inspect(|found| ledger.add_function(uid(&found.metadata), key.clone(), now));
    });
    hub.wake(Id::Function, key.clone());
    wake_triggers(hub, &term("Function", key));
    if delta.1.is_none() {
        hub.metrics.forget(key);
    }
    forget_unused(hub, delta.0.iter().flat_map(|old| function::sources(old)));
}

pub fn source_changed(hub: &Hub, kind: SourceKind, key: &Key) {
    let source = Source {
        kind,
        key: key.clone(),
    };
    hub.world.sources.forget(&source);
    wake_users(hub, &source.term());
}

pub fn source_read(hub: &Hub, source: Source, read: (u64, Content)) {
    let term = source.term();
    hub.world.sources.store(source, read);
    wake_users(hub, &term);
}

fn wake_users(hub: &Hub, source: &str) {
    wake_referrers(hub, source);
    wake_packages(hub, hub.world.packages.find(source));
    wake_triggers(hub, source);
}

pub fn wake_referrers(hub: &Hub, term: &str) {
    hub.world
        .functions
        .keys(term)
        .into_iter()
        .for_each(|key| hub.wake(Id::Function, key));
}

pub fn owners<'a, K: Watched>(
    key: &'a Key,
    (old, new): &'a Delta<K>,
) -> impl Iterator<Item = (Id, Key)> {
    let references = old
        .iter()
        .chain(new)
        .flat_map(|object| object.meta().owner_references.iter().flatten());
    references.filter_map(|owner| match owner.kind.as_str() {
        "Environment" => Some((Id::Environment, key.sibling(&owner.name))),
        "Function" => Some((Id::Function, key.sibling(&owner.name))),
        "Package" => Some((Id::Package, key.sibling(&owner.name))),
        "HTTPTrigger" => Some((Id::Route, key.sibling(&owner.name))),
        "MessageQueueTrigger" => Some((Id::Queue, key.sibling(&owner.name))),
        _ => None,
    })
}

pub fn wake_owners<K: Watched>(hub: &Hub, key: &Key, delta: &Delta<K>) {
    for (machine, owner) in owners(key, delta) {
        if machine == Id::Package {
            wake_package(hub, owner)
        } else {
            hub.wake(machine, owner)
        }
    }
}

/// Publishes the CAs, if they have changed.
pub fn trust(hub: &Hub, bundle: String) {
    if std::mem::replace(&mut *hub.world.settings.ca.lock(), bundle.clone()) != bundle {
        hub.world
            .environments
            .all()
            .iter()
            .for_each(|found| hub.wake(Id::Environment, Key::of(&found.metadata)));
        hub.world
            .queues
            .all()
            .iter()
            .for_each(|found| hub.wake(Id::Queue, Key::of(&found.metadata)));
        hub.wake(
            Id::Platform,
            Key::new(&hub.world.settings.namespace, OPERATOR),
        );
    }
}

pub fn wake_namespace(hub: &Hub, namespace: &str) {
    hub.world
        .environments
        .keys(namespace)
        .into_iter()
        .for_each(|key| hub.wake(Id::Environment, key));
    wake_packages(hub, hub.world.packages.find(namespace));
    wake_referrers(hub, &term("Namespace", &Key::new("", namespace)));
}

pub fn wake_platform<K: Watched>(hub: &Hub, _: &Key, _: &Delta<K>) {
    hub.wake(
        Id::Platform,
        Key::new(&hub.world.settings.namespace, OPERATOR),
    );
}

pub fn platform_changed(hub: &Hub, key: &Key, delta: &Delta<Platform>) {
    wake_platform(hub, key, delta);
    wake_triggers(hub, USES_JWKS);
    let reserved = |platform: &Option<Arc<Platform>>| {
        platform
            .as_ref()
            .and_then(|it| it.spec.reserved_hosts.clone())
    };
    if reserved(&delta.0) != reserved(&delta.1) {
        for route in hub.world.triggers.all() {
            hub.wake(Id::Route, Key::of(&route.metadata));
        }
    }
    let for_functions = |platform: &Option<Arc<Platform>>| {
        platform
            .as_ref()
            .map(|it| {
                (
                    it.spec.route_via_service,
                    it.spec.insecure_registries.clone(),
                )
            })
            .unwrap_or_default()
    };
    if for_functions(&delta.0) != for_functions(&delta.1) {
        hub.world
            .functions
            .all()
            .iter()
            .for_each(|function| hub.wake(Id::Function, Key::of(&function.metadata)));
    }
}
