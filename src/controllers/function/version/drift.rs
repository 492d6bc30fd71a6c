//! Says whether what a version does not pin has changed since it was made.

use jiff::Timestamp;

use crate::{
    api::{
        Function, FunctionVersion,
        common::Problem,
        reason::Reason,
        version::{CONFIG_DRIFT, ENV_DRIFT, VersionStatus},
    },
    controllers::function::{contents, view::View},
    engine::Conditions,
    queries::sources::SourceKind,
    support::kubernetes::Key,
};

/// Adds to the conditions in `status`. It has nothing to compare with until the version resolves.
pub fn report(
    version: &FunctionVersion,
    function: &Function,
    status: &mut VersionStatus,
    view: &View,
    now: Timestamp,
) {
    let old = version.status.as_ref().map(|it| &*it.running.conditions);
    let mut conditions = Conditions::new(&version.metadata, old, now);
    environment(version, status, &mut conditions, view);
    config(function, status, &mut conditions, view);
    status.running.conditions.extend(conditions.list);
}

fn environment(
    version: &FunctionVersion,
    status: &mut VersionStatus,
    conditions: &mut Conditions,
    view: &View,
) {
    let spec = &version.spec;
    let name = &spec.snapshot.environment.name;
    let Some(environment) = view
        .environments
        .get(&Key::of(&version.metadata).sibling(name))
    else {
        return;
    };
    let generation = environment.metadata.generation.unwrap_or_default();
    if status.env_observed_generation == 0 {
        status.env_observed_generation = match spec.env_observed_generation {
            0 => generation,
            published => published,
        };
    }
    let image = &environment.spec.runtime.image;
    let message = if !spec.env_runtime_image.is_empty() && spec.env_runtime_image != *image {
        format!(
            "Environment {name:?} has the image {image}, and had {}",
            spec.env_runtime_image
        )
    } else if generation != status.env_observed_generation {
        format!("Environment {name:?} has been edited since")
    } else {
        return conditions.state(ENV_DRIFT, false, Problem::new(Reason::EnvCurrent, ""));
    };
    conditions.state(
        ENV_DRIFT,
        true,
        Problem::new(Reason::EnvGenerationDrift, message),
    );
}

fn config(
    function: &Function,
    status: &mut VersionStatus,
    conditions: &mut Conditions,
    view: &View,
) {
    let hash = |kind| contents::hash(function, kind, view);
    let (Some(secrets), Some(maps)) = (hash(SourceKind::Secret), hash(SourceKind::ConfigMap))
    else {
        return;
    };
    let present = format!("{secrets}.{maps}");
    let running = &status.running;
    if !running.revision.is_empty() {
        if status.first_config.is_empty() {
            status.first_config.clone_from(&present);
        }
        if running.loaded_revision == running.revision {
            status.loaded_secrets.clone_from(&secrets);
        }
    }
    let changed = match status.first_config.split_once('.') {
        None => return,
        Some((first, _)) if first != secrets => "Secrets",
        Some((_, first)) if first != maps => "ConfigMaps",
        Some(_) => {
            return conditions.state(CONFIG_DRIFT, false, Problem::new(Reason::ConfigCurrent, ""));
        }
    };
    let message = format!("one of its {changed} has changed since");
    conditions.state(
        CONFIG_DRIFT,
        true,
        Problem::new(Reason::ConfigChanged, message),
    );
}
