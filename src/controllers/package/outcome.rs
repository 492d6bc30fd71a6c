//! Reads how a Job has ended, and records that as an [`Outcome`].

use std::collections::BTreeMap;

use k8s_openapi::api::{
    batch::v1::{Job, JobCondition},
    core::v1::{ConfigMap, ContainerStateTerminated, Pod},
};
use serde_json::json;

use super::{effect::Effect, job::metadata, view::View};
use crate::{
    api::{Package, common::Problem, owned::string_map, reason::Reason},
    engine::{Step, Target, Write, owned_by},
    protocol::build::{BUILDER, Report},
    queries::build_outcome::{Outcome, REPORT, SEQUENCE, stays_in},
    scheduler::log_tail,
    support::kubernetes::Key,
};

/// What a Job says when it has passed its `activeDeadlineSeconds`.
const DEADLINE_EXCEEDED: &str = "DeadlineExceeded";

/// The annotations that put an outcome before all of these.
fn ahead_of(all: &[Outcome]) -> BTreeMap<String, String> {
    let highest = all.first().map_or(0, Outcome::sequence);
    string_map(&[(SEQUENCE, &highest.saturating_add(1).to_string())])
}

/// Makes it the build that functions run.
pub fn promote(step: &mut Step<Effect>, outcome: &Outcome, all: &[Outcome]) {
    let patch = json!({"metadata": {"annotations": ahead_of(all)}});
    step.write(Write::Patch(Target::of(&*outcome.object), patch));
}

pub fn manifest(package: &Package, build: &str, report: &Report, all: &[Outcome]) -> ConfigMap {
    let mut metadata = metadata(package, build, "");
    metadata.annotations = Some(ahead_of(all));
    ConfigMap {
        metadata,
        data: Some(string_map(&[(REPORT, &report.render())])),
        ..Default::default()
    }
}

/// How the Job has ended, if it has. A pod that was evicted leaves no report, and the Job starts
/// another.
pub fn of_job(job: &Job, view: &View) -> Option<Report> {
    let pods = view.build_pods.find(&owned_by(&job.metadata));
    let ends: Vec<_> = pods.iter().filter_map(|pod| builders_end(pod)).collect();
    let namespace = Key::of(&job.metadata).namespace;
    let mut reports = ends
        .iter()
        .filter_map(|end| Report::parse(end.message.as_deref()?));
    if let Some(report) = reports.find(|report| stays_in(&namespace, report)) {
        return Some(report);
    }
    let conditions = job.status.as_ref()?.conditions.as_ref()?;
    let failure = conditions
        .iter()
        .find(|it| it.type_ == "Failed" && it.status == "True")?;
    let last = ends.into_iter().max_by_key(|end| &end.finished_at);
    let log = last.and_then(|end| end.message.as_deref());
    Some(Report {
        result: Err(cause(failure, last)),
        log: log_tail(log.unwrap_or_default()),
    })
}

fn builders_end(pod: &Pod) -> Option<&ContainerStateTerminated> {
    let containers = pod.status.as_ref()?.container_statuses.as_ref()?;
    let builder = containers.iter().find(|it| it.name == BUILDER)?;
    builder.state.as_ref()?.terminated.as_ref()
}

/// Why a Job failed that left no report.
fn cause(failure: &JobCondition, end: Option<&ContainerStateTerminated>) -> Problem {
    if failure.reason.as_deref() == Some(DEADLINE_EXCEEDED) {
        return Problem::new(
            Reason::BuildTimeout,
            "the build's pod did not start or finish in time",
        );
    }
    let message = match end {
        Some(end) if end.reason.as_deref() == Some(Reason::OOMKilled.as_str()) => {
            "the build ran out of memory; raise the limit in builder.container.resources".to_owned()
        }
        Some(end) => format!("the builder's container ended with code {}", end.exit_code),
        None => failure.message.clone().unwrap_or_default(),
    };
    Problem::new(Reason::BuildFailed, message)
}
