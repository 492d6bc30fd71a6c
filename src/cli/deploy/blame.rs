//! The API server and the operator speak of fields. This adds the flag, or the line of
//! `fissile.yaml`, that has set the field in question.

use serde_json::Value;

use super::{function::chosen_entry_point, plan::Plan, settings::Variable, target::Target};
use crate::cli::{exit::explain, object::items};

/// For each setting, what a message that is about it contains.
const SIGNS: [(&str, &[&str]); 13] = [
    (
        "memory",
        &["limits.memory", "memory usage", "memory limit", "OOMKilled"],
    ),
    ("cpu", &["requests.cpu", "cpu usage", "Insufficient cpu"]),
    ("deadline", &["functionTimeout", "maxDurationSeconds"]),
    ("minScale", &["MinScale", "provisionedConcurrency"]),
    ("maxScale", &["MaxScale", "spec.concurrency"]),
    ("schedule", &["spec.cron", "InvalidCron"]),
    (
        "route",
        &[
            "spec.prefix",
            "RouteConflict",
            "would not be served",
            "the same calls",
        ],
    ),
    (
        "host",
        &["spec.host", "RouteConflict", "would not be served"],
    ),
    ("methods", &["spec.methods"]),
    ("entrypoint", &["functionName", "entry point"]),
    ("image", &["runtime.image", "builder.image:", "ImagePull"]),
    ("buildcmd", &["spec.buildcmd", "BuildFailed"]),
    ("envFile", &["-env-file\""]),
];

/// `function` is the manifest that the deploy writes, or null if it has none yet.
pub fn blame(error: anyhow::Error, target: &Target, function: &Value) -> anyhow::Error {
    let (code, message) = explain(&error);
    let mut places = Vec::new();
    for (key, given_by) in &target.given_by {
        let signs = signs(key, target, function);
        if signs.iter().any(|sign| message.contains(sign)) {
            places.push(given_by.to_string());
        }
    }
    places.retain(|place| !message.contains(place));
    if places.is_empty() {
        return error;
    }
    code.because(format!("{message} (set by {})", places.join("; ")))
}

/// Adds the remedy for a failure to load whose cause is not in the code.
pub fn advise(error: anyhow::Error, plan: &Plan) -> anyhow::Error {
    let (code, message) = explain(&error);
    let has = |signs: &[&str]| signs.iter().any(|sign| message.contains(sign));
    let remembered = chosen_entry_point(plan.target, &plan.removed, &plan.live.function)
        .filter(|_| plan.target.settings.entrypoint.is_none());
    let advice = match remembered {
        Some(entry_point) if has(&["entry point"]) => format!(
            "The entry point {entry_point:?} is from before; `--reset entrypoint` looks for the app again"
        ),
        _ if has(&["No module named"]) => {
            "If that is a library, list it in requirements.txt or pyproject.toml".into()
        }
        _ if has(&["Cannot find module", "Cannot find package"]) => {
            "If that is a library, list it under dependencies in package.json".into()
        }
        _ => return error,
    };
    code.because(format!("{message}. {advice}"))
}

fn signs(key: &str, target: &Target, function: &Value) -> Vec<String> {
    match key.split_once('.') {
        Some(("variables", name)) => variable_signs(name, target, function),
        Some(("configmaps", name)) => vec![format!("ConfigMap {name:?}")],
        Some((_, name)) => vec![format!("Secret {name:?}")],
        None if key == "environment" => {
            let name = target.settings.environment.as_deref().unwrap_or_default();
            vec![format!("Environment {name:?}")]
        }
        None => {
            let own = SIGNS.iter().filter(|(setting, _)| *setting == key);
            own.flat_map(|(_, signs)| signs.iter().map(|sign| sign.to_string()))
                .collect()
        }
    }
}

fn variable_signs(name: &str, target: &Target, function: &Value) -> Vec<String> {
    let mut signs = vec![format!("which {name} needs")];
    let entries = items(function, "/spec/env");
    if let Some(index) = entries.iter().position(|entry| entry["name"] == name) {
        signs.push(format!("spec.env[{index}]"));
    }
    let mut variables = target.settings.each_variable();
    if let Some((_, Variable::FromSecret { secret, .. })) = variables.find(|(it, _)| *it == name) {
        signs.push(format!("Secret {:?} does not exist", &**secret));
    }
    signs
}

/// An error gets the function that it is about, and the flags or lines that it concerns.
pub fn explained<T>(count: usize, plan: &Plan, result: anyhow::Result<T>) -> anyhow::Result<T> {
    let blamed = result.map_err(|error| {
        let blamed = blame(error, plan.target, &plan.function(&plan.live.function));
        advise(blamed, plan)
    });
    among(count, plan.target, blamed)
}

/// With `count` functions in one command, an error says which it is about.
pub fn among<T>(count: usize, target: &Target, result: anyhow::Result<T>) -> anyhow::Result<T> {
    match result {
        Err(error) if count > 1 => Err(error.context(target.name.clone())),
        other => other,
    }
}
