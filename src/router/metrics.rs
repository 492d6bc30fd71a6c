//! The router's metrics. Names are Fission's where the meaning is the same. Labels come from
//! routes, never from callers, and a route's series go with it.

use std::{collections::HashSet, time::Duration};

use http::StatusCode;
use prometheus::{
    HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Registry,
    core::{Collector, MetricVec, MetricVecBuilder},
    histogram_opts, opts,
};

use super::{capacity::Capacity, directory::Directory, failure::Failure, table::Route};
use crate::{
    api::target::record_name,
    protocol::router::DIRECT_PATH,
    support::{admin::register, kubernetes::Key},
};

const CALL_LABELS: [&str; 6] = [
    "function_namespace",
    "function_name",
    "function_version",
    "path",
    "method",
    "code",
];
const BLAME_LABELS: [&str; 5] = [
    "function_namespace",
    "function_name",
    "function_version",
    "source",
    "reason",
];
const FUNCTION_LABELS: [&str; 3] = ["function_namespace", "function_name", "function_version"];
const BUCKETS: [f64; 13] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0,
];

pub struct Metrics {
    pub registry: Registry,
    calls: IntCounterVec,
    errors: IntCounterVec,
    latency: HistogramVec,
    failures: IntCounterVec,
    blamed: IntCounterVec,
    shared: IntCounterVec,
    queued: IntGauge,
    waiting: IntGaugeVec,
    routes: IntGauge,
    linked: IntGauge,
    passed_over: IntGauge,
    connections: IntGaugeVec,
    connection_limit: IntGauge,
    stalls: IntGaugeVec,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        let counter = |name, help, labels: &[&str]| {
            register(&registry, IntCounterVec::new(opts!(name, help), labels)?)
        };
        let gauge = |name, help| register(&registry, IntGauge::new(name, help)?);
        let latency = histogram_opts!(
            "fission_function_overhead_seconds",
            "Time to the answer's head.",
            BUCKETS.into()
        );
        let waiting = opts!("fissile_router_queue_depth", "Calls waiting for a slot.");
        let by_namespace = |name, help| {
            register(
                &registry,
                IntGaugeVec::new(opts!(name, help), &CALL_LABELS[..1])?,
            )
        };
        Ok(Self {
            calls: counter(
                "fission_function_calls_total",
                "Calls to a function.",
                &CALL_LABELS,
            )?,
            errors: counter(
                "fission_function_errors_total",
                "Calls answered with 400 or above.",
                &CALL_LABELS,
            )?,
            failures: counter(
                "fission_invocation_failures_total",
                "Errors that the router made.",
                &["component", "reason"],
            )?,
            blamed: counter(
                "fissile_call_failures_total",
                "Failed calls, by whose fault.",
                &BLAME_LABELS,
            )?,
            shared: counter(
                "fissile_router_shared_calls_total",
                "Calls sent to a pod that already had requestsPerPod calls.",
                &FUNCTION_LABELS,
            )?,
            queued: gauge(
                "fissile_router_queued_calls",
                "Calls waiting for a slot, of all functions.",
            )?,
            latency: register(&registry, HistogramVec::new(latency, &CALL_LABELS)?)?,
            waiting: register(&registry, IntGaugeVec::new(waiting, &FUNCTION_LABELS)?)?,
            routes: gauge("fission_router_routes", "Routes in the table.")?,
            linked: gauge(
                "fissile_router_operator_connected",
                "1 while cold starts can be asked for.",
            )?,
            passed_over: gauge(
                "fissile_router_unreachable_routers",
                "Other routers that are passed over, because they did not answer.",
            )?,
            connections: by_namespace(
                "fissile_router_connections",
                "Connections that count against a namespace.",
            )?,
            connection_limit: gauge(
                "fissile_router_connection_limit",
                "The connections that the router takes.",
            )?,
            stalls: by_namespace(
                "fissile_router_stalled_bodies",
                "Bodies whose readers have stopped.",
            )?,
            registry,
        })
    }

    pub fn observe(
        &self,
        route: &Route,
        function: &Key,
        version: &str,
        method: &str,
        status: StatusCode,
        took: Duration,
    ) {
        let labels = [
            &function.namespace,
            &function.name,
            version,
            &route.path,
            method,
            status.as_str(),
        ];
        self.calls.with_label_values(&labels).inc();
        self.latency
            .with_label_values(&labels)
            .observe(took.as_secs_f64());
        if status >= StatusCode::BAD_REQUEST {
            self.errors.with_label_values(&labels).inc();
        }
    }

    pub fn fail(&self, failure: &Failure) {
        let (_, component, reason) = failure.classify();
        self.failures.with_label_values(&[component, reason]).inc();
    }

    pub fn blame(&self, function: &Key, version: &str, source: &str, reason: &str) {
        self.blamed
            .with_label_values(&[&function.namespace, &function.name, version, source, reason])
            .inc();
    }

    pub fn refresh(&self, directory: &Directory, capacity: &Capacity) {
        self.connection_limit.set(capacity.sizes.connections as i64);
        for (gauges, pool) in [
            (&self.connections, &capacity.connections),
            (&self.stalls, &capacity.stalls),
        ] {
            gauges.reset();
            for (namespace, held) in pool.holdings() {
                gauges.with_label_values(&[&namespace]).set(held as i64);
            }
        }
        self.linked.set(directory.outbox.is_linked().into());
        self.passed_over.set(directory.peers.passed_over().into());
        self.waiting.reset();
        let mut queued = 0;
        directory.each_backend(|backend| {
            let settings = backend.settings();
            let labels = [
                &settings.function.namespace,
                &settings.function.name,
                &settings.version,
            ];
            if let shared @ 1.. = backend.inspect(|gate| gate.take_shared()) {
                self.shared.with_label_values(&labels).inc_by(shared);
            }
            if let waiting @ 1.. = backend.inspect(|gate| gate.waiting()) {
                // A version's own pods and its function's may have the same labels.
                self.waiting.with_label_values(&labels).add(waiting as i64);
                queued += waiting as i64;
            }
        });
        self.queued.set(queued);
        self.follow_routes(directory);
    }

    /// Counts the routes, and drops the series of routes, functions and versions that have gone.
    fn follow_routes(&self, directory: &Directory) {
        let routes: Vec<_> = directory.table.read().routes().cloned().collect();
        self.routes.set(routes.len() as i64);
        let mut live = HashSet::new();
        for route in &routes {
            for function in route.split.functions() {
                live.insert([&*function.namespace, &function.name, &route.path]);
            }
        }
        let exists =
            |namespace: &str, name: &str| directory.by_name(&Key::new(namespace, name)).is_some();
        let is_kept = |namespace: &str, version: &str| {
            version.is_empty() || exists(namespace, &record_name(version))
        };
        let is_routed = |[namespace, name, version, path, ..]: [&str; 6]| {
            let is_called = live.contains(&[namespace, name, path])
                || (path == DIRECT_PATH && exists(namespace, name));
            is_called && is_kept(namespace, version)
        };
        prune(&self.calls, CALL_LABELS, is_routed);
        prune(&self.errors, CALL_LABELS, is_routed);
        prune(&self.latency, CALL_LABELS, is_routed);
        prune(
            &self.shared,
            FUNCTION_LABELS,
            |[namespace, name, version]| exists(namespace, name) && is_kept(namespace, version),
        );
        let functions: HashSet<_> = live
            .iter()
            .map(|[namespace, name, _]| (*namespace, *name))
            .collect();
        prune(
            &self.blamed,
            BLAME_LABELS,
            |[namespace, name, version, ..]| {
                let is_called = functions.contains(&(namespace, name)) || exists(namespace, name);
                is_called && is_kept(namespace, version)
            },
        );
    }
}

fn prune<T: MetricVecBuilder, const N: usize>(
    series: &MetricVec<T>,
    names: [&str; N],
    keep: impl Fn([&str; N]) -> bool,
) {
    for metric in series
        .collect()
        .iter()
        .flat_map(|family| family.get_metric())
    {
        let value = |name| {
            metric
                .get_label()
                .iter()
                .find(|label| label.name() == name)
                .map_or("", |label| label.value())
        };
        if !keep(names.map(value)) {
            let _ = series.remove_label_values(&names.map(value));
        }
    }
}
