//! What a version of Fissile shows its users: the names that their manifests, scripts and alerts
//! depend on.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
    process::Command,
};

use regex::Regex;
use serde_json::{Value, json};

/// By kind and name, such as `field` and `Function.spec.code`: the rules that each has.
pub type Surface = BTreeMap<(String, String), Value>;

pub const PINNED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/release/pinned.jsonl");

/// The parts of a schema that limit what a field may hold.
const RULES: [&str; 12] = [
    "type",
    "enum",
    "pattern",
    "minimum",
    "maximum",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "nullable",
    "required",
    "x-kubernetes-preserve-unknown-fields",
];

fn read_all(folder: &Path, extension: &str) -> Vec<String> {
    let pattern = format!(
        "{}/**/*.{extension}",
        glob::Pattern::escape(folder.to_str().unwrap())
    );
    let paths = glob::glob(&pattern).unwrap().map(Result::unwrap);
    let is_test = |path: &Path| {
        let inner = path.strip_prefix(folder).unwrap().with_extension("");
        inner
            .iter()
            .any(|part| part == "tests" || part == "testing" || part == "simulation")
    };
    paths
        .filter(|path| !is_test(path))
        .map(|path| fs::read_to_string(path).unwrap())
        .collect()
}

/// The first group of each match.
fn matches(pattern: &str, text: &str) -> BTreeSet<String> {
    Regex::new(pattern)
        .unwrap()
        .captures_iter(text)
        .map(|found| found[1].to_owned())
        .collect()
}

fn add_fields(surface: &mut Surface, path: &str, schema: &Value) {
    let mut rules: Value = RULES
        .iter()
        .filter_map(|name| Some((*name, schema.get(name)?.clone())))
        .collect();
    if let Some(validations) = schema["x-kubernetes-validations"].as_array() {
        rules["validations"] = validations
            .iter()
            .map(|validation| validation["rule"].clone())
            .collect();
    }
    surface.insert(("field".into(), path.into()), rules);
    if let Some(properties) = schema["properties"].as_object() {
        for (name, inner) in properties {
            add_fields(surface, &format!("{path}.{name}"), inner);
        }
    }
    for inner in [&schema["items"], &schema["additionalProperties"]] {
        if inner.is_object() {
            add_fields(surface, &format!("{path}[]"), inner);
        }
    }
}

fn add_flags(surface: &mut Surface, binary: &Path) {
    let help = |command: &[&str]| {
        let output = Command::new(binary)
            .args(command)
            .arg("--help")
            .output()
            .unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    for command in matches(r"(?m)^  ([a-z]+)  ", &help(&[]))
        .iter()
        .filter(|command| *command != "help")
    {
        surface.insert(("command".into(), command.clone()), json!({}));
        let text = help(&[command]);
        let flags = [r"(?m)^  (-\w), ", r"(?m)^  (?:-\w,|   ) (--[-\w]+)"]
            .map(|pattern| matches(pattern, &text));
        for flag in flags.iter().flatten() {
            surface.insert(("flag".into(), format!("{command} {flag}")), json!({}));
        }
    }
}

/// Of the source tree at `root`, and the binary that was built from it.
pub fn of(root: &Path, binary: &Path) -> Surface {
    let mut surface = Surface::new();
    for text in read_all(&root.join("crds"), "yaml") {
        let crd: Value = serde_yaml::from_str(&text).unwrap();
        if let Some(kind) = crd["spec"]["names"]["kind"].as_str() {
            add_fields(
                &mut surface,
                kind,
                &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"],
            );
        }
    }
    add_flags(&mut surface, binary);

    let files = read_all(&root.join("src"), "rs");
    // The list of reasons generates their docs, so both would go on naming one that nothing gives
    // any more. Only a use elsewhere counts. A release may be older than the list.
    let reasons = fs::read_to_string(root.join("src/api/reason.rs")).unwrap_or_default();
    let source: String = files
        .iter()
        .filter(|file| **file != reasons)
        .filter_map(|file| file.split("#[cfg(test)]\nmod tests {").next())
        .collect();
    let words = matches(r"(\w+)", &source);
    let docs = read_all(&root.join("docs"), "md").concat();
    let codes = source
        .split("pub enum Code {\n    Failed")
        .nth(1)
        .and_then(|rest| rest.split('}').next());
    for code in matches(
        r"(\w+ = \d+)",
        &format!("Failed{}", codes.unwrap_or_default()),
    ) {
        surface.insert(("exit code".into(), code), json!({}));
    }
    for (kind, pattern) in [
        ("metric", r"`(fissi(?:le|on)_\w+)`"),
        ("reason", r"`([A-Z][a-z]+[A-Za-z]*)`"),
        ("reason", r"`((?:[a-z]+_)+[a-z0-9]+)`"),
    ] {
        for name in matches(pattern, &docs)
            .into_iter()
            .filter(|name| kind == "metric" || !name.starts_with("fissi"))
        {
            // The docs also quote names that are not Fissile's, and a release may put a reason
            // together as it is used.
            surface.insert(
                (kind.into(), name.clone()),
                json!({"inSource": words.contains(&name)}),
            );
        }
    }
    surface
}

pub fn render(surface: &Surface) -> String {
    surface
        .iter()
        .map(|((kind, name), rules)| format!("{}\n", json!([kind, name, rules])))
        .collect()
}
