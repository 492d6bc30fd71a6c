//! The metrics of leadership and of cold starts. Names are Fission's where the meaning is the same.

use prometheus::{
    HistogramVec, IntCounterVec, IntGauge, exponential_buckets, histogram_opts, opts,
};

use crate::{
    api::FunctionServiceRecord,
    engine::Cache,
    queries::{Shared, watched},
    scheduler::{Event, Scheduler},
    support::{admin::register, kubernetes::Key},
};

const FUNCTION_LABELS: [&str; 3] = ["function_namespace", "function_name", "function_version"];
/// Doubling from a quarter of a millisecond to about two minutes.
const FIRST_BUCKET: f64 = 0.00025;
const BUCKETS: usize = 20;

#[derive(Clone)]
pub struct Metrics {
    cold_starts: IntCounterVec,
    cold_start_errors: IntCounterVec,
    cuts: IntCounterVec,
    stages: HistogramVec,
    leader: IntGauge,
    records: Cache<FunctionServiceRecord>,
}

impl Metrics {
    pub fn new(shared: &Shared) -> prometheus::Result<Self> {
        let registry = &shared.registry;
        let counter = |name, help| {
            let counter = IntCounterVec::new(opts!(name, help), &FUNCTION_LABELS)?;
            register(registry, counter)
        };
        let stages = histogram_opts!(
            "fissile_cold_start_seconds",
            "Cold starts, by the kind of pod that they began with, and by stage.",
            exponential_buckets(FIRST_BUCKET, 2.0, BUCKETS)?
        );
        let leader = IntGauge::new("fissile_operator_leader", "1 on the replica that acts.")?;
        let metrics = Self {
            cold_starts: counter(
                "fission_function_cold_starts_total",
                "Pods that loaded a function.",
            )?,
            cold_start_errors: counter(
                "fission_function_cold_start_errors_total",
                "Pods that failed to.",
            )?,
            cuts: counter(
                "fissile_background_work_cut_total",
                "Pods that ended with work running.",
            )?,
            stages: register(registry, HistogramVec::new(stages, &["kind", "stage"])?)?,
            leader: register(registry, leader)?,
            records: watched::records(&shared.caches),
        };
        let own = metrics.clone();
        shared.scheduler.events().subscribe(move |it| own.count(it));
        let own = metrics.clone();
        metrics.records.on_change(move |delta| {
            if let Some(old) = delta.old.as_ref().filter(|_| delta.new.is_none()) {
                own.forget(old);
            }
        });
        Ok(metrics)
    }

    fn count(&self, event: &Event) {
        match event {
            Event::Loaded {
                function,
                stages: Some(stages),
            } => {
                self.cold_starts
                    .with_label_values(&self.labels(function))
                    .inc();
                for (stage, took) in stages.named() {
                    let histogram = self
                        .stages
                        .with_label_values(&[stages.kind.as_str(), stage]);
                    histogram.observe(took.as_secs_f64());
                }
            }
            Event::Loaded { function, .. } => {
                let errors = &self.cold_start_errors;
                errors.with_label_values(&self.labels(function)).inc();
            }
            Event::BackgroundWorkCut(function) => {
                tracing::warn!(%function, "a pod ended before its calls' background work");
                self.cuts.with_label_values(&self.labels(function)).inc();
            }
            Event::Wake(..) | Event::WakeSoon(..) => {}
        }
    }

    fn labels(&self, record: &Key) -> [String; 3] {
        match self.records.get(record) {
            Some(record) => labels(&record),
            None => [record.namespace.clone(), record.name.clone(), String::new()],
        }
    }

    /// A Function's own record stands for no version, or for one whose series go with its own.
    fn forget(&self, record: &FunctionServiceRecord) {
        let mut labels = labels(record);
        if !record.is_of_version() {
            labels[2].clear();
        }
        for counter in [&self.cold_starts, &self.cold_start_errors, &self.cuts] {
            let _ = counter.remove_label_values(&labels);
        }
    }

    pub fn refresh(&self, scheduler: &Scheduler) {
        self.leader.set(scheduler.read().is_active().into());
    }
}

fn labels(record: &FunctionServiceRecord) -> [String; 3] {
    let Key { namespace, name } = record.function();
    [namespace, name, record.spec.version.clone()]
}
