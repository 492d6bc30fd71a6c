//! Whether a deploy puts the dependencies in a layer, and what that layer is.

use serde_json::{Value, json};

use super::{features, lists::Lists};
use crate::{
    api::labels::short_hash,
    cli::object::{items, text},
};

/// An annotation on a Function: the one of its layers that `deploy` made. The others are the user's.
pub const DEPLOYED_LAYER: &str = "fissile.io/deployed-layer";
/// The most that a Function may name.
pub const MAX_LAYERS: usize = 5;
/// The spellings of the command that the runtimes' images bring.
const USUAL_COMMANDS: [&str; 3] = ["", "build", "/usr/local/bin/build"];

/// Functions whose builds would give the same result get the same name.
pub fn name(lists: &Lists, environment: &str, build_secret: Option<&str>) -> String {
    let identity = json!([lists.sha256, environment, build_secret]).to_string();
    format!("deps-{}", short_hash(identity.as_bytes()))
}

pub fn deployed(function: &Value) -> Option<&str> {
    function["metadata"]["annotations"][DEPLOYED_LAYER].as_str()
}

/// The Function's layers, with `new` in the place of the one that the last deploy made. A first one
/// goes in front, since dependencies that were built with the code won over every layer.
pub fn replaced(function: &Value, new: Option<&str>) -> Vec<Value> {
    let mut layers = items(function, "/spec/layers").to_vec();
    let is_old = |layer: &Value| layer["name"].as_str() == deployed(function);
    let place = layers.iter().position(is_old).unwrap_or(0);
    layers.retain(|layer| !is_old(layer));
    if let Some(new) = new
        && layers.iter().all(|layer| layer["name"] != new)
    {
        layers.insert(place, json!({"name": new}));
    }
    layers
}

/// The error says why this Environment's builder may need the function's code.
pub fn check_builder(environment: &Value, lists: &Lists) -> Result<(), String> {
    let spec = &environment["spec"];
    if !USUAL_COMMANDS.contains(&text(spec, "/builder/command").trim()) {
        return Err("its Environment has a builder.command of its own".into());
    }
    if spec["builder"]["image"] != spec["runtime"]["image"] {
        return Err("its Environment's builder is another image than its runtime".into());
    }
    for variable in items(spec, "/builder/container/env") {
        if let Some(path) = lists.other_file_in(text(variable, "/value")) {
            let variable = text(variable, "/name");
            return Err(format!("the builder's {variable} refers to {path}"));
        }
    }
    Ok(())
}

/// `has_layer` says that the function runs with a deploy's layer on this Environment now.
pub fn check_runtime(
    environment: &Value,
    known: &features::Features,
    has_layer: bool,
) -> Result<(), String> {
    let spec = &environment["spec"];
    if spec["keeparchive"] == true || spec["version"] == 1 {
        return Err("its Environment takes code as one file".into());
    }
    match known {
        Some(all) if all.iter().any(|it| it == features::LAYERS) => Ok(()),
        Some(_) => Err("its Environment's runtime does not offer layers".into()),
        None if has_layer => Ok(()),
        None => Err("it is not known whether its Environment's runtime offers layers".into()),
    }
}
