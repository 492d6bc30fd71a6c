//! The metrics of leadership and of cold starts. Names are Fission's where the meaning is the same.

use prometheus::{
    HistogramVec, IntCounterVec, IntGauge, exponential_buckets, histogram_opts, opts,
};

use crate::{
    queries::{Shared, watched},
    scheduler::{Event, Scheduler},
    support::{admin::register, kubernetes::Key},
};

const FUNCTION_LABELS: [&str; 2] = ["function_namespace", "function_name"];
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
        };
        let own = metrics.clone();
        shared.scheduler.events().subscribe(move |it| own.count(it));
        let own = metrics.clone();
        watched::functions(&shared.caches).on_change(move |delta| {
            if delta.new.is_none() {
                own.forget(&delta.key);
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
                self.cold_starts.with_label_values(&labels(function)).inc();
                for (stage, took) in stages.named() {
                    let histogram = self
                        .stages
                        .with_label_values(&[stages.kind.as_str(), stage]);
                    histogram.observe(took.as_secs_f64());
                }
            }
            Event::Loaded { function, .. } => {
                let errors = &self.cold_start_errors;
                errors.with_label_values(&labels(function)).inc();
            }
            Event::BackgroundWorkCut(function) => {
                tracing::warn!(%function, "a pod ended before its calls' background work");
                self.cuts.with_label_values(&labels(function)).inc();
            }
            Event::Wake(..) | Event::WakeSoon(..) => {}
        }
    }

    fn forget(&self, function: &Key) {
        for counter in [&self.cold_starts, &self.cold_start_errors, &self.cuts] {
            let _ = counter.remove_label_values(&labels(function));
        }
    }

    pub fn refresh(&self, scheduler: &Scheduler) {
        self.leader.set(scheduler.read().is_active().into());
    }
}

fn labels(function: &Key) -> [&str; 2] {
    [&function.namespace, &function.name]
}
