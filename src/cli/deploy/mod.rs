//! `fissile deploy`: a file or folder to a Ready function with a route.

mod checks;
mod dependencies;
mod origin;
mod plan;
mod source;
mod write;

use std::path::PathBuf;

use serde_json::Value;

use self::{
    origin::{ORIGIN, Origin},
    plan::{Live, Plan, chosen_entry_point},
    source::Source,
};
use super::{
    apply::DryRun,
    build_secret,
    cluster::{self, Cluster, own_metadata, text},
    exit::{Code, bad_input, explain},
    output::{Format, name, note, print, print_manifests, print_objects},
    route_check,
    wait::Deadline,
};
use crate::{
    api::{canary::OUTCOME, http_trigger::REFUSED},
    manifests::object_name,
};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// One source file, a zip, or a folder. From a folder, credentials and what .gitignore or .fissileignore lists are left out.
    path: PathBuf,
    /// The name of the Function, its Package and its route. Default: from the path.
    #[arg(long, value_parser = object_name)]
    name: Option<String>,
    /// The Environment. Default: the function's present one, or the one named after the language.
    #[arg(long, value_parser = object_name)]
    env: Option<String>,
    /// Also write the Environment, with this image as its runtime and its builder.
    #[arg(long)]
    image: Option<String>,
    /// The handler, in the runtime's spelling, such as app.handler.
    #[arg(long)]
    entrypoint: Option<String>,
    /// The route: this path and all below it. Default, for a new function: /NAME.
    #[arg(long)]
    route: Option<String>,
    /// All of the route's methods. Default, for a new route: GET and POST.
    #[arg(long, value_delimiter = ',')]
    method: Vec<String>,
    /// Match only this Host header.
    #[arg(long, value_parser = host)]
    host: Option<String>,
    /// Make no route, and delete the one that an earlier deploy made.
    #[arg(long, conflicts_with_all = ["route", "method", "host"])]
    no_route: bool,
    /// A Secret for the function to read, besides those that it has. Repeat it for several.
    #[arg(long, value_parser = object_name)]
    secret: Vec<String>,
    /// A ConfigMap for the function to read, besides those that it has. Repeat it for several.
    #[arg(long, value_parser = object_name)]
    configmap: Vec<String>,
    /// A Secret that the function is no longer to read.
    #[arg(long, value_parser = object_name)]
    remove_secret: Vec<String>,
    /// A ConfigMap that the function is no longer to read.
    #[arg(long, value_parser = object_name)]
    remove_configmap: Vec<String>,
    /// Build it in the cluster. Default: if it lists dependencies.
    #[arg(long)]
    build: bool,
    /// Run it as it is.
    #[arg(long, conflicts_with_all = ["build", "buildcmd"])]
    no_build: bool,
    /// Build it with this command rather than the Environment's.
    #[arg(long)]
    buildcmd: Option<String>,
    /// Change nothing.
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "client")]
    dry_run: Option<DryRun>,
    /// With --dry-run: do not read the cluster, and print what a first deploy would leave.
    #[arg(long, requires = "dry_run")]
    offline: bool,
    /// Seconds to wait for the upload, the build and the loading of the code.
    #[arg(long, default_value_t = 1200)]
    timeout: u32,
}

fn host(text: &str) -> Result<String, &'static str> {
    if text.contains('/') {
        return Err("give the host alone, such as shop.example.com, and any path with --route");
    }
    Ok(text.to_owned())
}

/// A valid name as like the path's as can be.
fn derived_name(path: &std::path::Path) -> Option<String> {
    let whole = std::fs::canonicalize(path)
        .ok()
        .filter(|_| path.file_name().is_none())
        .unwrap_or(path.to_owned());
    let stem = if whole.is_dir() {
        whole.file_name()
    } else {
        whole.file_stem()
    }?
    .to_string_lossy()
    .to_lowercase();
    let words: Vec<_> = stem
        .split(|it: char| !it.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    object_name(&words.join("-")).ok()
}

pub async fn run(options: Options, common: cluster::Options) -> anyhow::Result<()> {
    let origin = Origin::of(&options.path).map_err(bad_input)?;
    let own = options.name.clone().or_else(|| derived_name(&options.path));
    let own =
        own.ok_or_else(|| bad_input("no valid name can be made from this path; give --name"))?;
    let is_export = options.dry_run == Some(DryRun::Client);
    anyhow::ensure!(
        is_export || !options.offline,
        bad_input("--dry-run=server needs the cluster; drop --offline")
    );
    if is_export && (options.offline || !common.name_a_cluster()) {
        if !options.offline {
            note("there is no kubeconfig, so this is what a first deploy would leave");
        }
        return export(
            &plan(&options, &common, own, origin, Live::default())?,
            common.output,
        );
    }
    let (mut cluster, live) = read_cluster(&common, &own).await.map_err(|error| match explain(&error) {
        (_, cause) if is_export => Code::Cluster.because(format!(
            "{cause}. An export keeps the settings that the function has there; --offline prints a first deploy"
        )),
        _ => error,
    })?;
    checks::same_origin(&options, &origin, &live.function)?;
    let mut plan = plan(&options, &common, own, origin, live)?;
    plan.environment = checks::choose_environment(&cluster, &plan).await?;
    plan.live.environment = cluster
        .get("Environment", &cluster.key(&plan.environment)?)
        .await?;
    if plan.source.needs_build && plan.build_secret.is_none() {
        plan.build_secret = build_secret::inherited(&cluster, &plan.live.package).await;
        if let Some(secret) = &plan.build_secret {
            note(format!(
                "the build keeps the registry settings in Secret {secret:?}; delete it to do without"
            ));
        }
    }
    checks::spare_others(&cluster, &plan).await?;
    checks::say_what_changes(&plan);
    if is_export {
        return export(&plan, common.output);
    }
    // Every object is checked first, so that one mistake does not leave it half deployed.
    cluster.dry_run = true;
    let checked = write::rehearse(&cluster, &plan).await?;
    if options.dry_run.is_some() {
        if plan
            .route()
            .is_some_and(|route| route["spec"] != plan.live.route["spec"])
        {
            note(
                "a dry run does not check whether another route holds this host and path; a deploy does",
            );
        }
        return print_objects(&checked, common.output.unwrap_or(Format::Name));
    }
    cluster.dry_run = false;
    let deadline = Deadline::after(options.timeout);
    if let Some(route) = plan.route() {
        route_check::check(&cluster, &route, &deadline).await?;
    }
    let ready = write::roll_out(&cluster, &plan, &deadline).await?;
    if plan.package().is_none()
        && text(&plan.live.function, "/spec/package/packageref/name") == plan.name
    {
        note(format!(
            "package/{} is not this function's code any more; delete it if nothing else uses it",
            plan.name
        ));
    }
    match common.output {
        Some(format) => print_objects(&ready, format),
        None => conclude(&cluster, &plan.name).await,
    }
}

async fn read_cluster(common: &cluster::Options, own: &str) -> anyhow::Result<(Cluster, Live)> {
    let cluster = Cluster::connect(common).await?;
    let key = cluster.key(own)?;
    let live = Live {
        function: cluster.get("Function", &key).await?,
        package: cluster.get("Package", &key).await?,
        route: cluster.get("HTTPTrigger", &key).await?,
        environment: Value::Null,
    };
    Ok((cluster, live))
}

/// Reads the code. The plan has the Environment that the files suggest.
fn plan<'a>(
    options: &'a Options,
    common: &cluster::Options,
    name: String,
    origin: Origin,
    live: Live,
) -> anyhow::Result<Plan<'a>> {
    let build = (options.build || options.buildcmd.is_some())
        .then_some(true)
        .or(options.no_build.then_some(false));
    let entry_point = chosen_entry_point(options, &live.function).unwrap_or_default();
    let source = Source::read(&options.path, build, entry_point).map_err(bad_input)?;
    Ok(Plan {
        environment: options
            .env
            .as_deref()
            .or(source.environments.first().copied())
            .unwrap_or_default()
            .to_owned(),
        build_secret: (!source.settings.is_empty()).then(|| build_secret::name_for(&name)),
        namespace: common.namespace.clone(),
        options,
        source,
        origin,
        live,
        name,
    })
}

/// Prints the objects as the deploy would leave them.
fn export(plan: &Plan, format: Option<Format>) -> anyhow::Result<()> {
    anyhow::ensure!(
        !plan.environment.is_empty(),
        bad_input("the language is not clear from the files; give --env")
    );
    plan.source
        .code
        .require_literal("the code")
        .map_err(bad_input)?;
    let mut manifests = Vec::new();
    for (mut object, live) in plan.objects() {
        let mut metadata = own_metadata(live);
        json_patch::merge(&mut metadata, &object["metadata"]);
        if let Some(annotations) = metadata
            .get_mut("annotations")
            .and_then(Value::as_object_mut)
        {
            // These are the operator's to write.
            annotations.retain(|key, _| key != REFUSED && key != OUTCOME);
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
    if let Some(route) = plan.dropped_route() {
        note(format!(
            "a deploy would delete {}; applying these manifests does so only if it prunes",
            name(route)
        ));
    }
    print_manifests(manifests, format)
}

async fn conclude(cluster: &Cluster, function: &str) -> anyhow::Result<()> {
    let routes = cluster.routes_to(function).await?;
    let routes: Vec<_> = routes
        .iter()
        .map(|route| text(route, "/status/route"))
        .collect();
    let place = if routes.is_empty() {
        "with no route".into()
    } else {
        format!("at {}", routes.join(" and "))
    };
    print(format!("function/{function} is Ready {place}\n"))
}
