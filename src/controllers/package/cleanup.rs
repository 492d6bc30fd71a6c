//! Deletes what a Package's builds have left.

use super::{effect::Effect, view::View};
use crate::{
    api::{Package, labels},
    engine::{Step, owned_by},
    support::kubernetes::label,
};

/// Good builds that are kept for a revert, the one in use included.
const KEPT: usize = 4;

pub fn end_jobs(step: &mut Step<Effect>, package: &Package, except: Option<&str>, view: &View) {
    for job in view.jobs.find(&owned_by(&package.metadata)) {
        if Some(label(&job.metadata, labels::BUILD)) != except {
            step.delete(&*job);
        }
    }
}

/// Deletes the Jobs and sources of builds that are over or superseded, and all outcomes but the
/// last few good ones.
pub fn clear_up(step: &mut Step<Effect>, package: &Package, current: Option<&str>, view: &View) {
    let outcomes = view.outcomes.of(package);
    let running = current.filter(|build| outcomes.iter().all(|it| it.build() != *build));
    end_jobs(step, package, running, view);
    let mut kept = Vec::new();
    if let Some(current) = current {
        kept.extend(
            outcomes
                .iter()
                .filter(|it| it.archive().is_some())
                .take(KEPT),
        );
        kept.extend(outcomes.iter().filter(|it| it.build() == current));
    }
    for object in view.config_maps.find(&owned_by(&package.metadata)) {
        let build = label(&object.metadata, labels::BUILD);
        let is_needed_source = object.binary_data.is_some() && Some(build) == running;
        let is_kept = kept
            .iter()
            .any(|it| it.object.metadata.name == object.metadata.name);
        if !is_needed_source && !is_kept {
            step.delete(&*object);
        }
    }
}
