//! `fissile apply`: a Fission spec folder to objects in the cluster.

use std::{path::PathBuf, time::Duration};

use serde_json::{Value, json};

use super::{
    build_secret,
    cluster::{self, Cluster, DryRun, Written},
    deadline::Deadline,
    duration,
    exit::{Code, bad_input, explain},
    object::{items, text},
    output::{Format, name, note, print, print_manifests, print_objects},
    rollout::{has_changed, outdate_status, put_package},
    route_check,
    specs::Specs,
    versions::restored,
    wait::wait,
};
use crate::api::function::VERIFY;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The spec folder, or the one above it.
    #[arg(default_value = "specs")]
    folder: PathBuf,
    /// Put every object in --namespace, whatever it says itself.
    #[arg(long)]
    force_namespace: bool,
    /// Change nothing.
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "client")]
    dry_run: Option<DryRun>,
    /// Do not wait for builds, and for the code to load.
    #[arg(long)]
    no_wait: bool,
    /// How long to wait for uploads, builds and Ready, such as 90s or 5m.
    #[arg(long, default_value = "20m", value_parser = duration::parse)]
    timeout: Duration,
}

pub async fn run(options: Options, common: cluster::Options) -> anyhow::Result<()> {
    // clap's `requires` would not see a --namespace that stands before the command.
    if options.force_namespace && common.namespace.is_none() {
        return Err(bad_input("--force-namespace needs --namespace"));
    }
    let mut specs = Specs::read(&options.folder).map_err(bad_input)?;
    for warning in &specs.warnings {
        note(format!("warning: {warning}"));
    }
    if let Some(namespace) = &common.namespace {
        if !options.force_namespace {
            refuse_other_namespaces(&specs, namespace)?;
        }
        specs.move_to(namespace);
    }
    for object in &mut specs.objects {
        ask_to_load(object);
    }
    if options.dry_run == Some(DryRun::Client) {
        return export(specs, common.output);
    }

    let mut cluster = Cluster::connect(&common).await?;
    let deadline = Deadline::after(options.timeout);
    for object in &mut specs.objects {
        restored::keep_if_equal(&cluster, object).await?;
    }
    // Every object is checked first, so that one mistake does not leave the folder half applied.
    cluster.dry_run = true;
    let before = check(&cluster, &specs).await?;
    cluster.dry_run = options.dry_run.is_some();
    if !cluster.dry_run {
        let routes: Vec<_> = specs
            .objects
            .iter()
            .zip(&before)
            .filter(|(object, _)| object["kind"] == "HTTPTrigger")
            .collect();
        route_check::check_all(&cluster, &routes, &deadline).await?;
    }

    let suffix = if cluster.dry_run {
        " (server dry run)"
    } else {
        ""
    };
    let mut stored = Vec::new();
    for object in &specs.objects {
        let written = write(&cluster, object.clone(), &specs, &stored, &deadline).await?;
        let line = format!("{} {}{suffix}", name(&written.stored), written.outcome);
        if common.output.is_some() {
            note(line);
        } else {
            print(line + "\n")?;
        }
        stored.push(written.stored);
    }
    if !cluster.dry_run && !options.no_wait {
        wait_for_all(&cluster, &mut stored, &before, &deadline).await?;
    }
    if let Some(format) = common.output {
        print_objects(&stored, format)?;
    }
    Ok(())
}

fn refuse_other_namespaces(specs: &Specs, namespace: &str) -> anyhow::Result<()> {
    for object in &specs.objects {
        let own = text(object, "/metadata/namespace");
        if !own.is_empty() && own != namespace {
            return Err(bad_input(format!(
                "{} is in namespace {own:?}; --force-namespace moves it to {namespace:?}",
                name(object)
            )));
        }
    }
    Ok(())
}

/// Prints manifests that hold the code.
fn export(specs: Specs, format: Option<Format>) -> anyhow::Result<()> {
    for ((name, _), packed) in &specs.archives {
        packed
            .code
            .require_literal(&format!("archive {name:?}"))
            .map_err(bad_input)?;
    }
    for object in &specs.objects {
        build_secret::say_it_is_needed(object, &specs.settings_of(object));
    }
    print_manifests(specs.objects, format)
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
    let mut before = Vec::new();
    let mut refused = 0;
    for object in &specs.objects {
        let live = cluster.refresh(object).await?;
        let secret = build_secret::write(cluster, object, &live, &specs.settings_of(object)).await;
        before.push(live);
        let Err(error) = cluster.put(object).await.and(secret) else {
            continue;
        };
        let (code, cause) = explain(&error);
        if code != Code::BadInput {
            return Err(error);
        }
        note(cause);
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
) -> anyhow::Result<Written> {
    if object["kind"] == "Package" {
        let code = specs.code_of(&object);
        let settings = specs.settings_of(&object);
        return put_package(cluster, &object, &code, &settings, deadline).await;
    }
    if object["kind"] == "FunctionVersion" {
        return restored::put(cluster, &object, &specs.code_of(&object), deadline).await;
    }
    // The stamp gives new code a new generation, and so a Ready of its own to wait for.
    if let Some(index) = find_package(cluster, &object, earlier) {
        let stamp = earlier[index]["metadata"]["generation"].to_string();
        json_patch::merge(
            &mut object,
            &json!({"spec": {"package": {"packageref": {"resourceversion": stamp}}}}),
        );
    }
    cluster.put(&object).await
}

/// The index in `among` of the Package that a Function names.
fn find_package(cluster: &Cluster, function: &Value, among: &[Value]) -> Option<usize> {
    let name = text(function, "/spec/package/packageref/name");
    find_named_package(cluster, function, name, among)
}

fn find_named_package(
    cluster: &Cluster,
    function: &Value,
    name: &str,
    among: &[Value],
) -> Option<usize> {
    let wanted = cluster.key_of(function).sibling(name);
    among
        .iter()
        .position(|it| it["kind"] == "Package" && cluster.key_of(it) == wanted)
}

/// The index in `among` of the Environment that an object names.
fn find_environment(cluster: &Cluster, object: &Value, among: &[Value]) -> Option<usize> {
    let name = text(object, "/spec/environment/name");
    let wanted = cluster.key_of(object).sibling(name);
    among
        .iter()
        .position(|it| it["kind"] == "Environment" && cluster.key_of(it) == wanted)
}

/// `objects` come in an order in which each follows what it refers to, and `before` has what each
/// one replaced.
async fn wait_for_all(
    cluster: &Cluster,
    objects: &mut [Value],
    before: &[Value],
    deadline: &Deadline,
) -> anyhow::Result<()> {
    for index in 0..objects.len() {
        let earlier = &objects[..index];
        let object = &objects[index];
        // It has no Ready, and may take days.
        if object["kind"] == "WorkflowRun" {
            continue;
        }
        // It is Ready only when it has finished, which takes traffic.
        if object["kind"] == "CanaryConfig" || object["spec"]["canary"].is_object() {
            continue;
        }
        // An old one may name a Secret that has gone. What calls one waits for it.
        if object["kind"] == "FunctionVersion" {
            continue;
        }
        let package = find_package(cluster, object, earlier);
        let environment = find_environment(cluster, object, earlier);
        let changed = |at: usize| has_changed(&before[at], &earlier[at]);
        let mut layers = items(object, "/spec/layers")
            .iter()
            .filter_map(|layer| find_named_package(cluster, object, text(layer, "/name"), earlier));
        let status_may_be_stale = package.is_some_and(changed)
            || layers.any(changed)
            || environment.is_some_and(changed)
            || object["metadata"]["annotations"] != before[index]["metadata"]["annotations"];
        if object["kind"] == "Function" && status_may_be_stale {
            outdate_status(cluster, object).await?;
        }
        objects[index] = wait(cluster, object, package.map(|at| &earlier[at]), deadline).await?;
    }
    Ok(())
}
