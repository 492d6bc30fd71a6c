//! One step of a Package.

use jiff::Timestamp;

use super::{build, cleanup, effect::Effect, finding::Finding, unused, upload, view::View};
use crate::{
    api::{
        Package,
        common::READY,
        package::{Content, PackageStatus},
    },
    engine::{Conditions, Context, Step, Verdict},
    queries::package_supply::content,
    support::clock::stamp,
};

pub fn step(package: &Package, view: &View, context: &Context) -> Step<Effect> {
    let mut step = Step::default();
    let finding = match content(package) {
        Ok(Content::Source(source)) => build::run(&mut step, package, &source, view, context),
        Ok(Content::Deployment(payload)) => {
            cleanup::clear_up(&mut step, package, None, view);
            upload::arrival(&mut step, &payload, view).map(|ready| Finding::new("none", ready))
        }
        Err(problem) => {
            cleanup::end_jobs(&mut step, package, None, view);
            Some(Finding::invalid(problem))
        }
    };
    if let Some(finding) = finding {
        write_status(&mut step, package, finding, view, context.now);
    }
    step
}

fn write_status(
    step: &mut Step<Effect>,
    package: &Package,
    finding: Finding,
    view: &View,
    now: Timestamp,
) {
    let old = package.status.as_ref();
    let mut conditions = Conditions::new(&package.metadata, old.map(|old| &*old.conditions), now);
    let unused_since = unused::run(step, package, &finding, view, now);
    let ready = match finding.ready {
        Verdict::Bad(problem) if finding.phase == "running" => {
            Verdict::Bad(conditions.steady(READY, problem))
        }
        ready => ready,
    };
    conditions.set(READY, ready);
    conditions.set_unsupported(&package.spec.unsupported());
    let observed_generation = package.metadata.generation.unwrap_or_default();
    let updated = old
        .filter(|old| old.observed_generation == observed_generation)
        .filter(|old| old.buildstatus == finding.phase)
        .and_then(|old| old.last_update_timestamp.clone())
        .unwrap_or_else(|| stamp(now).0.to_string());
    let status = PackageStatus {
        observed_generation,
        buildstatus: finding.phase.into(),
        buildlog: finding.log,
        content_hash: finding.build,
        built: finding.built,
        last_update_timestamp: Some(updated),
        upload: upload::grant(package, view),
        unused_since,
        conditions: conditions.list,
    };
    step.status(package, old, status, conditions.warnings);
}
