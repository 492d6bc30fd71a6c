//! `fissile versions`.

use futures::try_join;
use serde_json::json;

use super::{difference, lineage::Lineage};
use crate::{
    api::{
        FunctionAlias, FunctionRelease, FunctionVersion,
        common::{READY, condition},
        version::{COMMIT, CONFIG_DRIFT, DESCRIPTION, ENV_DRIFT},
    },
    cli::{
        cluster::{self, Cluster},
        output::{note, print, print_objects, table},
    },
    support::kubernetes::{Key, annotation},
};

const HEADINGS: [&str; 6] = ["VERSION", "MADE", "COMMIT", "STATE", "SERVES AS", "CHANGES"];
/// As Git shortens it.
const COMMIT_DIGITS: usize = 7;

const CURRENT: &str = "current";

#[derive(serde::Serialize)]
pub struct Summary {
    name: String,
    made: String,
    commit: String,
    state: String,
    roles: Vec<String>,
    /// From the one before.
    changes: String,
    /// If it is inline.
    code: String,
}

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The Function.
    name: String,
}

pub async fn run(options: Options, common: cluster::Options) -> anyhow::Result<()> {
    let cluster = Cluster::connect(&common).await?;
    let lineage = Lineage::of(&cluster, &cluster.function(&options.name).await?).await?;
    if let Some(format) = common.output {
        let objects = Vec::from_iter(lineage.versions.iter().map(|it| json!(it)));
        return print_objects(&objects, format);
    }
    let name = lineage.name();
    if lineage.versions.is_empty() {
        note(format!(
            "function/{name} has no versions; `fissile deploy` makes them, and so does \
             spec.versioning"
        ));
        return Ok(());
    }
    let all = summaries(&cluster, &lineage).await?;
    let cells = |it: &Summary| {
        let row = [
            it.name.clone(),
            it.made.clone(),
            it.commit.clone(),
            it.state.clone(),
            it.roles.join(", "),
            it.changes.clone(),
        ];
        row.map(|cell| if cell.is_empty() { "-".into() } else { cell })
    };
    print(table(HEADINGS, all.iter().map(cells)))?;
    if !all
        .iter()
        .any(|it| it.roles.iter().any(|role| role == CURRENT))
    {
        note(format!(
            "function/{name} has been changed since, and equals none of these"
        ));
    }
    Ok(())
}

/// The oldest first.
pub async fn summaries(cluster: &Cluster, lineage: &Lineage) -> anyhow::Result<Vec<Summary>> {
    let (aliases, releases, current) = try_join!(
        cluster.list_as(""),
        cluster.list_as(""),
        lineage.current(cluster)
    )?;
    let pin = releases
        .iter()
        .find_map(|it: &FunctionRelease| it.pin(lineage.name()));
    let current = pin
        .map(String::as_str)
        .or(current.map(FunctionVersion::name));

    let mut all = Vec::new();
    let mut before = None;
    for version in &lineage.versions {
        let mut roles = roles(version, &aliases, &releases);
        if current == Some(version.name()) {
            roles.insert(0, CURRENT.into());
        }
        let created = version.metadata.creation_timestamp.as_ref();
        let made = version.spec.published_at.as_ref().or(created);
        all.push(Summary {
            name: version.name().to_owned(),
            made: made.map(|time| time.0.to_string()).unwrap_or_default(),
            commit: short_commit(version),
            state: state(version),
            roles,
            changes: changes(before, version),
            code: version.spec.snapshot.code.clone(),
        });
        before = Some(version);
    }
    Ok(all)
}

pub fn short_commit(version: &FunctionVersion) -> String {
    let commit = annotation(&version.metadata, COMMIT);
    let mark = commit.find('-').map_or("", |at| &commit[at..]);
    format!("{commit:.COMMIT_DIGITS$}{mark}")
}

fn state(version: &FunctionVersion) -> String {
    let conditions = version
        .status
        .as_ref()
        .map_or(&[][..], |it| &it.running.conditions);
    let mut words = vec![condition(conditions, READY).map_or("Pending", |it| &it.reason)];
    for drift in [ENV_DRIFT, CONFIG_DRIFT] {
        if condition(conditions, drift).is_some_and(|it| it.status == "True") {
            words.push(drift);
        }
    }
    words.join(",")
}

/// The aliases, canaries and previews that lead to it.
fn roles(
    version: &FunctionVersion,
    aliases: &[FunctionAlias],
    releases: &[FunctionRelease],
) -> Vec<String> {
    let mut roles = Vec::new();
    for alias in aliases {
        let Some(weights) = alias.status.as_ref().map(|it| &it.routing.weights) else {
            continue;
        };
        let name = Key::of(&alias.metadata).name;
        match weights.get(version.name()) {
            Some(_) if weights.len() == 1 => roles.push(name),
            Some(weight) => {
                let percent = weight * 100 / weights.values().sum::<i64>().max(1);
                roles.push(format!("{name} {percent}%"));
            }
            None => {}
        }
    }
    for routing in releases
        .iter()
        .filter_map(|it| Some(&it.status.as_ref()?.routing))
    {
        if routing.preview && routing.versions.values().any(|it| it == version.name()) {
            roles.push("preview".into());
        } else if routing.percent > 0 && routing.loading.iter().any(|it| it == version.name()) {
            roles.push(format!("canary {}%", routing.percent));
        }
    }
    roles
}

fn changes(before: Option<&FunctionVersion>, version: &FunctionVersion) -> String {
    let changes = before.map(|before| difference::between(before, version).join(", "));
    let changes = changes.unwrap_or_default();
    match annotation(&version.metadata, DESCRIPTION) {
        "" => changes,
        description => format!("{changes} ({description})").trim_start().to_owned(),
    }
}
