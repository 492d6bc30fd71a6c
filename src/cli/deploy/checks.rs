//! What a deploy makes sure of before it writes anything.

use serde_json::Value;

use super::{
    Options,
    origin::Origin,
    plan::{Live, Plan, methods},
    source::names_a_language,
};
use crate::cli::{
    apply::DryRun,
    cluster::{Cluster, items, text},
    exit::bad_input,
    output::{name, note},
};

/// A name that only comes from the path may be that of another project's function.
pub fn same_origin(options: &Options, origin: &Origin, function: &Value) -> anyhow::Result<()> {
    let is_unrecorded = !function.is_null() && Origin::recorded(function).is_none();
    if is_unrecorded && options.name.is_none() && origin.has_common_name() {
        return Err(bad_input(format!(
            "{} exists, and may be another project's. Give this function a --name of its own, or `--name {}` once to \
             replace that one's code and take over its settings",
            name(function),
            text(function, "/metadata/name"),
        )));
    }
    let Some(other) =
        Origin::recorded(function).filter(|other| options.name.is_none() && !origin.is_same(other))
    else {
        return Ok(());
    };
    let place = if other.place == origin.place {
        "another repository's "
    } else {
        ""
    };
    Err(bad_input(format!(
        "{} was deployed from {place}{}, not from here. Give this function a --name of its own, or `--name {}` to \
         replace that one's code and take over its settings",
        name(function),
        other.place,
        text(function, "/metadata/name"),
    )))
}

/// Names what a deploy does that its flags may not have been meant to.
pub fn say_what_changes(plan: &Plan) {
    let Live {
        function, route, ..
    } = &plan.live;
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
    if let Some(new) = plan.route() {
        let dropped: Vec<_> = methods(route)
            .into_iter()
            .filter(|method| !methods(&new).contains(method))
            .collect();
        if !dropped.is_empty() {
            note(format!(
                "the route no longer takes {}: --method gives the whole list",
                dropped.join(" and ")
            ));
        }
    }
    for (field, removed) in [
        ("secrets", &plan.options.remove_secret),
        ("configmaps", &plan.options.remove_configmap),
    ] {
        let present = items(function, &format!("/spec/{field}"));
        for absent in removed
            .iter()
            .filter(|name| present.iter().all(|mount| mount["name"] != ***name))
        {
            note(format!(
                "warning: {absent:?} is not among the function's {field}"
            ));
        }
    }
}

pub async fn choose_environment(cluster: &Cluster, plan: &Plan<'_>) -> anyhow::Result<String> {
    let (options, all) = (plan.options, cluster.list("Environment").await?);
    let likely = plan.source.environments;
    let suits = |name: &&str| {
        !name.is_empty() && (likely.is_empty() || likely.contains(name) || !names_a_language(name))
    };
    let present = Some(text(&plan.live.function, "/spec/environment/name")).filter(suits);
    let wanted = options
        .env
        .as_deref()
        .or(present)
        .map_or(likely.to_vec(), |name| vec![name]);
    let found = wanted
        .iter()
        .find_map(|name| all.iter().find(|it| it["metadata"]["name"] == *name));
    let chosen = found
        .map(|it| text(it, "/metadata/name"))
        .or(wanted.first().copied());
    match (chosen, found) {
        // An export may be for a namespace that gets its Environment from Git too.
        (Some(name), _) if options.image.is_some() || options.dry_run == Some(DryRun::Client) => {
            Ok(name.to_owned())
        }
        (Some(name), Some(found))
            if plan.source.needs_build && text(found, "/spec/builder/image").is_empty() =>
        {
            Err(bad_input(format!(
                "the code needs a build, and Environment {name:?} has no builder.image; set one (Fissile's runtime images are \
             their own builders), or give --no-build"
            )))
        }
        (Some(name), Some(_)) => Ok(name.to_owned()),
        _ => {
            let lacking = chosen
                .map_or("the language is not clear from the files".into(), |name| {
                    format!("there is no Environment {name:?}")
                });
            let names: Vec<_> = all.iter().map(|it| text(it, "/metadata/name")).collect();
            Err(bad_input(format!(
                "{lacking}; namespace {:?} has {names:?}. Choose with --env, or make one with --image",
                cluster.namespace
            )))
        }
    }
}

/// A Package or a route of this name may be another function's.
pub async fn spare_others(cluster: &Cluster, plan: &Plan<'_>) -> anyhow::Result<()> {
    let (
        own,
        Live {
            function, route, ..
        },
    ) = (&plan.name, &plan.live);
    if plan.route().is_some() && !route.is_null() && route["spec"]["functionref"]["name"] != **own {
        return Err(bad_input(format!(
            "HTTPTrigger {own:?} leads to another function; give --name or --no-route"
        )));
    }
    let runs_it = |function: &Value| text(function, "/spec/package/packageref/name") == own;
    let others = if plan.package().is_some() {
        cluster.list("Function").await?
    } else {
        Vec::new()
    };
    for other in others
        .iter()
        .filter(|other| runs_it(other) && other["metadata"]["name"] != **own)
    {
        anyhow::ensure!(
            runs_it(function),
            bad_input(format!(
                "Package {own:?} is the code of {}; give --name",
                name(other)
            ))
        );
        note(format!(
            "warning: {} shares this Package, and gets the new code too",
            name(other)
        ));
    }
    Ok(())
}
