//! `fissile deploy`: a file, a folder or the functions of a `fissile.yaml` to Ready functions.
//!
//! It has three stages. `selection.rs` turns the flags and the file into a [`Target`] for each
//! function. `prepare.rs` reads the code and the cluster, and makes a `Plan` for each. Once the
//! cluster has checked every plan, `release.rs` carries them out, with the writes of `write.rs`.

mod app;
mod auth;
mod blame;
mod candidate;
mod checks;
mod closing;
mod dependencies;
mod env_file;
mod env_secret;
mod export;
mod features;
mod function;
mod layer;
mod lists;
mod local;
mod manner;
mod notes;
mod options;
pub mod origin;
mod own_package;
mod package;
mod plan;
mod prepare;
mod preview;
mod project;
mod publish;
mod record;
mod references;
mod release;
mod route;
mod scale;
mod selection;
mod settings;
mod source;
mod target;
#[cfg(test)]
mod tests;
mod timer;
mod unzipped;
mod values;
mod variables;
mod write;

use std::{path::PathBuf, slice};

use serde_json::Value;

use self::{
    blame::{blame, explained},
    export::each_once,
    plan::Plan,
    preview::Preview,
    release::{Deploy, Outcome},
};
pub use self::{
    options::Options,
    project::{schema, write_schema},
    publish::notes_after_rollback,
    selection::{Listing, listed, listing_with, targets},
    target::Target,
};
use super::{
    cluster::{self, Cluster, DryRun},
    deadline::Deadline,
    exit::{Code, bad_input, explain},
    object::text,
    output::{Format, name, note, print, print_objects},
    route_check,
};

pub async fn run(options: Options, common: cluster::Options) -> anyhow::Result<()> {
    let targets = targets(&options, &common)?;
    let Some(first) = targets.first() else {
        return Ok(());
    };
    notes::say_which_project(&targets);
    if options.dry_run == Some(DryRun::Client) {
        return export_all(first, &targets, options.offline, &common).await;
    }
    if options.offline {
        return Err(bad_input(
            "--dry-run=server needs the cluster; drop --offline",
        ));
    }

    let cluster = first.connect(&common).await?;
    if options.dry_run.is_some() {
        let plans = prepare::plans(Some(&cluster), &targets).await?;
        let checked = check(&cluster, &plans).await?;
        notes::say_what_is_unchecked(&plans);
        return print_objects(&checked, common.output.unwrap_or(Format::Name));
    }
    let deadline = Deadline::after(options.timeout);
    let mut plans = prepare::plans(Some(&cluster), &targets).await?;
    check_all(&cluster, &plans, &deadline).await?;
    if options.side_by_side() != Some("--preview") {
        for plan in &mut plans {
            closing::close_routes(&cluster, plan).await?;
        }
    }
    let deploy = Deploy {
        cluster: &cluster,
        plans: &mut plans,
        manner: &options.manner,
        deadline: &deadline,
    };
    match (deploy.run().await?, common.output) {
        (Outcome::Deployed(ready), Some(format)) => print_objects(&ready, format),
        (Outcome::Deployed(ready), None) => print_outcome(&cluster, &targets, &ready).await,
        (Outcome::Previewed(preview), format) => print_preview(&plans, preview, format),
    }
}

/// Deploys one function to the cluster that [`Target::connect`] gave, and makes no version. Its
/// files are read anew each time, and `on_read` is told which they were.
pub async fn deploy(
    cluster: &Cluster,
    target: &Target,
    deadline: &Deadline,
    on_read: impl FnOnce(&[PathBuf]),
) -> anyhow::Result<()> {
    let mut plans = prepare::plans(Some(cluster), slice::from_ref(target)).await?;
    if let Some(plan) = plans.first_mut() {
        on_read(&plan.source.inputs);
        if let Some(variables) = &plan.env_file {
            let live = &plan.live.function;
            plan.env_secret =
                env_secret::choose_in_place(cluster, plan.name(), live, variables).await?;
        }
    }
    check_all(cluster, &plans, deadline).await?;
    for plan in &mut plans {
        closing::close_routes(cluster, plan).await?;
    }
    let mut written = release::roll_out_all(cluster, &mut plans, deadline).await?;
    release::await_triggers(cluster, &plans, &mut written, deadline).await?;
    Ok(())
}

/// Every object is checked first, so that one mistake does not leave it half deployed.
async fn check_all(
    cluster: &Cluster,
    plans: &[Plan<'_>],
    deadline: &Deadline,
) -> anyhow::Result<()> {
    check(cluster, plans).await?;
    check_routes(cluster, plans, deadline).await
}

/// Has the API server check every write. Returns what it would store.
async fn check(cluster: &Cluster, plans: &[Plan<'_>]) -> anyhow::Result<Vec<Value>> {
    let checking = cluster.only_checking();
    let mut checked = Vec::new();
    for plan in plans {
        let result = write::dry_run(&checking, plan).await;
        checked.extend(explained(plans.len(), plan, result)?);
    }
    Ok(each_once(checked))
}

async fn check_routes(
    cluster: &Cluster,
    plans: &[Plan<'_>],
    deadline: &Deadline,
) -> anyhow::Result<()> {
    let routed = plans.iter().filter_map(|plan| Some((plan, plan.route()?)));
    let routed = Vec::from_iter(routed);
    let routes = Vec::from_iter(routed.iter().map(|(plan, new)| (new, &plan.live.route)));
    let Err(mut error) = route_check::check_all(cluster, &routes, deadline).await else {
        return Ok(());
    };
    let (_, message) = explain(&error);
    for (plan, route) in &routed {
        if message.contains(&format!("{} ", name(route))) {
            error = blame(error, plan.target, &Value::Null);
        }
    }
    Err(error)
}

async fn export_all(
    first: &Target,
    targets: &[Target],
    offline: bool,
    common: &cluster::Options,
) -> anyhow::Result<()> {
    if offline || !common.name_a_cluster() {
        if !offline {
            note("there is no kubeconfig, so this is what a first deploy would leave");
        }
        return export::print(&prepare::plans(None, targets).await?, common.output);
    }
    let cluster = first.connect(common).await.map_err(suggest_offline)?;
    let plans = prepare::plans(Some(&cluster), targets).await;
    export::print(&plans.map_err(suggest_offline)?, common.output)
}

fn suggest_offline(error: anyhow::Error) -> anyhow::Error {
    let (Code::Cluster, cause) = explain(&error) else {
        return error;
    };
    Code::Cluster.because(format!(
        "{cause}. An export keeps the settings that the function has there; --offline prints a \
         first deploy"
    ))
}

/// A line for each function. `ready` are the objects of all.
async fn print_outcome(
    cluster: &Cluster,
    targets: &[Target],
    ready: &[Value],
) -> anyhow::Result<()> {
    for Target { name, .. } in targets {
        let mut routes = cluster.routes_to(name).await?;
        routes.retain(|route| {
            text(route, "/spec/functionref/version").is_empty()
                && text(route, "/spec/functionref/alias").is_empty()
        });
        let routes = Vec::from_iter(routes.iter().map(|route| text(route, "/status/route")));
        let mut place = if routes.is_empty() {
            "with no route".into()
        } else {
            format!("at {}", routes.join(" and "))
        };
        let is_timer =
            |it: &&Value| it["kind"] == "TimeTrigger" && it["metadata"]["name"] == **name;
        let timer = ready.iter().find(is_timer);
        if let Some(next) = timer.and_then(|timer| timer["status"]["nextRun"].as_str()) {
            place += &format!(", and runs next at {next}");
        }
        print(format!("function/{name} is Ready {place}\n"))?;
    }
    Ok(())
}

fn print_preview(plans: &[Plan], preview: Preview, format: Option<Format>) -> anyhow::Result<()> {
    if let Some(format) = format {
        let routes = preview.functions.into_iter().filter_map(|(_, route)| route);
        return print_objects(
            &Vec::from_iter([preview.release].into_iter().chain(routes)),
            format,
        );
    }
    for (plan, (version, route)) in plans.iter().zip(&preview.functions) {
        let place = match route {
            Some(route) => format!("at {}", text(route, "/status/route")),
            None => format!("for `fissile invoke {}:{version}`", plan.name()),
        };
        print(format!("functionversion/{version} is Ready {place}\n"))?;
    }
    let until = text(&preview.release, "/spec/previewUntil");
    let release = name(&preview.release);
    note(format!(
        "no call has moved; the preview ends at {until}, or with `kubectl delete {release}`"
    ));
    Ok(())
}
