//! `fissile apply`: a Fission spec folder to objects in the cluster.

use std::path::PathBuf;

use serde_json::Value;

use super::{
    cluster::{self, Cluster, items, text},
    exit::{Code, bad_input},
    output::{name, note, print, print_manifests, print_objects},
    rollout::{Deadline, put_package, wait},
    specs::Specs,
};
use crate::api::{common::FIELDS_SUPPORTED, unsupported::KINDS};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum DryRun {
    /// Print manifests that hold the code. It needs no cluster.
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
    /// Do not wait for builds and for Ready.
    #[arg(long)]
    no_wait: bool,
    /// Seconds to wait for uploads, builds and Ready.
    #[arg(long, default_value_t = 1200)]
    timeout: u32,
}

pub async fn run(options: Options, common: cluster::Options) -> anyhow::Result<()> {
    let mut specs = Specs::read(&options.folder).map_err(bad_input)?;
    specs.warnings.iter().for_each(|warning| note(format!("warning: {warning}")));
    if let Some(namespace) = &common.namespace {
        let elsewhere = |object: &&Value| !["", namespace].contains(&text(object, "/metadata/namespace"));
        if let Some(object) = specs.objects.iter().find(elsewhere).filter(|_| !options.force_namespace) {
            let own = text(object, "/metadata/namespace");
            return Err(bad_input(format!(
                "{} is in namespace {own:?}; --force-namespace moves it to {namespace:?}",
                name(object)
            )));
        }
        specs.move_to(namespace);
    }
    if options.dry_run == Some(DryRun::Client) {
        specs
            .archives
            .iter()
            .try_for_each(|(name, code)| code.require_literal(&format!("archive {name:?}")))
            .map_err(bad_input)?;
        return print_manifests(specs.objects, common.output);
    }
    let (mut cluster, deadline) = (Cluster::connect(&common).await?, Deadline::after(options.timeout));
    // Every object is checked first, so that one mistake does not leave the folder half applied.
    cluster.dry_run = true;
    check(&cluster, &specs).await?;
    cluster.dry_run = options.dry_run.is_some();
    let mut stored = Vec::new();
    for object in &specs.objects {
        let (object, done) = write(&cluster, object.clone(), &specs, &stored, &deadline).await?;
        let line = format!("{} {done}{}", name(&object), if cluster.dry_run { " (server dry run)" } else { "" });
        if common.output.is_some() {
            note(line)
        } else {
            print(line + "\n")?
        }
        stored.push(object);
    }
    if !cluster.dry_run && !options.no_wait {
        wait_for_all(&cluster, &mut stored, &deadline).await?;
    }
    common.output.map_or(Ok(()), |format| print_objects(&stored, format))
}

async fn check(cluster: &Cluster, specs: &Specs) -> anyhow::Result<()> {
    let mut refused = 0;
    for object in &specs.objects {
        let Err(error) = cluster.put(object).await else { continue };
        match super::exit::explain(&error) {
            (code, cause) if code == Code::BadInput as u8 => note(cause),
            _ => return Err(error),
        }
        refused += 1;
    }
    anyhow::ensure!(
        refused == 0,
        bad_input(format!("the cluster refuses {refused} of the objects, so nothing was changed"))
    );
    Ok(())
}

async fn write(
    cluster: &Cluster,
    mut object: Value,
    specs: &Specs,
    earlier: &[Value],
    deadline: &Deadline,
) -> anyhow::Result<(Value, &'static str)> {
    if object["kind"] == "Package" {
        let named = |code: &&super::code::Code| {
            ["source", "deployment"].iter().any(|field| object["spec"][field] == code.archive())
        };
        return put_package(cluster, &object, &specs.archives.values().filter(named).collect::<Vec<_>>(), deadline)
            .await;
    }
    let wanted = cluster.key_of(&object).sibling(text(&object, "/spec/package/packageref/name"));
    // The stamp gives new code a new generation, and so a Ready of its own to wait for.
    if let Some(package) = earlier.iter().find(|it| it["kind"] == "Package" && cluster.key_of(it) == wanted) {
        let stamp = package["metadata"]["generation"].to_string();
        json_patch::merge(
            &mut object,
            &serde_json::json!({"spec": {"package": {"packageref": {"resourceversion": stamp}}}}),
        );
    }
    cluster.put(&object).await
}

async fn wait_for_all(cluster: &Cluster, objects: &mut [Value], deadline: &Deadline) -> anyhow::Result<()> {
    for object in objects {
        if KINDS.iter().any(|kind| object["kind"] == kind.name) {
            note(format!("warning: {} is stored, but Fissile does not run its kind", name(object)));
            continue;
        }
        // It is Ready only when it has run its course, which takes traffic.
        if object["kind"] == "CanaryConfig" {
            continue;
        }
        *object = wait(cluster, object, deadline).await?;
        let idle = items(object, "/status/conditions")
            .iter()
            .filter(|it| it["type"] == FIELDS_SUPPORTED && it["status"] == "False");
        idle.for_each(|condition| note(format!("warning: {}: {}", name(object), text(condition, "/message"))));
    }
    Ok(())
}
