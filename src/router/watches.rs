//! The router's edge with Kubernetes: triggers and records become routes and backends here.

use std::sync::Arc;

use http::HeaderValue;
use kube::{Api, Client, api::ObjectMeta};
use kube_runtime::watcher;
use tokio::sync::Notify;

use super::{
    backend::{Settings, StreamLimits},
    directory::{Directory, Feed},
    gate::Limits,
    table::Route,
    upstream::Place,
};
use crate::{
    api::{
        FunctionServiceRecord, HTTPTrigger, Platform,
        function::Executor,
        http_trigger::Reservations,
        record::{Endpoint, EndpointState, FunctionServiceRecordSpec, RecordStatus},
    },
    protocol::{Uid, router::function_id},
    support::{
        kubernetes::{Change, Key, Watched, scoped, uid, watch},
        seconds,
    },
};

pub fn start(client: &Client, namespace: Option<&str>, directory: &Arc<Directory>) {
    let records = directory.clone();
    tokio::spawn(watch(
        scoped(client, namespace),
        watcher::Config::default(),
        move |change| feed(&records, Feed::Records, change, set_record),
    ));
    tokio::spawn(watch_routes(
        client.clone(),
        namespace.map(str::to_owned),
        directory.clone(),
    ));
}

/// No route is served, and so the router is not Ready, before it knows which hosts are reserved.
async fn watch_routes(client: Client, namespace: Option<String>, directory: Arc<Directory>) {
    let listed = Notify::new();
    let reserve = |reservations| directory.table.write().reservations = reservations;
    let platforms = watch::<Platform>(
        Api::all(client.clone()),
        watcher::Config::default(),
        |change| match change {
            Change::Applied(platform) => reserve(Reservations::of(Some(&platform))),
            Change::Deleted(_) => reserve(Reservations::default()),
            Change::Listed(present) => {
                if present.is_empty() {
                    reserve(Reservations::default());
                }
                listed.notify_one();
            }
        },
    );
    let routes = async {
        listed.notified().await;
        let triggers = scoped(&client, namespace.as_deref());
        watch(triggers, watcher::Config::default(), |change| {
            feed(&directory, Feed::Routes, change, set_route)
        })
        .await;
    };
    tokio::join!(platforms, routes);
}

fn version(meta: &ObjectMeta) -> (Uid, i64) {
    (uid(meta).into(), meta.generation.unwrap_or(1))
}

fn feed<K: Watched>(
    directory: &Directory,
    feed: Feed,
    change: Change<K>,
    set: fn(&Directory, &Key, Option<&K>),
) {
    let apply = |key: &Key, object: Option<&K>| {
        set(directory, key, object);
        directory.note(feed, key, object.map(|object| version(object.meta())));
    };
    match change {
        Change::Applied(object) => apply(&Key::of(object.meta()), Some(&object)),
        Change::Deleted(meta) => apply(&Key::of(&meta), None),
        Change::Listed(present) => {
            directory
                .keys(feed)
                .iter()
                .filter(|key| !present.contains(key))
                .for_each(|key| apply(key, None));
            directory.mark_listed(feed);
        }
    }
}

fn set_route(directory: &Directory, key: &Key, trigger: Option<&HTTPTrigger>) {
    let Some(trigger) = trigger.filter(|trigger| trigger.checks().is_none()) else {
        return directory.table.write().set(key, None, Vec::new());
    };
    let claims = trigger.claims();
    let is_unchanged = directory.knows(Feed::Routes, key, &version(&trigger.metadata)) && {
        let table = directory.table.read();
        let is_same = |route: &Route| {
            route.seniority == trigger.seniority()
                && route.shift.as_deref() == trigger.shift().as_ref()
        };
        table.get(key).is_some_and(is_same) && table.claims(key).eq(&claims)
    };
    if !is_unchanged {
        let route = Route::of(trigger);
        directory.table.write().set(key, route, claims);
    }
}

fn set_record(directory: &Directory, key: &Key, record: Option<&FunctionServiceRecord>) {
    let Some(FunctionServiceRecord { spec, status, .. }) = record else {
        return directory.remove_function(key);
    };
    let unwritten = RecordStatus::default();
    let status = status.as_ref().unwrap_or(&unwritten);
    let identity = [
        &spec.function_uid,
        &key.name,
        &key.namespace,
        &spec.function_resource_version,
    ];
    let settings = Settings {
        has_runtime: status
            .endpoints
            .iter()
            .map(|it| it.executor)
            .chain([spec.executor])
            .any(|it| it != Executor::Container),
        has_home: spec.requests_per_pod > 0,
        once_only: spec.once_only,
        timeout: seconds(spec.function_timeout),
        start_timeout: seconds(spec.specialization_timeout),
        streaming: spec.streaming.as_ref().map(|streaming| StreamLimits {
            idle: seconds(streaming.idle_seconds()),
            total: Some(seconds(streaming.max_duration_seconds)).filter(|total| !total.is_zero()),
        }),
        obstacle: status
            .load_failure
            .as_ref()
            .filter(|_| spec.obstacle.is_empty())
            .map_or(&spec.obstacle, |it| &it.reason)
            .clone(),
        identity: identity
            .map(|text| HeaderValue::from_str(text).unwrap_or(HeaderValue::from_static(""))),
    };
    let limits = Limits {
        per_pod: spec.requests_per_pod,
        max_pods: spec.concurrency,
        once_only: spec.once_only,
        queue: directory.queue_limit,
    };
    let id = function_id(&key.namespace, &spec.function_uid);
    directory.set_function(
        key,
        id.clone(),
        settings,
        limits,
        &places(&id, spec, status),
    );
}

/// The serving pods, or the Service in place of those that it selects. The Service goes by the function's id.
fn places(id: &Uid, spec: &FunctionServiceRecordSpec, status: &RecordStatus) -> Vec<(Uid, Place)> {
    let service = status
        .service_address
        .as_ref()
        .filter(|_| spec.via_service)
        .and_then(|address| address.parse().ok());
    let serving = status
        .endpoints
        .iter()
        .filter(|endpoint| endpoint.state == EndpointState::Serving);
    let place = |endpoint: &Endpoint| match service.filter(|_| endpoint.executor == spec.executor) {
        Some(address) => Some((
            id.clone(),
            Place {
                address,
                executor: None,
            },
        )),
        None => Some((
            endpoint.uid.as_str().into(),
            Place {
                address: endpoint.address.parse().ok()?,
                executor: Some(endpoint.executor),
            },
        )),
    };
    serving.filter_map(place).collect()
}
