//! Reads the file or folder that is to be deployed, and what can be told from it.

use std::path::Path;

use anyhow::{Context, ensure};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::{
    cli::{code::Code, output::note},
    support::{pack::Listing, text},
};

const IGNORE_FILE: &str = ".fissileignore";
const CLUTTER: [&str; 6] = [".git", "__pycache__", ".DS_Store", "._*", "Thumbs.db", IGNORE_FILE];
/// Local secrets and what was installed for this machine. The user is told that they are left out.
const LOCAL: [&str; 3] = [".env", ".venv", "venv"];
/// A file that lists dependencies, and the usual names of an Environment that installs them.
const MANIFESTS: [(&str, &[&str]); 7] = [
    ("requirements.txt", &["python"]),
    ("package.json", &["node", "nodejs"]),
    ("go.mod", &["go"]),
    ("pom.xml", &["jvm", "java"]),
    ("Cargo.toml", &["rust"]),
    ("Gemfile", &["ruby"]),
    ("composer.json", &["php"]),
];

pub struct Source {
    pub code: Code,
    pub needs_build: bool,
    /// The names that its Environment is likely to have.
    pub environments: &'static [&'static str],
    /// Where the runtime's default would not find the handler.
    pub entry_point: Option<String>,
    /// The one file, if it can stand in a manifest as text.
    pub text: Option<String>,
}

fn environments(file: &str) -> Option<&'static [&'static str]> {
    let manifest = match file.rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
        "py" => "requirements.txt",
        "js" | "mjs" | "cjs" => "package.json",
        "go" => "go.mod",
        _ => file,
    };
    MANIFESTS.iter().find(|(name, _)| *name == manifest).map(|(_, names)| *names)
}

/// One that lists nothing needs no builder and no store.
fn lists_something(manifest: &Path) -> bool {
    let content = text::read(manifest).unwrap_or_default();
    match manifest.extension().and_then(|extension| extension.to_str()) {
        Some("txt") => content.lines().any(|line| !line.trim().is_empty() && !line.trim().starts_with('#')),
        _ if manifest.ends_with("package.json") => {
            serde_json::from_str(&content).map_or(manifest.exists(), |it: serde_json::Value| {
                it["dependencies"].as_object().is_some_and(|all| !all.is_empty()) || it["scripts"]["build"].is_string()
            })
        }
        _ => manifest.exists(),
    }
}

fn skipped(folder: &Path, building: bool) -> anyhow::Result<Gitignore> {
    let (mut rules, own) = (GitignoreBuilder::new(folder), folder.join(IGNORE_FILE));
    let local: Vec<_> = LOCAL.into_iter().chain(building.then_some("node_modules")).collect();
    let own = if own.exists() { text::read(&own)? } else { String::new() };
    let lines = CLUTTER.map(str::to_owned).into_iter().chain(local.iter().map(|name| format!("/{name}")));
    for line in lines.chain(own.lines().map(str::to_owned)) {
        rules.add_line(None, &line).context(IGNORE_FILE)?;
    }
    let rules = rules.build()?;
    let left_out =
        |name: &&str| folder.join(name).exists() && rules.matched(name, folder.join(name).is_dir()).is_ignore();
    for name in local.into_iter().filter(left_out) {
        note(format!("leaving out {name}; `!/{name}` in {IGNORE_FILE} keeps it"));
    }
    Ok(rules)
}

impl Source {
    /// `build` overrules what the files suggest.
    pub fn read(path: &Path, build: Option<bool>) -> anyhow::Result<Self> {
        if !path.is_dir() {
            let (code, name) = (Code::of_file(path)?, path.file_name().unwrap_or_default().to_string_lossy());
            let needs_build = build.unwrap_or(name.ends_with(".go"));
            let text =
                code.literal.clone().filter(|bytes| bytes.len() <= 128 << 10 && !needs_build && !bytes.contains(&0));
            let (text, environments) =
                (text.and_then(|bytes| String::from_utf8(bytes).ok()), environments(&name).unwrap_or_default());
            return Ok(Self { code, needs_build, environments, entry_point: None, text });
        }
        let needs_build = build.unwrap_or_else(|| MANIFESTS.iter().any(|(name, _)| lists_something(&path.join(name))));
        let mut listing = Listing::default();
        listing.add(path, "", &skipped(path, needs_build)?)?;
        ensure!(listing.0.keys().any(|name| !name.ends_with('/')), "{} has no file to deploy", path.display());
        let top: Vec<_> = listing.0.keys().filter(|name| !name.contains('/')).collect();
        let manifests = top.iter().filter(|name| MANIFESTS.iter().any(|(manifest, _)| manifest == *name));
        let environments = manifests.chain(&top).find_map(|name| environments(name)).unwrap_or_default();
        let entry_point = match top.iter().filter_map(|name| name.strip_suffix(".py")).collect::<Vec<_>>()[..] {
            [only] if only != "main" && environments == ["python"] => Some(format!("{only}.main")),
            _ => None,
        };
        Ok(Self { code: Code::of_files(&listing)?, needs_build, environments, entry_point, text: None })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(files: &[(&str, &str)]) -> Source {
        let folder = tempfile::tempdir().unwrap();
        for (name, content) in files {
            std::fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
            std::fs::write(folder.path().join(name), content).unwrap();
        }
        Source::read(folder.path(), None).unwrap()
    }

    #[test]
    fn clutter_secrets_and_ignored_files_change_nothing() {
        let messy =
            [("app.py", "x"), (".env", "KEY=1"), (".git/HEAD", "h"), ("__pycache__/a.pyc", "c"), ("notes.md", "n")];
        let messy = read(&[&messy[..], &[(IGNORE_FILE, "\u{feff}*.md\r\n")]].concat());
        assert_eq!(messy.code.sha256, read(&[("app.py", "x")]).code.sha256);
        assert_eq!((messy.entry_point.as_deref(), messy.environments), (Some("app.main"), &["python"][..]));
    }

    #[test]
    fn only_dependencies_ask_for_a_build() {
        for (name, content, expected) in [
            ("requirements.txt", "\u{feff}# none yet\r\n\r\n", false),
            ("requirements.txt", "pillow", true),
            ("package.json", r#"{"type": "module"}"#, false),
            ("package.json", r#"{"dependencies": {"a": "1"}}"#, true),
        ] {
            assert_eq!(read(&[(name, content)]).needs_build, expected, "{content}");
        }
    }
}
