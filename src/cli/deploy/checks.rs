//! What a deploy makes sure of before it writes anything.

use serde_json::Value;

use super::{
    options::Options,
    origin::Origin,
    plan::{Plan, SHARED_CALLS, methods},
    source::names_a_language,
};
use crate::cli::{
    exit::bad_input,
    object::{items, text},
    output::{name, note},
};

/// A name that only comes from the path may be that of another project's function.
pub fn same_origin(options: &Options, origin: &Origin, function: &Value) -> anyhow::Result<()> {
    if function.is_null() || options.name.is_some() {
        return Ok(());
    }
    let Some(other) = Origin::recorded(function) else {
        if origin.has_common_name() {
            return Err(bad_input(format!(
                "{} exists, and may be another project's. Give this function a --name of its own, \
                 or `--name {}` once to replace that one's code and take over its settings",
                name(function),
                text(function, "/metadata/name"),
            )));
        }
        return Ok(());
    };
    if origin.is_same(&other) {
        return Ok(());
    }
    let place = if other.place == origin.place {
        "another repository's "
    } else {
        ""
    };
    Err(bad_input(format!(
        "{} was deployed from {place}{}, not from here. Give this function a --name of its own, or \
         `--name {}` to replace that one's code and take over its settings",
        name(function),
        other.place,
        text(function, "/metadata/name"),
    )))
}

/// Names what a deploy does that its flags may not have been meant to.
pub fn say_what_changes(plan: &Plan) {
    note_new_origin(plan);
    note_dropped_methods(plan);
    let function = &plan.live.function;
    warn_of_absent_mounts(function, "secrets", &plan.options.remove_secret);
    warn_of_absent_mounts(function, "configmaps", &plan.options.remove_configmap);
}

/// Names the choices that follow from the files and the Environment.
pub fn say_how_it_runs(plan: &Plan) {
    match plan.lists() {
        Ok(lists) => {
            let names = Vec::from_iter(lists.files.keys().map(String::as_str)).join(", ");
            note(format!(
                "the dependencies ({names}) are a layer, which is built only when they change"
            ));
        }
        Err(why) if plan.source.needs_build => {
            note(format!(
                "the code is built whole, with no layer, because {why}"
            ));
        }
        Err(_) => {}
    }
    if plan.starts_sharing(&plan.live.function) {
        note(format!(
            "up to {SHARED_CALLS} calls share a pod rather than wait for a new one; --no-sharing \
             turns that off"
        ));
    }
}

pub fn has_layer_if_asked(plan: &Plan) -> anyhow::Result<()> {
    match plan.lists() {
        Err(why) if plan.options.layer => Err(bad_input(format!(
            "it cannot have a --layer, because {why}"
        ))),
        _ => Ok(()),
    }
}

fn note_new_origin(plan: &Plan) {
    let function = &plan.live.function;
    match Origin::recorded(function) {
        Some(other) if !plan.origin.is_same(&other) => {
            note(format!(
                "{} was deployed from {}, and keeps its settings",
                name(function),
                other.place
            ));
        }
        None if !function.is_null() && plan.options.dry_run.is_none() => {
            note(format!(
                "{} exists, and is taken to be this code's from now on",
                name(function)
            ));
        }
        _ => {}
    }
}

fn note_dropped_methods(plan: &Plan) {
    let Some(route) = plan.route() else {
        return;
    };
    let kept = methods(&route);
    let mut dropped = methods(&plan.live.route);
    dropped.retain(|method| !kept.contains(method));
    if !dropped.is_empty() {
        note(format!(
            "the route no longer takes {}: --method gives the whole list",
            dropped.join(" and ")
        ));
    }
}

fn warn_of_absent_mounts(function: &Value, field: &str, removed: &[String]) {
    let present = items(function, &format!("/spec/{field}"));
    for name in removed {
        if present.iter().all(|mount| mount["name"] != **name) {
            note(format!(
                "warning: {name:?} is not among the function's {field}"
            ));
        }
    }
}

/// The names that the function's Environment may have, the best first.
fn environment_candidates<'a>(plan: &'a Plan) -> Vec<&'a str> {
    if let Some(given) = &plan.options.env {
        return vec![given];
    }
    let likely = plan.source.environments;
    let present = text(&plan.live.function, "/spec/environment/name");
    let is_for_another_language =
        !likely.is_empty() && !likely.contains(&present) && names_a_language(present);
    if present.is_empty() || is_for_another_language {
        likely.to_vec()
    } else {
        vec![present]
    }
}

/// `all` are the Environments of `namespace`.
pub fn choose_environment(all: &[Value], namespace: &str, plan: &Plan) -> anyhow::Result<String> {
    let candidates = environment_candidates(plan);
    // An export may be for a namespace that gets its Environment from Git too.
    let need_not_exist = plan.options.image.is_some() || plan.options.is_export();
    for name in &candidates {
        let Some(found) = all.iter().find(|it| it["metadata"]["name"] == *name) else {
            continue;
        };
        let has_builder = !text(found, "/spec/builder/image").is_empty();
        if plan.source.needs_build && !has_builder && !need_not_exist {
            return Err(bad_input(format!(
                "the code needs a build, and Environment {name:?} has no builder.image; set one \
                 (Fissile's runtime images are their own builders), or give --no-build"
            )));
        }
        return Ok(name.to_string());
    }
    let problem = match candidates.first() {
        Some(name) if need_not_exist => return Ok(name.to_string()),
        Some(name) => format!("there is no Environment {name:?}"),
        None => "the language is not clear from the files".into(),
    };
    let names: Vec<_> = all.iter().map(|it| text(it, "/metadata/name")).collect();
    Err(bad_input(format!(
        "{problem}; namespace {namespace:?} has {names:?}. Choose with --env, or make one with \
         --image"
    )))
}

/// A Package or a route of this name may be another function's. Returns whether other `functions`
/// run the Package too.
pub fn spare_others(functions: &[Value], plan: &Plan) -> anyhow::Result<bool> {
    let own = &plan.name;
    let route = &plan.live.route;
    if plan.route().is_some() && !route.is_null() && route["spec"]["functionref"]["name"] != **own {
        return Err(bad_input(format!(
            "HTTPTrigger {own:?} leads to another function; give --name or --no-route"
        )));
    }
    if plan.source.text.is_some() {
        return Ok(false);
    }
    let mut is_shared = false;
    let runs_it = |function: &Value| text(function, "/spec/package/packageref/name") == own;
    for other in functions {
        if !runs_it(other) || other["metadata"]["name"] == **own {
            continue;
        }
        if !runs_it(&plan.live.function) {
            return Err(bad_input(format!(
                "Package {own:?} is the code of {}; give --name",
                name(other)
            )));
        }
        note(format!(
            "warning: {} shares this Package, and gets the new code too",
            name(other)
        ));
        is_shared = true;
    }
    Ok(is_shared)
}
