//! What a deploy makes sure of before it writes anything.

use serde_json::Value;

use super::{
    closing, origin::Origin, plan::Plan, record::Record, scale, source::names_a_language,
    target::Target,
};
use crate::cli::{
    exit::bad_input,
    object::text,
    output::{name, note},
};

/// A name that only comes from the path or from fissile.yaml may be that of another project's function.
pub fn same_origin(target: &Target, origin: &Origin, function: &Value) -> anyhow::Result<()> {
    if function.is_null() || target.is_name_given {
        return Ok(());
    }
    same_stage(target, function)?;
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

/// A forgotten `--stage`, or two stages in one namespace, would strip production of its settings.
fn same_stage(target: &Target, function: &Value) -> anyhow::Result<()> {
    let (Some(listed), Some(stage)) = (&target.listed, Record::of(function).stage) else {
        return Ok(());
    };
    if listed.stage.as_ref() == Some(&stage) {
        return Ok(());
    }
    Err(bad_input(format!(
        "{} in namespace {:?} was deployed with --stage {stage}. Give that stage or another \
         namespace, or `--name {}` to replace that stage's settings",
        name(function),
        text(function, "/metadata/namespace"),
        target.name,
    )))
}

/// Whether the plan's settings agree with each other, and with the `earlier` plans of its command.
pub fn consistent(plan: &Plan, earlier: &[Plan]) -> anyhow::Result<()> {
    let target = plan.target;
    if let Err(why) = plan.lists()
        && target.settings.wants_layer()
    {
        return Err(bad_input(format!(
            "{}: it cannot have a layer, because {why}",
            target.place_of("build")
        )));
    }
    for other in earlier {
        if let (Some(own), Some(theirs)) = (&target.settings.image, &other.target.settings.image)
            && own != theirs
            && plan.environment == other.environment
        {
            return Err(bad_input(format!(
                "Environment {:?} is given two images, by {} and by {}; give one of the functions \
                 another `environment`",
                plan.environment,
                other.target.place_of("image"),
                target.place_of("image"),
            )));
        }
    }
    closing::refuse_to_reopen(plan)?;
    scale::check(target, &plan.function(&plan.live.function))
}

/// The names that the function's Environment may have, the best first.
fn environment_candidates<'a>(plan: &'a Plan) -> Vec<&'a str> {
    if let Some(given) = &plan.target.settings.environment {
        return vec![given];
    }
    let likely = plan.source.environments;
    let present = text(&plan.live.function, "/spec/environment/name");
    let is_for_another_language =
        !likely.is_empty() && !likely.contains(&present) && names_a_language(present);
    let is_given_up = plan.removed.contains("environment") && !likely.is_empty();
    if present.is_empty() || is_for_another_language || is_given_up {
        likely.to_vec()
    } else {
        vec![present]
    }
}

/// `all` are the Environments of `namespace`.
pub fn choose_environment(all: &[Value], namespace: &str, plan: &Plan) -> anyhow::Result<String> {
    let candidates = environment_candidates(plan);
    // An export may be for a namespace that gets its Environment from Git too.
    let need_not_exist = plan.target.settings.image.is_some() || plan.target.is_export();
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
         --image and the runtime image that came with your install, such as \
         REGISTRY/fissile-python:TAG or REGISTRY/fissile-node:TAG"
    )))
}

/// A Package or a trigger of this name may be another function's. Returns whether other `functions`
/// run the Package too.
pub fn spare_others(functions: &[Value], plan: &Plan) -> anyhow::Result<bool> {
    let own = &plan.target.name;
    let route = &plan.live.route;
    if plan.route().is_some() && !route.is_null() && !plan.is_called_by(route) {
        return Err(bad_input(format!(
            "HTTPTrigger {own:?} leads to another function; give --name or --no-route"
        )));
    }
    let timer = &plan.live.timer;
    if plan.timer().is_some() && !timer.is_null() && !plan.is_called_by(timer) {
        return Err(bad_input(format!(
            "{}: TimeTrigger {own:?} calls another function; give --name",
            plan.target.place_of("schedule")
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
