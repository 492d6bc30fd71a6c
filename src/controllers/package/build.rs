//! Takes a source Package to the outcome of its build. A *build* is a hash of the source, the
//! command and the builder.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::Job;

use super::{
    cleanup,
    effect::{Effect, Start},
    finding::Finding,
    index::twins_of,
    job::Recipe,
    outcome,
    slots::{self, BUILDS_PER_NAMESPACE},
    upload::arrival,
    view::View,
};
use crate::{
    api::{
        Package,
        archive::{ArchiveId, Payload},
        common::Problem,
        labels,
        reason::Reason,
    },
    engine::{Context, Step, Verdict, owned_by},
    protocol::build::Report,
    queries::{
        Presence,
        build_outcome::{Outcome, of_build},
        package_supply::content,
        sources::Source,
    },
    scheduler::PodFacts,
    support::{
        clock::age,
        kubernetes::{Key, label},
    },
};

/// How often a build that waits for others looks again.
const RECHECK: Duration = Duration::from_secs(1);
/// After this long, a Job with no pod, or none left, is taken to have none coming.
const POD_WAIT: Duration = Duration::from_secs(10);

/// `None` if there is nothing to say until an action has had its effect.
pub fn run(
    step: &mut Step<Effect>,
    package: &Package,
    source: &Payload,
    view: &View,
    context: &Context,
) -> Option<Finding> {
    let recipe = match Recipe::of(package, source, view) {
        Ok(recipe) => recipe,
        Err(problem) => {
            cleanup::end_jobs(step, package, None, view);
            return Some(Finding::pending(Verdict::Bad(problem)));
        }
    };
    cleanup::clear_up(step, package, Some(&recipe.build), view);
    let finding = advance(step, package, &recipe, view, context)?;
    Some(Finding {
        build: Some(recipe.build),
        ..finding
    })
}

fn advance(
    step: &mut Step<Effect>,
    package: &Package,
    recipe: &Recipe,
    view: &View,
    context: &Context,
) -> Option<Finding> {
    let outcomes = view.outcomes.of(package);
    let jobs = view.jobs.find(&owned_by(&package.metadata));
    let job = jobs
        .iter()
        .find(|job| label(&job.metadata, labels::BUILD) == recipe.build);
    if let Some(outcome) = outcomes.iter().find(|it| it.build() == recipe.build) {
        return conclude(step, package, outcome, &outcomes, job.is_some(), view);
    }
    let own_report = job.and_then(|job| outcome::of_job(job, view));
    if let Some(report) = own_report.or_else(|| twins_report(package, recipe, view)) {
        // If it replaces a lost archive of the same digest, that must be known first.
        if let Some(archive) = lost_archive(&report, view) {
            step.effect(Effect::Probe(archive.clone()));
        }
        let manifest = outcome::manifest(package, &recipe.build, &report, &outcomes);
        step.ensure(&view.config_maps, manifest);
        return refused(context);
    }
    match job {
        Some(job) => Some(Finding::running(progress(step, job, view, context.now))),
        None => start(step, package, recipe, view, context),
    }
}

/// Asks for the Job, or says what it waits for.
fn start(
    step: &mut Step<Effect>,
    package: &Package,
    recipe: &Recipe,
    view: &View,
    context: &Context,
) -> Option<Finding> {
    if let Some(problem) = view.store.problem() {
        return Some(Finding::pending(Verdict::Pending(problem)));
    }
    if let missing @ Verdict::Pending(_) = arrival(step, recipe.source, view)? {
        return Some(Finding::pending(missing));
    }
    if let Some(secret) = Source::secret(&package.metadata, &package.spec.build_secret)
        && view.sources.version(&secret).is_none()
    {
        return Some(Finding::pending(Verdict::Bad(secret.not_found())));
    }
    if let Some(waiting) = wait_for_others(package, recipe, view) {
        step.again_in(RECHECK);
        return Some(Finding::pending(waiting));
    }
    // The kubelet backs off if a pod comes before its ConfigMap.
    let has_source = match recipe.source_config_map(package) {
        Some(manifest) => step.ensure(&view.config_maps, manifest),
        None => true,
    };
    if has_source {
        step.effect(Effect::StartBuild(Start {
            package: Key::of(&package.metadata),
            build: recipe.build.clone(),
            job: recipe.job(package, view, context.now),
        }));
    }
    // It is not called running until it has its Job, since another may yet take the last slot.
    refused(context)
}

fn wait_for_others(package: &Package, recipe: &Recipe, view: &View) -> Option<Verdict> {
    let namespace = Key::of(&package.metadata).namespace;
    if view.jobs.any(&of_build(&namespace, &recipe.build))
        || has_earlier_twin(package, recipe, view)
    {
        let message = "another Package is building the same source";
        return Some(Verdict::pending(Reason::Building, message));
    }
    if slots::are_all_taken(&view.jobs, &namespace) {
        let message = format!("{BUILDS_PER_NAMESPACE} builds are running in this namespace");
        return Some(Verdict::pending(Reason::Queued, message));
    }
    None
}

/// Twins that arrive together leave the build to the first by name.
fn has_earlier_twin(package: &Package, recipe: &Recipe, view: &View) -> bool {
    view.packages.find(&twins_of(package)).iter().any(|twin| {
        twin.metadata.name < package.metadata.name
            && !twin.spec.deployment.is_set()
            && view
                .outcomes
                .of(twin)
                .iter()
                .all(|it| it.build() != recipe.build)
            && content(twin).is_ok()
    })
}

/// A good result that another Package has of the same build.
fn twins_report(package: &Package, recipe: &Recipe, view: &View) -> Option<Report> {
    let namespace = Key::of(&package.metadata).namespace;
    let outcomes = view.outcomes.of_build(&namespace, &recipe.build);
    let mut reports = outcomes.into_iter().map(|outcome| outcome.report);
    reports.find(|report| report.result.is_ok() && lost_archive(report, view).is_none())
}

fn lost_archive<'a>(report: &'a Report, view: &View) -> Option<&'a ArchiveId> {
    let archive = report.result.as_ref().ok()?;
    (view.archives.get(archive) == Some(Presence::Missing)).then_some(archive)
}

fn refused(context: &Context) -> Option<Finding> {
    let refusal = context.refusal.clone()?;
    Some(Finding::running(Verdict::Bad(refusal)))
}

fn conclude(
    step: &mut Step<Effect>,
    package: &Package,
    outcome: &Outcome,
    all: &[Outcome],
    has_job: bool,
    view: &View,
) -> Option<Finding> {
    let report = &outcome.report;
    let is_pending = package
        .status
        .as_ref()
        .is_some_and(|it| it.buildstatus == "pending");
    let is_asked_again = report.result.is_err() && is_pending;
    if is_asked_again || lost_archive(report, view).is_some() {
        // While the old Job is there, its outcome would only be written again.
        if !has_job {
            step.delete(&*outcome.object);
        }
        return None;
    }
    let in_use = all.iter().find(|it| it.archive().is_some());
    let finding = match &report.result {
        Err(problem) => Finding::new("failed", Verdict::Bad(problem.clone())),
        Ok(_) if in_use.is_some_and(|it| it.build() != outcome.build()) => {
            outcome::promote(step, outcome, all);
            return None;
        }
        Ok(archive) => Finding {
            built: Some(archive.to_string()),
            ..Finding::new("succeeded", Verdict::Good)
        },
    };
    Some(Finding {
        log: report.log.clone(),
        ..finding
    })
}

fn progress(step: &mut Step<Effect>, job: &Job, view: &View, now: Timestamp) -> Verdict {
    let pods = view.build_pods.find(&owned_by(&job.metadata));
    let completed = job
        .status
        .as_ref()
        .and_then(|it| it.completion_time.as_ref());
    let since = completed.or(job.metadata.creation_timestamp.as_ref());
    let since = since.map_or(now, |time| time.0);
    if completed.is_some() && step.elapsed(since, POD_WAIT, now) {
        // Its pod, and so its report, went while no operator ran.
        step.delete(job);
    } else if pods.is_empty() && age(since, now) >= POD_WAIT {
        let name = Key::of(&job.metadata).name;
        let message =
            format!("the build has no pod; `kubectl describe job {name}` shows what refuses it");
        return Verdict::Bad(Problem::new(Reason::PodRefused, message));
    } else if pods.is_empty() {
        step.again_in(POD_WAIT);
    }
    match pods.iter().find_map(|pod| PodFacts::of(pod).start_problem) {
        Some(problem) => Verdict::Bad(problem),
        None => Verdict::pending(Reason::Building, "its source is being built"),
    }
}
