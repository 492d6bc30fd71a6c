//! Finds the version that equals a Function, and publishes one if `spec.versioning` asks for that.
//! With no such field, a Workflow that calls it does, so that its runs can keep their versions.

use std::{sync::Arc, time::Duration};

use serde_json::json;

use super::{effect::Step, memo::Inputs, observed::Observed, resolution::Resolution};
use crate::{
    api::{
        FunctionVersion,
        common::Problem,
        version::{Content, history},
    },
    engine::term,
    support::kubernetes::{Key, uid},
};

/// A Package and its Function are two writes, and what lies between them is no version.
const SETTLE: Duration = Duration::from_secs(1);

/// Returns the version's name, or nothing.
pub fn run(step: &mut Step, observed: &Observed, newest: &Resolution) -> Result<String, Problem> {
    let Observed { function, view, .. } = *observed;
    let versioning = function.spec.versioning.as_ref();
    let key = Key::of(&function.metadata);
    let is_automatic = match versioning {
        Some(versioning) => versioning.is_automatic(),
        None => view.workflows.any(&term("Function", &key)),
    };
    let versions = view.lineage.of(&key);
    if newest.caveat.is_some() || (versions.is_empty() && !is_automatic) {
        return Ok(String::new());
    }
    let equal = equal_versions(observed, newest, &versions);
    let mut equal = equal.split_terminator(',');
    let preferred = [
        history(&function.metadata).last().copied(),
        function.status.as_ref().map(|status| &*status.version),
        versions.last().map(|version| version.name()),
    ];
    for name in preferred.into_iter().flatten() {
        if equal.clone().any(|it| it == name) {
            return Ok(name.to_owned());
        }
    }
    // An edit that is taken back gets a new version, so that an alias by digest follows it.
    if !is_automatic {
        return Ok(equal.next_back().unwrap_or_default().to_owned());
    }
    // It may turn out to be equal.
    let is_unseen = |it: &Arc<FunctionVersion>| it.pinned().is_none() && it.status.is_none();
    if !versions.iter().any(is_unseen) {
        publish(step, observed, newest)?;
    }
    Ok(String::new())
}

/// Their names, oldest first, with commas between them.
fn equal_versions(
    observed: &Observed,
    newest: &Resolution,
    versions: &[Arc<FunctionVersion>],
) -> String {
    let function = observed.function;
    let pinned = versions.iter().filter(|version| version.pinned().is_some());
    let pinned = Vec::from_iter(pinned.map(|version| uid(&version.metadata)));
    let inputs = Inputs::new("versions", function, &json!([newest.revision(), pinned]));
    observed.view.hashes.get_or(function, inputs, || {
        let Ok(content) = newest.release.pinned() else {
            return String::new();
        };
        let equal = versions
            .iter()
            .filter(|it| it.equals(&function.spec, &content));
        Vec::from_iter(equal.map(|version| version.name())).join(",")
    })
}

fn publish(step: &mut Step, observed: &Observed, newest: &Resolution) -> Result<(), Problem> {
    let Observed {
        function,
        state,
        view,
        now,
        ..
    } = *observed;
    let pinned = newest.release.pinned()?;
    if state.planned.as_deref() != Some(newest.revision()) {
        step.again_in(SETTLE);
        return Ok(());
    }
    if !step.elapsed(state.planned_since, SETTLE, now) {
        return Ok(());
    }
    let key = Key::of(&function.metadata);
    let package = view.packages.get(&key.sibling(newest.release.package()));
    let digest = package.and_then(|package| package.spec.digest(&key.namespace));
    let environment = view
        .environments
        .get(&key.sibling(&function.spec.environment.name));
    // Also those of an earlier Function, whose names are still taken.
    let earlier = view.versions.find(&term("Function", &key));
    let version = FunctionVersion::publish(
        function,
        Content { pinned, digest },
        environment.as_deref(),
        earlier.iter().map(Arc::as_ref),
        view.time_of_day(now),
    );
    // A quota on versions must not stop the function.
    step.optionally(|step| step.create::<FunctionVersion>(version));
    Ok(())
}
