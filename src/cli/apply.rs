//! `fissile apply`: a Fission spec folder to objects in the cluster.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::{
    build_secret,
    cluster::{self, Cluster, text},
    exit::{Code, bad_input, explain},
    output::{name, note, print, print_manifests, print_objects},
    rollout::{has_moved, outdate_status, put_package},
    route_check,
    specs::Specs,
    wait::{Deadline, wait},
};
use crate::api::{function::VERIFY, unsupported::KINDS};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum DryRun {
    /// Print manifests that hold the code.
    Client,
    /// Have the cluster check each object.
    Server,
}

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The spec folder, or the one above it.
    #[arg(default_value = "specs")]
    folder: PathBuf,
    /// Put every object in --namespace, whatever it says itself.
    #[arg(long, requires = "namespace")]
    force_namespace: bool,
    /// Change nothing.
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "client")]
    dry_run: Option<DryRun>,
    /// Do not wait for builds, and for the code to load.
    #[arg(long)]
    no_wait: bool,
    /// Seconds to wait for uploads, builds and Ready.
    #[arg(long, default_value_t = 1200)]
    timeout: u32,
}

pub async fn run(options: Options, common: cluster::Options) -> anyhow::Result<()> {
    let mut specs = Specs::read(&options.folder).map_err(bad_input)?;
    specs
        .warnings
        .iter()
        .for_each(|warning| note(format!("warning: {warning}")));
    if let Some(namespace) = &common.namespace {
        let elsewhere =
            |object: &&Value| !["", namespace].contains(&text(object, "/metadata/namespace"));
        if let Some(object) = specs
            .objects
            .iter()
            .find(elsewhere)
            .filter(|_| !options.force_namespace)
        {
            let own = text(object, "/metadata/namespace");
            return Err(bad_input(format!(
                "{} is in namespace {own:?}; --force-namespace moves it to {namespace:?}",
                name(object)
            )));
        }
        specs.move_to(namespace);
    }
    specs.objects.iter_mut().for_each(ask_to_load);
    if options.dry_run == Some(DryRun::Client) {
        for ((name, _), packed) in &specs.archives {
            packed
                .code
                .require_literal(&format!("archive {name:?}"))
                .map_err(bad_input)?;
        }
        for object in &specs.objects {
            build_secret::say_it_is_needed(object, &specs.settings_of(object));
        }
        return print_manifests(specs.objects, common.output);
    }
    let (mut cluster, deadline) = (
        Cluster::connect(&common).await?,
        Deadline::after(options.timeout),
    );
    // Every object is checked first, so that one mistake does not leave the folder half applied.
    cluster.dry_run = true;
    let before = check(&cluster, &specs).await?;
    cluster.dry_run = options.dry_run.is_some();
    if !cluster.dry_run {
        let routes = specs
            .objects
            .iter()
            .zip(&before)
            .filter(|(object, _)| object["kind"] == "HTTPTrigger");
        route_check::check_all(&cluster, &routes.collect::<Vec<_>>(), &deadline).await?;
    }
    let mut stored = Vec::new();
    for object in &specs.objects {
        let (object, done) = write(&cluster, object.clone(), &specs, &stored, &deadline).await?;
        let line = format!(
            "{} {done}{}",
            name(&object),
            if cluster.dry_run {
                " (server dry run)"
            } else {
                ""
            }
        );
        if common.output.is_some() {
            note(line)
        } else {
            print(line + "\n")?
        }
        stored.push(object);
    }
    if !cluster.dry_run && !options.no_wait {
        wait_for_all(&cluster, &mut stored, &before, &deadline).await?;
    }
    common
        .output
        .map_or(Ok(()), |format| print_objects(&stored, format))
}

/// A container function has no code to load, and a spec may say otherwise itself.
fn ask_to_load(object: &mut Value) {
    let has_code = text(
        object,
        "/spec/InvokeStrategy/ExecutionStrategy/ExecutorType",
    ) != "container";
    if object["kind"] == "Function"
        && has_code
        && object["metadata"]["annotations"][VERIFY].is_null()
    {
        json_patch::merge(
            object,
            &json!({"metadata": {"annotations": {VERIFY: "true"}}}),
        );
    }
}

/// Returns each object as it is stored now, or null.
async fn check(cluster: &Cluster, specs: &Specs) -> anyhow::Result<Vec<Value>> {
    let (mut before, mut refused) = (Vec::new(), 0);
    for object in &specs.objects {
        let live = cluster.refresh(object).await?;
        let secret = build_secret::write(cluster, object, &live, &specs.settings_of(object)).await;
        before.push(live);
        let Err(error) = cluster.put(object).await.and(secret) else {
            continue;
        };
        match explain(&error) {
            (code, cause) if code == Code::BadInput as u8 => note(cause),
            _ => return Err(error),
        }
        refused += 1;
    }
    anyhow::ensure!(
        refused == 0,
        bad_input(format!(
            "the cluster refuses {refused} of the objects, so nothing was changed"
        ))
    );
    Ok(before)
}

async fn write(
    cluster: &Cluster,
    mut object: Value,
    specs: &Specs,
    earlier: &[Value],
    deadline: &Deadline,
) -> anyhow::Result<(Value, &'static str)> {
    if object["kind"] == "Package" {
        return put_package(
            cluster,
            &object,
            &specs.code_of(&object),
            &specs.settings_of(&object),
            deadline,
        )
        .await;
    }
    let wanted = cluster
        .key_of(&object)
        .sibling(text(&object, "/spec/package/packageref/name"));
    // The stamp gives new code a new generation, and so a Ready of its own to wait for.
    if let Some(package) = earlier
        .iter()
        .find(|it| it["kind"] == "Package" && cluster.key_of(it) == wanted)
    {
        let stamp = package["metadata"]["generation"].to_string();
        json_patch::merge(
            &mut object,
            &json!({"spec": {"package": {"packageref": {"resourceversion": stamp}}}}),
        );
    }
    cluster.put(&object).await
}

/// `objects` come in an order in which each follows what it refers to, and `before` has what each one replaced.
async fn wait_for_all(
    cluster: &Cluster,
    objects: &mut [Value],
    before: &[Value],
    deadline: &Deadline,
) -> anyhow::Result<()> {
    for index in 0..objects.len() {
        let (earlier, [object, ..]) = objects.split_at_mut(index) else {
            break;
        };
        if KINDS.iter().any(|kind| object["kind"] == kind.name) {
            note(format!(
                "warning: {} is stored, but Fissile does not run its kind",
                name(object)
            ));
            continue;
        }
        // It is Ready only when it has run its course, which takes traffic.
        if object["kind"] == "CanaryConfig" {
            continue;
        }
        let find = |kind: &str, pointer| {
            let wanted = cluster.key_of(object).sibling(text(object, pointer));
            let is_it = |(ready, _): &(&Value, &Value)| {
                ready["kind"] == kind && cluster.key_of(ready) == wanted
            };
            earlier.iter().zip(before).find(is_it)
        };
        let package = find("Package", "/spec/package/packageref/name");
        let needs = [package, find("Environment", "/spec/environment/name")];
        let has_news = needs
            .into_iter()
            .flatten()
            .any(|(ready, before)| has_moved(before, ready))
            || object["metadata"]["annotations"] != before[index]["metadata"]["annotations"];
        if object["kind"] == "Function" && has_news {
            outdate_status(cluster, object).await?;
        }
        *object = wait(cluster, object, package.map(|(ready, _)| ready), deadline).await?;
    }
    Ok(())
}
