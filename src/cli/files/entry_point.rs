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
    let about =
        package_json.and_then(|file| serde_json::from_str::<Value>(&text::read(file).ok()?).ok());
    let Some(main) = about.as_ref().and_then(|about| about["main"].as_str()) else {
        return Vec::new();
    };
    [main.to_owned()]
        .into_iter()
        .chain(script(main))
        .chain(script(&format!("{main}/index")))
        .collect()
}

/// Where the handler may be if nothing names it. `top` has the names at the top of the archive.
pub fn usual<'a>(top: impl Iterator<Item = &'a str>) -> Vec<String> {
    let is_source = |name: &&str| {
        name.ends_with(".py") || SCRIPT_ENDINGS.iter().any(|ending| name.ends_with(ending))
    };
    let sources: Vec<_> = top.filter(is_source).map(str::to_owned).collect();
    let sole = if sources.len() == 1 {
        sources
    } else {
        Vec::new()
    };
    python_module("main")
        .into_iter()
        .chain(script("index"))
        .chain(script("main"))
        .chain(sole)
        .collect()
}
