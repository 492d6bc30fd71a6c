//! The router's edge with Kubernetes: triggers, records, aliases and releases enter its
//! tables here.

use std::{sync::Arc, time::Duration};

use http::HeaderValue;
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, api::ObjectMeta, core::DeserializeGuard};
use kube_runtime::watcher;
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};

use super::{
    background::Background,
    directory::{Directory, Feed},
    gate::Limits,
    settings::{Settings, StreamLimits},
    table::Route,
    upstream::Place,
};
use crate::{
    api::{
        FunctionAlias, FunctionRelease, FunctionServiceRecord, HTTPTrigger, Platform,
        function::Executor,
        http_trigger::Reservations,
        labels,
        record::{EndpointState, FunctionServiceRecordSpec, RecordStatus},
    },
    protocol::{Uid, router::function_id},
    support::{
        kubernetes::{Change, Key, Watched, scoped, uid, watch},
        seconds,
    },
};

/// How long after a route appears or changes its calls wait for a function that has no record. A
/// Function that was applied with the route gets one within moments.
const RECORD_WAIT: Duration = Duration::from_secs(5);
const ZONE_TIMEOUT: Duration = Duration::from_secs(5);

/// Without it every pod counts as near, so a failure is no reason not to serve.
pub async fn learn_zone(client: &Client, node: &str, directory: &Directory) {
    let nodes = Api::<Node>::all(client.clone());
    match timeout(ZONE_TIMEOUT, nodes.get_metadata(node)).await {
        Ok(Ok(node)) => {
            if let Some(zone) = node
                .metadata
                .labels
                .unwrap_or_default()
                .remove(labels::ZONE)
            {
                directory.zone.get_or_init(|| zone);
            }
        }
        failed => tracing::warn!("cannot tell which zone this router is in: {failed:?}"),
    }
}

pub fn start(
    background: &mut Background,
    client: &Client,
    namespace: Option<&str>,
    directory: &Arc<Directory>,
) {
    let platforms_listed = Arc::new(Notify::new());
    background.spawn(
        "watch on records",
        follow(scoped(client, namespace), directory.clone(), RECORDS),
    );
    background.spawn(
        "watch on aliases",
        follow(scoped(client, namespace), directory.clone(), ALIASES),
    );
    background.spawn(
        "watch on releases",
        follow(scoped(client, namespace), directory.clone(), RELEASES),
    );
    background.spawn(
        "watch on the Platform",
        watch_platform(
            Api::all(client.clone()),
            directory.clone(),
            platforms_listed.clone(),
        ),
    );
    background.spawn(
        "watch on HTTPTriggers",
        watch_routes(
            scoped(client, namespace),
            directory.clone(),
            platforms_listed,
        ),
    );
}

/// How the objects of one kind enter the tables.
struct Kind<K> {
    feed: Feed,
    set: fn(&Directory, &Key, Option<&K>),
    /// What the operator is told that this router has of one.
    edition: fn(&K) -> i64,
}

const ROUTES: Kind<HTTPTrigger> = Kind {
    feed: Feed::Routes,
    set: set_route,
    edition: |route| generation(&route.metadata),
};

const RECORDS: Kind<FunctionServiceRecord> = Kind {
    feed: Feed::Records,
    set: set_record,
    edition: |record| generation(&record.metadata),
};

const ALIASES: Kind<FunctionAlias> = Kind {
    feed: Feed::Aliases,
    set: |directory, key, alias| directory.change_names(|names| names.set_alias(key, alias)),
    edition: |alias| alias.status.as_ref().map_or(0, |status| status.epoch),
};

const RELEASES: Kind<FunctionRelease> = Kind {
    feed: Feed::Releases,
    set: |directory, key, release| directory.change_names(|names| names.set_release(key, release)),
    edition: |release| release.status.as_ref().map_or(0, |status| status.epoch),
};

async fn follow<K: Watched>(
    api: Api<DeserializeGuard<K>>,
    directory: Arc<Directory>,
    kind: Kind<K>,
) {
    watch(api, watcher::Config::default(), |change| {
        feed(&directory, &kind, change)
    })
    .await;
}

async fn watch_platform(
    api: Api<DeserializeGuard<Platform>>,
    directory: Arc<Directory>,
    listed: Arc<Notify>,
) {
    let reserve = |reservations| directory.table.write().reservations = reservations;
    watch(api, watcher::Config::default(), |change| match change {
        Change::Applied(platform) => reserve(Reservations::of(Some(&platform))),
        Change::Deleted(_) | Change::Unreadable(_) => reserve(Reservations::default()),
        Change::Listed(present) => {
            if present.is_empty() {
                reserve(Reservations::default());
            }
            listed.notify_one();
        }
    })
    .await;
}

/// No route is served, and so the router is not Ready, before it knows which hosts are reserved.
async fn watch_routes(
    api: Api<DeserializeGuard<HTTPTrigger>>,
    directory: Arc<Directory>,
    platforms_listed: Arc<Notify>,
) {
    platforms_listed.notified().await;
    follow(api, directory, ROUTES).await;
}

fn generation(meta: &ObjectMeta) -> i64 {
    meta.generation.unwrap_or(1)
}

fn feed<K: Watched>(directory: &Directory, kind: &Kind<K>, change: Change<K>) {
    let feed = kind.feed;
    let apply = |key: &Key, object: Option<&K>| {
        (kind.set)(directory, key, object);
        let edition = object.map(|it| (uid(it.meta()).into(), (kind.edition)(it)));
        directory.note(feed, key, edition);
    };
    match change {
        Change::Applied(object) => apply(&Key::of(object.meta()), Some(&object)),
        Change::Deleted(meta) | Change::Unreadable(meta) => apply(&Key::of(&meta), None),
        Change::Listed(present) => {
            for key in directory.keys(feed) {
                if !present.contains(&key) {
                    apply(&key, None);
                }
            }
            directory.mark_listed(feed);
        }
    }
}

pub fn set_route(directory: &Directory, key: &Key, trigger: Option<&HTTPTrigger>) {
    let Some(trigger) = trigger.filter(|trigger| trigger.checks().is_none()) else {
        return directory.table.write().set(key, None, Vec::new());
    };
    let claims = trigger.claims();
    let edition = (uid(&trigger.metadata).into(), generation(&trigger.metadata));
    let is_unchanged = directory.knows(Feed::Routes, key, &edition) && {
        let table = directory.table.read();
        let is_same = |route: &Route| {
            route.seniority == trigger.seniority()
                && route.shift.as_deref() == trigger.shift().as_ref()
        };
        table.get(key).is_some_and(is_same) && table.claims(key).eq(&claims)
    };
    if !is_unchanged {
        let mut route = Route::of(trigger);
        if let Some(route) = &mut route {
            route.record_deadline = Some(Instant::now() + RECORD_WAIT);
        }
        directory.table.write().set(key, route, claims);
    }
}

pub fn set_record(directory: &Directory, key: &Key, record: Option<&FunctionServiceRecord>) {
    if record.is_none_or(FunctionServiceRecord::is_of_version) {
        directory.change_names(|names| names.set_record(key, record));
    }
    let Some(record) = record else {
        return directory.remove_function(key);
    };
    let FunctionServiceRecord { spec, status, .. } = record;
    let unwritten = RecordStatus::default();
    let status = status.as_ref().unwrap_or(&unwritten);
    let limits = Limits {
        per_pod: spec.requests_per_pod,
        ceiling: spec.max_requests_per_pod,
        max_pods: spec.concurrency,
        once_only: spec.once_only,
        queue: directory.queue_limit,
    };
    let id = function_id(&key.namespace, &spec.function_uid);
    let serving = places(&id, spec, status);
    directory.set_function(key, id, settings(key, record, status), limits, &serving);
    if let Some(own) = directory.zone.get()
        && let Some(backend) = directory.by_name(key)
    {
        let far = status
            .endpoints
            .iter()
            .filter(|it| it.zone.as_ref() != Some(own));
        let far = far.map(|it| it.uid.as_str()).collect();
        backend.inspect(|gate| gate.set_far(&far));
    }
}

fn settings(key: &Key, record: &FunctionServiceRecord, status: &RecordStatus) -> Settings {
    let spec = &record.spec;
    let function = if record.is_of_version() {
        key.sibling(&spec.function_name)
    } else {
        key.clone()
    };
    let header =
        |text: &String| HeaderValue::from_str(text).unwrap_or(HeaderValue::from_static(""));
    let has_runtime = spec.executor != Executor::Container
        || status
            .endpoints
            .iter()
            .any(|endpoint| endpoint.executor != Executor::Container);
    let unavailable_reason = match &status.load_failure {
        Some(failure) if spec.obstacle.is_empty() => failure.reason.to_string(),
        _ => spec.obstacle.clone(),
    };
    let identity = [
        &spec.function_uid,
        &function.name,
        &key.namespace,
        &spec.function_resource_version,
    ];
    Settings {
        has_runtime,
        has_home: spec.requests_per_pod > 0,
        shares: spec.max_requests_per_pod > 0,
        revision: spec.revision.clone(),
        once_only: spec.once_only,
        is_step: false,
        timeout: seconds(spec.function_timeout),
        start_timeout: seconds(spec.specialization_timeout),
        streaming: spec.streaming.as_ref().map(|streaming| StreamLimits {
            idle: seconds(streaming.idle_seconds()),
            total: Some(seconds(streaming.max_duration_seconds)).filter(|total| !total.is_zero()),
        }),
        invocation: spec.invocation.clone().map(Box::new),
        unavailable_reason,
        identity: identity.map(header),
        record: header(&key.name),
        is_of_version: record.is_of_version(),
        version: spec.version.clone(),
        serving_revision: status.revision.clone(),
        function,
    }
}

/// The serving pods, or the Service in place of those that it selects. The Service goes by the
/// function's id.
fn places(id: &Uid, spec: &FunctionServiceRecordSpec, status: &RecordStatus) -> Vec<(Uid, Place)> {
    let service = match &status.service_address {
        Some(address) if spec.via_service => address.parse().ok(),
        _ => None,
    };
    let mut places = Vec::new();
    for endpoint in &status.endpoints {
        if endpoint.state != EndpointState::Serving {
            continue;
        }
        if let Some(address) = service
            && endpoint.executor == spec.executor
        {
            let executor = None;
            places.push((id.clone(), Place { address, executor }));
        } else if let Ok(address) = endpoint.address.parse() {
            let executor = Some(endpoint.executor);
            places.push((endpoint.uid.as_str().into(), Place { address, executor }));
        }
    }
    places
}
