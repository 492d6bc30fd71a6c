//! `fissile deploy`: a file or folder to a Ready function with a route.

mod plan;
mod source;

use std::path::PathBuf;

use serde_json::Value;

use self::{
    plan::Plan,
    source::{Source, names_a_language},
};
use super::{
    apply::DryRun,
    cluster::{self, Cluster, text},
    exit::bad_input,
    output::{Format, name, note, print, print_manifests, print_objects},
    rollout::{Deadline, put_package, wait},
};
use crate::manifests::object_name;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// One source file, a zip, or a folder. A folder's .fissileignore lists what to leave out.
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
    /// The route's methods. Default: GET and POST.
    #[arg(long, value_delimiter = ',')]
    method: Vec<String>,
    /// Match only this Host header.
    #[arg(long)]
    host: Option<String>,
    /// Make no route, and delete the one that an earlier deploy made.
    #[arg(long, conflicts_with_all = ["route", "method", "host"])]
    no_route: bool,
    /// A Secret for the function to read. Repeat it for several.
    #[arg(long, value_parser = object_name)]
    secret: Vec<String>,
    /// A ConfigMap for the function to read. Repeat it for several.
    #[arg(long, value_parser = object_name)]
    configmap: Vec<String>,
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
    /// Seconds to wait for the upload, the build and Ready.
    #[arg(long, default_value_t = 1200)]
    timeout: u32,
}

/// A valid name as like the path's as can be.
fn derived_name(path: &std::path::Path) -> Option<String> {
    let whole = std::fs::canonicalize(path).ok().filter(|_| path.file_name().is_none()).unwrap_or(path.to_owned());
    let stem = if whole.is_dir() { whole.file_name() } else { whole.file_stem() }?.to_string_lossy().to_lowercase();
    let words: Vec<_> = stem.split(|it: char| !it.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    object_name(&words.join("-")).ok()
}

pub async fn run(options: Options, common: cluster::Options) -> anyhow::Result<()> {
    let build = (options.build || options.buildcmd.is_some()).then_some(true).or(options.no_build.then_some(false));
    let source = Source::read(&options.path, build).map_err(bad_input)?;
    let own = options.name.clone().or_else(|| derived_name(&options.path));
    let own = own.ok_or_else(|| bad_input("no valid name can be made from this path; give --name"))?;
    let likely = options.env.as_deref().or(source.environments.first().copied()).unwrap_or_default().to_owned();
    let mut plan = Plan {
        options: &options,
        source: &source,
        name: own,
        environment: likely,
        namespace: common.namespace.clone(),
    };
    if options.dry_run == Some(DryRun::Client) {
        anyhow::ensure!(
            !plan.environment.is_empty(),
            bad_input("the language is not clear from the files; give --env")
        );
        source.code.require_literal("the code").map_err(bad_input)?;
        let function = Some(plan.function(&Value::Null));
        let objects = [plan.environment(Value::Null), plan.package(), function, plan.route(Value::Null, true)];
        return print_manifests(objects.into_iter().flatten().collect(), common.output);
    }
    let (mut cluster, deadline) = (Cluster::connect(&common).await?, Deadline::after(options.timeout));
    let key = cluster.key(&plan.name)?;
    let (function, route) = (cluster.get("Function", &key).await?, cluster.get("HTTPTrigger", &key).await?);
    plan.environment = choose_environment(&cluster, &plan, &function).await?;
    spare_others(&cluster, &plan, &function, &route).await?;
    let environment =
        plan.environment(cluster.get("Environment", &key.sibling(&plan.environment)).await?["spec"].take());
    let objects = [
        environment,
        plan.package(),
        Some(plan.function(&function)),
        plan.route(route["spec"].clone(), function.is_null()),
    ];
    // Every object is checked first, so that one mistake does not leave it half deployed.
    cluster.dry_run = true;
    let mut checked = Vec::new();
    for object in objects.iter().flatten() {
        checked.push(cluster.put(object).await?.0);
    }
    if options.dry_run.is_some() {
        return print_objects(&checked, common.output.unwrap_or(Format::Name));
    }
    cluster.dry_run = false;
    if options.no_route && route["spec"]["functionref"]["name"] == *plan.name {
        cluster.delete(&route).await?;
        note(format!("{} deleted", name(&route)));
    }
    let ready = roll_out(&cluster, &plan, objects.iter().flatten(), &deadline).await?;
    if plan.package().is_none() && text(&function, "/spec/package/packageref/name") == plan.name {
        note(format!("package/{} is not this function's code any more; delete it if nothing else uses it", plan.name));
    }
    match common.output {
        Some(format) => print_objects(&ready, format),
        None => conclude(&cluster, &plan.name).await,
    }
}

async fn conclude(cluster: &Cluster, function: &str) -> anyhow::Result<()> {
    let routes = cluster.routes_to(function).await?;
    let routes: Vec<_> = routes.iter().map(|route| text(route, "/status/route")).collect();
    let place = if routes.is_empty() { "with no route".into() } else { format!("at {}", routes.join(" and ")) };
    print(format!("function/{function} is Ready {place}\n"))?;
    if cluster.get("FunctionServiceRecord", &cluster.key(function)?).await?["status"]["phase"] == "Cold" {
        note("no pod has loaded this code yet; the first call will show whether it loads");
    }
    Ok(())
}

async fn choose_environment(cluster: &Cluster, plan: &Plan<'_>, function: &Value) -> anyhow::Result<String> {
    let (options, all) = (plan.options, cluster.list("Environment").await?);
    let likely = plan.source.environments;
    let suits =
        |name: &&str| !name.is_empty() && (likely.is_empty() || likely.contains(name) || !names_a_language(name));
    let present = Some(text(function, "/spec/environment/name")).filter(suits);
    let wanted = options.env.as_deref().or(present).map_or(likely.to_vec(), |name| vec![name]);
    let found = wanted.iter().find_map(|name| all.iter().find(|it| it["metadata"]["name"] == *name));
    let chosen = found.map(|it| text(it, "/metadata/name")).or(wanted.first().copied());
    match (chosen, found) {
        (Some(name), _) if options.image.is_some() => Ok(name.to_owned()),
        (Some(name), Some(found)) if plan.source.needs_build && text(found, "/spec/builder/image").is_empty() => {
            Err(bad_input(format!(
                "the code needs a build, and Environment {name:?} has no builder.image; set one (Fissile's runtime images are \
             their own builders), or give --no-build"
            )))
        }
        (Some(name), Some(_)) => Ok(name.to_owned()),
        _ => {
            let lacking = chosen.map_or("the language is not clear from the files".into(), |name| {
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
async fn spare_others(cluster: &Cluster, plan: &Plan<'_>, function: &Value, route: &Value) -> anyhow::Result<()> {
    let own = &plan.name;
    if plan.route(route["spec"].clone(), true).is_some()
        && !route.is_null()
        && route["spec"]["functionref"]["name"] != **own
    {
        return Err(bad_input(format!("HTTPTrigger {own:?} leads to another function; give --name or --no-route")));
    }
    let runs_it = |function: &Value| text(function, "/spec/package/packageref/name") == own;
    let others = if plan.package().is_some() { cluster.list("Function").await? } else { Vec::new() };
    for other in others.iter().filter(|other| runs_it(other) && other["metadata"]["name"] != **own) {
        anyhow::ensure!(
            runs_it(function),
            bad_input(format!("Package {own:?} is the code of {}; give --name", name(other)))
        );
        note(format!("warning: {} shares this Package, and gets the new code too", name(other)));
    }
    Ok(())
}

/// Each object waits for the one before, so a failed build leaves the Function as it was.
async fn roll_out(
    cluster: &Cluster,
    plan: &Plan<'_>,
    objects: impl Iterator<Item = &Value>,
    deadline: &Deadline,
) -> anyhow::Result<Vec<Value>> {
    let (mut ready, mut last) = (Vec::new(), Vec::new());
    for object in objects {
        let (stored, done) = match text(object, "/kind") {
            "Package" => put_package(cluster, object, &[&plan.source.code], deadline).await?,
            _ => cluster.put(object).await?,
        };
        note(format!("{} {done}", name(&stored)));
        // A new function gets its route even if it turns out to fail, or the next deploy would leave it with none.
        match text(object, "/kind") {
            "Function" | "HTTPTrigger" => last.push(stored),
            _ => ready.push(wait(cluster, &stored, deadline).await?),
        }
    }
    for object in &last {
        ready.push(wait(cluster, object, deadline).await?);
    }
    Ok(ready)
}
