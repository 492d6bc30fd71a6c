//! The Package state machine: it says whether there is code that can run, and builds source in a Job.

mod build;
mod job;
mod outcome;
mod supply;
#[cfg(test)]
mod tests;

use std::time::Duration;

use jiff::Timestamp;

use self::outcome::Outcome;
pub use self::supply::{Supply, code, supply};
use super::{
    action::{Action, Machine, MachineId, Step},
    archives::Presence,
    cache::Cache,
    conditions::{Conditions, Verdict, stamp},
    platform::store::obstacle,
    sources::Source,
    world::{World, term},
};
use crate::{
    api::{
        Package,
        archive::{ArchiveId, Payload},
        common::{Problem, READY, same_namespace},
        package::{Content, PackageStatus, UPLOAD, Upload},
    },
    protocol::store::Right,
    support::kubernetes::{Key, annotation},
};

/// How often the store is asked again for an archive that it lacks. A change to the Package asks at once.
const PROBE_PERIOD: Duration = Duration::from_secs(10);

pub struct PackageMachine;

/// What a step has found.
struct Finding {
    /// Fission's `buildstatus`.
    phase: &'static str,
    ready: Verdict,
    log: String,
    build: Option<String>,
}

impl Finding {
    fn new(phase: &'static str, ready: Verdict) -> Self {
        Self {
            phase,
            ready,
            log: String::new(),
            build: None,
        }
    }

    fn invalid(problem: Problem) -> Self {
        Self {
            log: problem.message.clone(),
            ..Self::new("failed", Verdict::Bad(problem))
        }
    }
}

fn content(package: &Package) -> Result<Content, Problem> {
    let namespace = Key::of(&package.metadata).namespace;
    same_namespace(
        "environment",
        &package.spec.environment.namespace,
        &namespace,
    )?;
    package.spec.content(&namespace)
}

fn announced(package: &Package) -> Option<ArchiveId> {
    ArchiveId::new(
        annotation(&package.metadata, UPLOAD),
        &Key::of(&package.metadata).namespace,
    )
}

fn named_archives(package: &Package) -> impl Iterator<Item = ArchiveId> {
    let namespace = Key::of(&package.metadata).namespace;
    [&package.spec.source, &package.spec.deployment]
        .map(|archive| archive.stored(&namespace))
        .into_iter()
        .flatten()
}

/// Every stored archive that the Package needs, or would after a revert.
pub fn archives(package: &Package, world: &World) -> Vec<ArchiveId> {
    let built = Outcome::all(package, world)
        .into_iter()
        .filter_map(|outcome| outcome.report.result.ok());
    named_archives(package)
        .chain(announced(package))
        .chain(built)
        .collect()
}

/// The index terms of all that the Package's step or its functions' code depends on.
pub fn references(package: &Package) -> Vec<String> {
    let (key, spec) = (Key::of(&package.metadata), &package.spec);
    let secrets = spec
        .deployment
        .oci
        .iter()
        .flat_map(|oci| oci.image_pull_secrets.iter().flatten());
    let mut terms: Vec<_> = secrets
        .map(|secret| term("Secret", &key.sibling(&secret.name)))
        .collect();
    terms.extend(named_archives(package).map(String::from));
    if spec.source.is_set() {
        let environment = term("Environment", &key.sibling(&spec.environment.name));
        terms.extend(
            Source::secret(&package.metadata, &spec.build_secret).map(|secret| secret.term()),
        );
        terms.extend([environment, key.namespace, build::twin_term(package)]);
    }
    terms
}

impl Machine for PackageMachine {
    type Object = Package;
    const ID: MachineId = MachineId::Package;

    fn cache(world: &World) -> &Cache<Package> {
        &world.packages
    }

    fn step(package: &Package, world: &World, now: Timestamp) -> Step {
        let (mut step, old) = (Step::default(), package.status.as_ref());
        let finding = match content(package) {
            Ok(Content::Source(source)) => build::run(&mut step, package, &source, world, now),
            Ok(Content::Deployment(payload)) => {
                build::clear_up(&mut step, package, None, world);
                arrival(&mut step, &payload, world).map(|ready| Finding::new("none", ready))
            }
            Err(problem) => {
                build::end_jobs(&mut step, package, None, world);
                Some(Finding::invalid(problem))
            }
        };
        let Some(Finding {
            phase,
            ready,
            log,
            build,
        }) = finding
        else {
            return step;
        };
        let mut conditions =
            Conditions::new(&package.metadata, old.map(|old| &*old.conditions), now);
        let ready = match ready {
            Verdict::Bad(problem) if phase == "running" => {
                Verdict::Bad(conditions.steady(READY, problem))
            }
            ready => ready,
        };
        conditions.set(READY, ready);
        conditions.set_unsupported(&package.spec.unsupported());
        let observed_generation = package.metadata.generation.unwrap_or_default();
        let same = old.filter(|old| {
            old.observed_generation == observed_generation && old.buildstatus == phase
        });
        let updated = same
            .and_then(|old| old.last_update_timestamp.clone())
            .unwrap_or_else(|| stamp(now).0.to_string());
        let status = PackageStatus {
            observed_generation,
            buildstatus: phase.into(),
            buildlog: log,
            content_hash: build,
            last_update_timestamp: Some(updated),
            upload: announced(package).map(|id| Upload {
                store_namespace: world.settings.namespace.clone(),
                grant: Right::Write(&id).grant(&world.settings.store_key),
                obstacle: obstacle(world).unwrap_or_default().message,
                sha256: id.sha256,
            }),
            conditions: conditions.list,
        };
        step.status(package, old, status, conditions.warnings);
        step
    }
}

/// Whether the bytes are where the Package says. `None` until the store has been asked.
fn arrival(step: &mut Step, payload: &Payload, world: &World) -> Option<Verdict> {
    let Payload::Stored(id) = payload else {
        return Some(Verdict::Good);
    };
    let presence = world.archives.get(id);
    if presence != Some(Presence::Present) {
        step.push(Action::Probe(id.clone()));
        step.again_in(PROBE_PERIOD);
    }
    Some(if presence? == Presence::Missing {
        Verdict::Pending(not_uploaded())
    } else {
        Verdict::Good
    })
}

fn not_uploaded() -> Problem {
    let message = "its archive is not in the store: it is being uploaded, or was lost or collected; if so, deploy it again";
    Problem::new("ArchiveMissing", message)
}
