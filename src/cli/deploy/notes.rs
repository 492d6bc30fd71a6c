//! What a deploy tells of its choices, and of effects that may not have been meant.

use serde_json::Value;

use super::{
    app::Kind, function::SHARED_CALLS, origin::Origin, plan::Plan, route::methods, target::Target,
};
use crate::{
    api::http_trigger::ANY_METHOD,
    cli::{
        object::{items, text},
        output::{name, note},
    },
};

/// Names what a deploy does that its flags may not have been meant to.
pub fn say_what_changes(plan: &Plan) {
    note_new_origin(plan);
    note_new_image(plan);
    note_djangos_hosts(plan);
    note_dropped_methods(plan);
    note_methods_of_a_former_handler(plan);
    note_what_a_schedule_means(plan);
    warn_of_unused_auth(plan);
    warn_of_absent_removals(plan);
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
    if plan.live.function.is_null() && has_no_route_by_default(plan) {
        let remedy = match plan.target.listed {
            Some(_) => "`route: true` in fissile.yaml",
            None => "--route",
        };
        note(format!(
            "it has a schedule, so it gets no public route; {remedy} gives it one"
        ));
    }
    if plan.starts_sharing(&plan.live.function) {
        note(format!(
            "up to {SHARED_CALLS} calls share a pod rather than wait for a new one; --no-sharing \
             turns that off"
        ));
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
        None if !function.is_null() && plan.target.dry_run.is_none() => {
            note(format!(
                "{} exists, and is taken to be this code's from now on",
                name(function)
            ));
        }
        _ => {}
    }
}

fn note_new_image(plan: &Plan) {
    let present = text(&plan.live.environment, "/spec/runtime/image");
    if let Some(image) = &plan.target.settings.image
        && !present.is_empty()
        && image != present
    {
        note(format!(
            "warning: {image} replaces {present} for every function of Environment {:?}",
            plan.environment
        ));
    }
}

fn note_djangos_hosts(plan: &Plan) {
    let mut apps = plan.source.app.iter();
    if plan.live.function.is_null() && apps.any(|app| app.description.contains("Django")) {
        note("Django answers 400 unless the host that you call is in its ALLOWED_HOSTS");
    }
}

fn note_dropped_methods(plan: &Plan) {
    let Some(route) = plan.route() else {
        return;
    };
    let kept = methods(&route);
    let mut dropped = methods(&plan.live.route);
    dropped.retain(|method| !kept.contains(method) && *method != ANY_METHOD);
    if !dropped.is_empty() && plan.target.settings.methods.is_some() {
        note(format!(
            "the route no longer takes {}: {} gives the whole list",
            dropped.join(" and "),
            plan.target.place_of("methods")
        ));
    }
}

/// A route is not opened to more methods unasked, also when an app takes a handler's place.
fn note_methods_of_a_former_handler(plan: &Plan) {
    let has_a_handlers = methods(&plan.live.route) == ["GET", "POST"];
    if has_a_handlers && plan.kind() == Kind::App && plan.target.settings.methods.is_none() {
        note("its route takes only GET and POST; --method ANY lets the app have the rest");
    }
}

fn has_no_route_by_default(plan: &Plan) -> bool {
    let settings = &plan.target.settings;
    settings.schedule.is_some() && settings.route.is_none() && plan.route().is_none()
}

fn warn_of_unused_auth(plan: &Plan) {
    // One in fissile.yaml is there for the deploy that makes a route.
    let is_from_a_flag = plan.target.listed.is_none() && plan.target.settings.auth.is_some();
    if is_from_a_flag && plan.route().is_none() {
        note("warning: it has no route, so --auth is not kept; give it again with --route");
    }
}

fn note_what_a_schedule_means(plan: &Plan) {
    let gets_timer = plan.live.timer.is_null() && plan.timer().is_some();
    if gets_timer && plan.route().is_some() && !plan.target.asks_for_route {
        note(
            "it keeps its route, by which others can call it too; --no-route, or `route: false` in \
             fissile.yaml, deletes that",
        );
    }
}

/// A flag that removes what is not there may have a slip in it.
fn warn_of_absent_removals(plan: &Plan) {
    let has = |list: &str, field: &str, wanted: &str| {
        let entries = items(&plan.live.function, &format!("/spec/{list}"));
        entries.iter().any(|entry| text(entry, field) == wanted)
    };
    for key in &plan.target.removed {
        let warning = match key.split_once('.').unwrap_or((key, "")) {
            ("variables", name) if !has("env", "/name", name) => format!(
                "{name:?} is not among the function's variables; one from an env file or a whole \
                 Secret is removed there"
            ),
            ("envFromSecrets", name) if !has("envFrom", "/secretRef/name", name) => {
                format!("the function takes no variables from Secret {name:?}")
            }
            (list @ ("secrets" | "configmaps"), name) if !has(list, "/name", name) => {
                format!("{name:?} is not among the function's {list}")
            }
            ("envFile", _) if !has("envFrom", "/secretRef/name", &plan.env_secret) => {
                "the function has no env file".into()
            }
            ("schedule", _) if plan.dropped_timer().is_none() => {
                "the function has no timer of its own name".into()
            }
            _ => continue,
        };
        note(format!("warning: {warning}"));
    }
}

/// Names those of the namespace's `functions` that `plan`'s fissile.yaml has stopped listing. They
/// are not deleted, since a checkout may just be behind.
pub fn say_what_is_unlisted(plan: &Plan, functions: &[Value]) {
    let Some(listed) = &plan.target.listed else {
        return;
    };
    for function in functions {
        let own_name = text(function, "/metadata/name");
        let is_listed = own_name == plan.name() || listed.all_names.iter().any(|it| it == own_name);
        let origin = Origin::recorded(function);
        if !is_listed && origin.is_some_and(|it| plan.origin.is_of_same_project(&it)) {
            note(format!(
                "{} is not in fissile.yaml any more, and still runs; `fissile delete {own_name}` \
                 removes it",
                name(function)
            ));
        }
    }
}

pub fn say_which_project(targets: &[Target]) {
    let Some(first) = targets.first() else {
        return;
    };
    let Some(listed) = &first.listed else {
        return;
    };
    let names = Vec::from_iter(targets.iter().map(|target| target.name.as_str()));
    let mut line = format!("using {} for {}", listed.file.display(), names.join(", "));
    if let Some(stage) = &listed.stage {
        line += &format!(", stage {stage}");
    }
    if let Some(namespace) = &first.namespace {
        line += &format!(", in namespace {namespace}");
    }
    note(line);
}

/// For `--dry-run=server`.
pub fn say_what_is_unchecked(plans: &[Plan]) {
    for plan in plans {
        say_how_it_runs(plan);
    }
    let changes_route = |plan: &Plan| {
        plan.route()
            .is_some_and(|route| route["spec"] != plan.live.route["spec"])
    };
    if plans.iter().any(changes_route) {
        note(
            "a dry run does not check whether another route holds this host and path; a deploy does",
        );
    }
}

pub fn say_if_its_package_is_unused(plan: &Plan) {
    let former_package = text(&plan.live.function, "/spec/package/packageref/name");
    if plan.package().is_none() && former_package == plan.name() {
        note(format!(
            "package/{former_package} is not this function's code any more; delete it if nothing \
             else uses it"
        ));
    }
}
