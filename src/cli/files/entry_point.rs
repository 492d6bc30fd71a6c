//! The files in which the Python and Node runtimes look for a function's handler.

use std::path::Path;

use serde_json::Value;

use crate::support::text;

const SCRIPT_ENDINGS: [&str; 3] = [".js", ".mjs", ".cjs"];

fn script(stem: &str) -> impl Iterator<Item = String> {
    SCRIPT_ENDINGS
        .into_iter()
        .map(move |ending| format!("{stem}{ending}"))
}

fn python_module(module: &str) -> [String; 2] {
    let stem = module.replace('.', "/");
    [format!("{stem}.py"), format!("{stem}/__init__.py")]
}

/// The files that an entry point or, if that is empty, `package.json` names.
pub fn declared(entry_point: &str, package_json: Option<&Path>) -> Vec<String> {
    if !entry_point.is_empty() {
        let module = entry_point
            .rsplit_once('.')
            .map_or("main", |(module, _)| module);
        let stem = entry_point.split('.').next().unwrap_or_default();
        return script(stem).chain(python_module(module)).collect();
    }
    let Some(main) = package_json.and_then(main_of) else {
        return Vec::new();
    };
    let mut files = vec![main.clone()];
    files.extend(script(&main));
    files.extend(script(&format!("{main}/index")));
    files
}

fn main_of(package_json: &Path) -> Option<String> {
    let package: Value = serde_json::from_str(&text::read(package_json).ok()?).ok()?;
    package["main"].as_str().map(str::to_owned)
}

fn is_source(name: &str) -> bool {
    name.ends_with(".py") || SCRIPT_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// Where the handler may be if nothing names it. `top` has the names at the top of the archive.
pub fn usual<'a>(top: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut files = python_module("main").to_vec();
    files.extend(script("index"));
    files.extend(script("main"));
    let sources: Vec<_> = top.filter(|name| is_source(name)).collect();
    if let [only] = sources[..] {
        files.push(only.to_owned());
    }
    files
}
