//! What the status says of a function's versions.

use serde_json::Value;

use super::facts::{Facts, why_not_ready};
use crate::{
    api::{
        FunctionVersion,
        version::{CONFIG_DRIFT, ENV_DRIFT},
    },
    cli::{
        object::{items, text, typed},
        versions::short_commit,
    },
};

/// Each has its label, which may be empty.
pub fn rows(facts: &Facts) -> Vec<(&'static str, String)> {
    let mut rows = Vec::new();
    if let Ok(version) = typed::<FunctionVersion>(&facts.version) {
        rows.push(match short_commit(&version).as_str() {
            "" => ("Version", version.name().to_owned()),
            commit => (
                "Version",
                format!("{}, from commit {commit}", version.name()),
            ),
        });
        rows.extend(drift(&facts.version));
    }
    for release in &facts.releases {
        let name = text(release, "/metadata/name");
        let state = why_not_ready(release)
            .unwrap_or("it has the calls, and not the Function's spec".into());
        rows.push(("Release", format!("{name}: {state}")));
    }
    for alias in &facts.aliases {
        let weights = alias["status"]["weights"]
            .as_object()
            .cloned()
            .unwrap_or_default();
        let shares = weights.iter().map(|(version, weight)| match weights.len() {
            1 => version.clone(),
            _ => format!("{version} at {weight}"),
        });
        let state = why_not_ready(alias).unwrap_or("Ready".into());
        let parts = Vec::from_iter(shares.chain([state]));
        rows.push((
            "Alias",
            format!("{}: {}", text(alias, "/metadata/name"), parts.join(", ")),
        ));
        rows.extend(drift(alias));
    }
    rows
}

fn drift(object: &Value) -> impl Iterator<Item = (&'static str, String)> {
    let conditions = items(object, "/status/conditions").iter();
    conditions
        .filter(|it| {
            it["status"] == "True" && [ENV_DRIFT, CONFIG_DRIFT].contains(&text(it, "/type"))
        })
        .map(|it| {
            (
                "",
                format!("{}: {}", text(it, "/type"), text(it, "/message")),
            )
        })
}

/// Which of its pods are those of versions, to follow their count.
pub fn pods(facts: &Facts) -> String {
    let mut words = String::new();
    for record in &facts.version_records {
        if let Some(count @ 1..) = record["status"]["servingPods"].as_u64() {
            words += &format!(", {count} of them for {}", text(record, "/spec/version"));
        }
    }
    words
}
