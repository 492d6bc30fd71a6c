//! `--dry-run`: prints the objects as a deploy would leave them.

use serde_json::Value;

use super::{
    blame::among,
    notes,
    origin::{ORIGIN, Origin},
    plan::Plan,
};
use crate::{
    api::{canary::OUTCOME, http_trigger::REFUSED, version::HISTORY},
    cli::{
        build_secret,
        exit::bad_input,
        object::own_metadata,
        output::{Format, name, note, print_manifests},
        versions::ROLLED_BACK,
    },
};

pub fn print(plans: &[Plan], format: Option<Format>) -> anyhow::Result<()> {
    let mut all = Vec::new();
    for plan in plans {
        all.extend(among(plans.len(), plan.target, manifests(plan))?);
    }
    print_manifests(each_once(all), format)
}

/// Functions may share an Environment or a layer.
pub fn each_once(mut objects: Vec<Value>) -> Vec<Value> {
    let mut seen = std::collections::BTreeSet::new();
    objects.retain(|object| seen.insert(name(object)));
    objects
}

fn manifests(plan: &Plan) -> anyhow::Result<Vec<Value>> {
    anyhow::ensure!(
        !plan.environment.is_empty(),
        bad_input("the language is not clear from the files; give --env")
    );
    plan.source
        .code
        .require_literal("the code")
        .map_err(bad_input)?;
    notes::say_how_it_runs(plan);
    if let Ok(lists) = plan.lists()
        && let Some(zip) = &lists.zip
    {
        zip.require_literal("the list of dependencies")
            .map_err(bad_input)?;
    }
    let mut manifests = Vec::new();
    for (mut object, live) in plan.objects() {
        let mut metadata = own_metadata(live);
        json_patch::merge(&mut metadata, &object["metadata"]);
        if let Some(annotations) = metadata
            .get_mut("annotations")
            .and_then(Value::as_object_mut)
        {
            // These record what has happened in one cluster, and applying them would undo that.
            annotations
                .retain(|key, _| ![REFUSED, OUTCOME, HISTORY, ROLLED_BACK].contains(&&**key));
            // The same files are to give the same bytes, wherever they lie.
            if Origin::recorded(live).is_none() {
                annotations.remove(ORIGIN);
            }
        }
        object["metadata"] = metadata;
        manifests.push(object);
    }
    if let Some(package) = plan.package() {
        build_secret::say_it_is_needed(&package, &plan.source.settings);
    }
    if let Some(variables) = &plan.env_file {
        note(format!(
            "function/{} needs Secret {:?}, which is not printed, with these keys: {}",
            plan.name(),
            plan.env_secret,
            Vec::from_iter(variables.keys().map(String::as_str)).join(", ")
        ));
    }
    for trigger in plan.dropped() {
        note(format!(
            "a deploy would delete {}; applying these manifests does so only if it prunes",
            name(trigger)
        ));
    }
    Ok(manifests)
}
