//! The router's edge with Kubernetes: triggers and records become routes and backends here.

use std::sync::Arc;

use http::HeaderValue;
use kube::{Client, api::ObjectMeta};
use kube_runtime::watcher;

use super::{
    auth::Guard,
    backend::{Settings, StreamLimits},
    cors::Cors,
    directory::{Directory, Feed},
    gate::Limits,
    split::Split,
    table::Route,
    upstream::Place,
};
use crate::{
    api::{
        FunctionServiceRecord, HTTPTrigger,
        function::Executor,
        record::{Endpoint, EndpointState, FunctionServiceRecordSpec, RecordStatus},
    },
    protocol::{Uid, router::function_id},
    support::{
        kubernetes::{Change, Key, Watched, scoped, uid, watch},
        seconds,
    },
};

pub fn start(client: &Client, namespace: Option<&str>, directory: &Arc<Directory>) {
    let (routes, records, all) = (directory.clone(), directory.clone(), watcher::Config::default);
    tokio::spawn(watch(scoped(client, namespace), all(), move |change| feed(&routes, Feed::Routes, change, set_route)));
    tokio::spawn(watch(scoped(client, namespace), all(), move |change| {
        feed(&records, Feed::Records, change, set_record)
    }));
}

fn version(meta: &ObjectMeta) -> (Uid, i64) {
    (uid(meta).into(), meta.generation.unwrap_or(1))
}

fn feed<K: Watched>(directory: &Directory, feed: Feed, change: Change<K>, set: fn(&Directory, &Key, Option<&K>)) {
    let apply = |key: &Key, object: Option<&K>| {
        set(directory, key, object);
        directory.note(feed, key, object.map(|object| version(object.meta())));
    };
    match change {
        Change::Applied(object) => apply(&Key::of(object.meta()), Some(&object)),
        Change::Deleted(meta) => apply(&Key::of(&meta), None),
        Change::Listed(present) => {
            directory.keys(feed).iter().filter(|key| !present.contains(key)).for_each(|key| apply(key, None));
            directory.mark_listed(feed);
        }
    }
}

fn set_route(directory: &Directory, key: &Key, trigger: Option<&HTTPTrigger>) {
    let unchanged =
        |trigger: &HTTPTrigger| {
            directory.knows(Feed::Routes, key, &version(&trigger.metadata))
                && directory.table.read().get(key).is_none_or(|route| {
                    route.seniority == trigger.seniority() && route.shift.as_deref() == trigger.shift()
                })
        };
    if trigger.is_some_and(unchanged) {
        return;
    }
    // The operator says in the trigger's status why a route is left out.
    let route = trigger.and_then(|trigger| {
        let (spec, id) = (&trigger.spec, Uid::from(uid(&trigger.metadata)));
        let step = trigger.shift().map(|shift| shift.step.clone()).filter(|step| !step.is_empty());
        Some(Route {
            host: spec.host.to_ascii_lowercase(),
            path: spec.path().0.to_owned(),
            pattern: spec.pattern().ok()?,
            keep_prefix: spec.keep_prefix,
            methods: spec.all_methods(),
            seniority: trigger.seniority(),
            split: Split::new(&key.namespace, &trigger.live_weights(), step.map(|step| (id.clone(), step)))?,
            shift: trigger.shift().cloned().map(Box::new),
            cors: spec.cors_config.as_ref().map(|cors| Cors::new(cors, &spec.all_methods()).into()),
            guard: spec.jwt().map(|jwt| Guard::new(id, jwt).into()),
        })
    });
    directory.table.write().set(key, route);
}

fn set_record(directory: &Directory, key: &Key, record: Option<&FunctionServiceRecord>) {
    let Some(FunctionServiceRecord { spec, status, .. }) = record else { return directory.remove_function(key) };
    let unwritten = RecordStatus::default();
    let status = status.as_ref().unwrap_or(&unwritten);
    let identity = [&spec.function_uid, &key.name, &key.namespace, &spec.function_resource_version];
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
        identity: identity.map(|text| HeaderValue::from_str(text).unwrap_or(HeaderValue::from_static(""))),
    };
    let limits = Limits {
        per_pod: spec.requests_per_pod,
        max_pods: spec.concurrency,
        once_only: spec.once_only,
        queue: directory.queue_limit,
    };
    let id = function_id(&key.namespace, &spec.function_uid);
    directory.set_function(key, id.clone(), settings, limits, &places(&id, spec, status));
}

/// The serving pods, or the Service in place of those that it selects. The Service goes by the function's id.
fn places(id: &Uid, spec: &FunctionServiceRecordSpec, status: &RecordStatus) -> Vec<(Uid, Place)> {
    let service = status.service_address.as_ref().filter(|_| spec.via_service).and_then(|address| address.parse().ok());
    let serving = status.endpoints.iter().filter(|endpoint| endpoint.state == EndpointState::Serving);
    let place = |endpoint: &Endpoint| match service.filter(|_| endpoint.executor == spec.executor) {
        Some(address) => Some((id.clone(), Place { address, executor: None })),
        None => Some((
            endpoint.uid.as_str().into(),
            Place { address: endpoint.address.parse().ok()?, executor: Some(endpoint.executor) },
        )),
    };
    serving.filter_map(place).collect()
}
