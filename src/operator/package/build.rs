//! Takes a source Package to the outcome of its build. A *build* is a hash of the source, the command and the builder.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::Job;
use serde_json::json;

use super::{
    Finding, arrival,
    job::Recipe,
    outcome::{self, Outcome},
};
use crate::{
    api::{Package, archive::Payload, common::Problem, labels, package::REBUILD},
    operator::{
        action::{Action, Step, age, hash},
        archives::Presence,
        conditions::Verdict,
        platform::store::obstacle,
        pod::facts::PodFacts,
        sources::{Source, not_found},
        world::{World, owned_by, term},
    },
    protocol::build::Report,
    support::kubernetes::{Key, annotation, label},
};

/// Good builds that are kept for a revert, the one in use included.
const KEPT: usize = 4;
const BUILDS_PER_NAMESPACE: usize = 4;
const RECHECK: Duration = Duration::from_secs(1);
/// After this long, a Job with no pod, or none left, is taken to have none coming.
const POD_WAIT: Duration = Duration::from_secs(10);

/// The index term shared by Packages that ask for the same build.
pub fn twin_term(package: &Package) -> String {
    let spec = &package.spec;
    let asked = json!([
        spec.source,
        spec.buildcmd,
        spec.environment.name,
        annotation(&package.metadata, REBUILD)
    ]);
    term("twin", &Key::of(&package.metadata).sibling(&hash(&asked)))
}

/// `None` if there is nothing to say until an action has had its effect.
pub fn run(
    step: &mut Step,
    package: &Package,
    source: &Payload,
    world: &World,
    now: Timestamp,
) -> Option<Finding> {
    let recipe = match Recipe::of(package, source, world) {
        Ok(recipe) => recipe,
        Err(problem) => {
            end_jobs(step, package, None, world);
            return Some(Finding::new("pending", Verdict::Bad(problem)));
        }
    };
    clear_up(step, package, Some(&recipe.build), world);
    let finding = advance(step, package, &recipe, world, now)?;
    Some(Finding {
        build: Some(recipe.build),
        ..finding
    })
}

fn advance(
    step: &mut Step,
    package: &Package,
    recipe: &Recipe,
    world: &World,
    now: Timestamp,
) -> Option<Finding> {
    let (outcomes, jobs) = (
        Outcome::all(package, world),
        world.jobs.find(&owned_by(&package.metadata)),
    );
    let job = jobs
        .iter()
        .find(|job| label(&job.metadata, labels::BUILD) == recipe.build);
    if let Some(outcome) = outcomes
        .iter()
        .find(|outcome| outcome.build() == recipe.build)
    {
        return conclude(step, package, outcome, &outcomes, job.is_some(), world);
    }
    let key = Key::of(&package.metadata);
    let same_build = term("build", &key.sibling(&recipe.build));
    let mut others = world
        .own_config_maps
        .find(&same_build)
        .into_iter()
        .filter_map(Outcome::read)
        .map(|it| it.report);
    let report = job.and_then(|job| outcome::of_job(job, world));
    if let Some(report) =
        report.or_else(|| others.find(|report| report.result.is_ok() && !is_lost(report, world)))
    {
        // If it replaces a lost archive of the same digest, that must be known first.
        step.actions.extend(
            report
                .result
                .clone()
                .ok()
                .filter(|_| is_lost(&report, world))
                .map(Action::Probe),
        );
        step.ensure(
            &world.own_config_maps,
            outcome::manifest(package, &recipe.build, &report, &outcomes),
        );
        return world
            .refusal(&package.metadata)
            .map(|refusal| Finding::new("running", Verdict::Bad(refusal)));
    }
    let building = |verdict| Some(Finding::new("running", verdict));
    if let Some(job) = job {
        return building(progress(step, job, world, now));
    }
    let waiting = |verdict| Some(Finding::new("pending", verdict));
    if let Some(problem) = obstacle(world) {
        return waiting(Verdict::Pending(problem));
    }
    if let pending @ Verdict::Pending(_) = arrival(step, recipe.source, world)? {
        return waiting(pending);
    }
    if let Some(secret) = Source::secret(&package.metadata, &package.spec.build_secret)
        && world.secrets.get(&secret.key).is_none()
    {
        return waiting(Verdict::Bad(not_found("Secret", &secret.key)));
    }
    // Twins that arrive together leave it to the first by name, so that no race builds it twice.
    let unbuilt = |twin: &Package| {
        Outcome::all(twin, world)
            .iter()
            .all(|outcome| outcome.build() != recipe.build)
    };
    let twins = world.packages.find(&twin_term(package));
    let mut earlier = twins.iter().filter(|twin| {
        twin.metadata.name < package.metadata.name && !twin.spec.deployment.is_set()
    });
    if !world.jobs.keys(&same_build).is_empty()
        || earlier.any(|twin| unbuilt(twin) && super::content(twin).is_ok())
    {
        step.again_in(RECHECK);
        return waiting(Verdict::pending(
            "Building",
            "another Package is building the same source",
        ));
    }
    if world.jobs.keys(&key.namespace).len() >= BUILDS_PER_NAMESPACE {
        step.again_in(RECHECK);
        return waiting(Verdict::pending(
            "Queued",
            format!("{BUILDS_PER_NAMESPACE} builds are running in this namespace"),
        ));
    }
    // The kubelet backs off if a pod comes before its ConfigMap.
    if recipe
        .source_config_map(package)
        .is_none_or(|manifest| step.ensure(&world.own_config_maps, manifest))
    {
        step.ensure(&world.jobs, recipe.job(package, world, now));
    }
    building(
        world
            .refusal(&package.metadata)
            .map_or_else(under_way, Verdict::Bad),
    )
}

fn under_way() -> Verdict {
    Verdict::pending("Building", "its source is being built")
}

fn is_lost(report: &Report, world: &World) -> bool {
    report
        .result
        .as_ref()
        .is_ok_and(|archive| world.archives.get(archive) == Some(Presence::Missing))
}

fn conclude(
    step: &mut Step,
    package: &Package,
    outcome: &Outcome,
    all: &[Outcome],
    has_job: bool,
    world: &World,
) -> Option<Finding> {
    let (report, log) = (&outcome.report, outcome.report.log.clone());
    let asked_again = report.result.is_err()
        && package
            .status
            .as_ref()
            .is_some_and(|it| it.buildstatus == "pending");
    if asked_again || is_lost(report, world) {
        // While the old Job is there, its outcome would only be written again.
        if !has_job {
            step.delete(&*outcome.object);
        }
        return None;
    }
    match &report.result {
        Err(problem) => Some(Finding {
            log,
            ..Finding::new("failed", Verdict::Bad(problem.clone()))
        }),
        Ok(_)
            if all
                .iter()
                .find(|it| it.report.result.is_ok())
                .is_some_and(|it| it.build() != outcome.build()) =>
        {
            outcome.promote(step, all);
            None
        }
        Ok(_) => Some(Finding {
            log,
            ..Finding::new("succeeded", Verdict::Good)
        }),
    }
}

fn progress(step: &mut Step, job: &Job, world: &World, now: Timestamp) -> Verdict {
    let pods = world.build_pods.find(&owned_by(&job.metadata));
    let completed = job
        .status
        .as_ref()
        .and_then(|status| status.completion_time.as_ref());
    let since = completed
        .or(job.metadata.creation_timestamp.as_ref())
        .map_or(now, |time| time.0);
    if completed.is_some() && step.elapsed(since, POD_WAIT, now) {
        // Its pod, and so its report, went while no operator ran.
        step.delete(job);
    } else if pods.is_empty() && age(since, now) >= POD_WAIT {
        let name = Key::of(&job.metadata).name;
        let message =
            format!("the build has no pod; `kubectl describe job {name}` shows what refuses it");
        return Verdict::Bad(Problem::new("PodRefused", message));
    } else if pods.is_empty() {
        step.again_in(POD_WAIT);
    }
    pods.iter()
        .find_map(|pod| PodFacts::of(pod).obstacle)
        .map_or_else(under_way, Verdict::Bad)
}

pub fn end_jobs(step: &mut Step, package: &Package, except: Option<&str>, world: &World) {
    let jobs = world.jobs.find(&owned_by(&package.metadata));
    jobs.iter()
        .filter(|job| Some(label(&job.metadata, labels::BUILD)) != except)
        .for_each(|job| step.delete(&**job));
}

/// Deletes the Jobs and sources of builds that are over or superseded, and all outcomes but the last few good ones.
pub fn clear_up(step: &mut Step, package: &Package, current: Option<&str>, world: &World) {
    let (owner, outcomes) = (owned_by(&package.metadata), Outcome::all(package, world));
    let running = current.filter(|build| outcomes.iter().all(|outcome| outcome.build() != *build));
    end_jobs(step, package, running, world);
    let good = outcomes
        .iter()
        .filter(|it| current.is_some() && it.report.result.is_ok())
        .take(KEPT);
    let kept: Vec<_> = good
        .chain(outcomes.iter().filter(|it| Some(it.build()) == current))
        .collect();
    for object in world.own_config_maps.find(&owner) {
        let is_source =
            object.binary_data.is_some() && Some(label(&object.metadata, labels::BUILD)) == running;
        if !is_source
            && kept
                .iter()
                .all(|outcome| outcome.object.metadata.name != object.metadata.name)
        {
            step.delete(&*object);
        }
    }
}
