//! The result of a build. Fission's CLI overwrites a Package's status and the spec is the user's, so it is kept in a
//! ConfigMap that the Package owns.

use std::sync::Arc;

use k8s_openapi::api::{batch::v1::Job, core::v1::ConfigMap};
use serde_json::{Value, json};

use super::job::metadata;
use crate::{
    api::{Package, common::Problem, labels},
    operator::{
        action::{Action, Step, Target},
        pod::facts::log_tail,
        world::{World, owned_by},
    },
    protocol::build::{BUILDER, Report},
    support::kubernetes::{annotation, label},
};

/// Format 1: this key holds a [`Report`].
const REPORT: &str = "report";
/// An annotation: the highest is the build that functions run.
const SEQUENCE: &str = "fissile.io/sequence";

pub struct Outcome {
    pub object: Arc<ConfigMap>,
    pub report: Report,
}

impl Outcome {
    pub fn read(object: Arc<ConfigMap>) -> Option<Self> {
        let namespace = object.metadata.namespace.as_deref().unwrap_or_default();
        let report = Report::parse(object.data.as_ref()?.get(REPORT)?)?;
        // Tenants can write both a build's last words and a ConfigMap.
        let own = report
            .result
            .as_ref()
            .ok()
            .is_none_or(|archive| archive.holder == namespace);
        (own && object.metadata.deletion_timestamp.is_none()).then_some(Self { object, report })
    }

    /// The most recently used first.
    pub fn all(package: &Package, world: &World) -> Vec<Self> {
        let mut all: Vec<_> = world
            .own_config_maps
            .find(&owned_by(&package.metadata))
            .into_iter()
            .filter_map(Self::read)
            .collect();
        all.sort_by_key(|outcome| std::cmp::Reverse(outcome.sequence()));
        all
    }

    pub fn build(&self) -> &str {
        label(&self.object.metadata, labels::BUILD)
    }

    fn sequence(&self) -> u32 {
        annotation(&self.object.metadata, SEQUENCE)
            .parse()
            .unwrap_or_default()
    }

    pub fn promote(&self, step: &mut Step, all: &[Self]) {
        step.push(Action::Patch(
            Target::of(&*self.object),
            json!({"metadata": {"annotations": next(all)}}),
        ));
    }
}

fn next(all: &[Outcome]) -> Value {
    json!({SEQUENCE: all.first().map_or(0, Outcome::sequence).saturating_add(1).to_string()})
}

pub fn manifest(package: &Package, build: &str, report: &Report, all: &[Outcome]) -> Value {
    let mut metadata = metadata(package, build, "");
    metadata["annotations"] = next(all);
    json!({"metadata": metadata, "data": {REPORT: report.render()}})
}

/// How the Job has ended, if it has. A pod that was evicted leaves no report, and the Job starts another.
pub fn of_job(job: &Job, world: &World) -> Option<Report> {
    let pods = world.build_pods.find(&owned_by(&job.metadata));
    let statuses = pods
        .iter()
        .filter_map(|pod| pod.status.as_ref()?.container_statuses.as_ref())
        .flatten();
    let ends: Vec<_> = statuses
        .filter(|it| it.name == BUILDER)
        .filter_map(|it| it.state.as_ref()?.terminated.as_ref())
        .collect();
    let namespace = job.metadata.namespace.as_deref().unwrap_or_default();
    let mut reports = ends
        .iter()
        .filter_map(|end| Report::parse(end.message.as_deref()?));
    if let Some(report) = reports.find(|it| {
        it.result
            .as_ref()
            .ok()
            .is_none_or(|archive| archive.holder == namespace)
    }) {
        return Some(report);
    }
    let mut conditions = job
        .status
        .iter()
        .flat_map(|status| status.conditions.iter().flatten());
    let failure = conditions.find(|it| it.type_ == "Failed" && it.status == "True")?;
    let end = ends.iter().max_by_key(|end| &end.finished_at);
    let problem = match (failure.reason.as_deref(), end) {
        (Some("DeadlineExceeded"), _) => Problem::new(
            "BuildTimeout",
            "the build's pod did not start or finish in time",
        ),
        (_, Some(end)) if end.reason.as_deref() == Some("OOMKilled") => Problem::new(
            "BuildFailed",
            "the build ran out of memory; raise the limit in builder.container.resources",
        ),
        (_, Some(end)) => Problem::new(
            "BuildFailed",
            format!("the builder's container ended with code {}", end.exit_code),
        ),
        _ => Problem::new("BuildFailed", failure.message.clone().unwrap_or_default()),
    };
    Some(Report {
        result: Err(problem),
        log: log_tail(
            end.and_then(|end| end.message.as_deref())
                .unwrap_or_default(),
        ),
    })
}
