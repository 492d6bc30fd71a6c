//! Reads the file or folder that is to be deployed, and what can be told from it.

use std::{collections::BTreeSet, path::Path};

use anyhow::{Context, ensure};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::{
    cli::{code::Code, output::note},
    support::{pack::Listing, text},
};

const IGNORE_FILE: &str = ".fissileignore";
const CLUTTER: &str = ".git .hg .svn __pycache__ .mypy_cache .pytest_cache .ruff_cache .DS_Store ._* Thumbs.db";
/// Local secrets and what was installed for this machine. The user is told that they are left out.
const LOCAL: &str = ".env .env.* /.venv /venv";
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

/// Whether this is the usual name of some language's Environment.
pub fn names_a_language(environment: &str) -> bool {
    MANIFESTS.iter().any(|(_, names)| names.contains(&environment))
}

/// The language of all the files that have one.
fn sole_language<'a>(files: impl Iterator<Item = &'a str>) -> Option<&'static [&'static str]> {
    let mut languages = files.filter_map(environments).collect::<BTreeSet<_>>().into_iter();
    languages.next().filter(|_| languages.next().is_none())
}

/// One that lists nothing needs no builder and no store.
fn lists_something(manifest: &Path) -> anyhow::Result<bool> {
    Ok(match manifest.file_name().and_then(|name| name.to_str()) {
        _ if !manifest.exists() => false,
        Some("requirements.txt") => text::read(manifest)?
            .split(['\r', '\n'])
            .any(|line| !line.trim().is_empty() && !line.trim().starts_with('#')),
        Some("package.json") => {
            let about: serde_json::Value =
                serde_json::from_str(&text::read(manifest)?).with_context(|| manifest.display().to_string())?;
            about["dependencies"].as_object().is_some_and(|all| !all.is_empty())
                || about["scripts"]["build"].is_string()
        }
        _ => true,
    })
}

fn skipped(folder: &Path, building: bool) -> anyhow::Result<Gitignore> {
    let (mut rules, own) = (GitignoreBuilder::new(folder), folder.join(IGNORE_FILE));
    let local: Vec<_> = LOCAL.split(' ').chain(building.then_some("/node_modules")).collect();
    let own = if own.exists() { text::read(&own)? } else { String::new() };
    for line in CLUTTER.split(' ').chain([IGNORE_FILE]).chain(local.iter().copied()).chain(own.split(['\r', '\n'])) {
        rules.add_line(None, line).context(IGNORE_FILE)?;
    }
    let rules = rules.build()?;
    for entry in std::fs::read_dir(folder).with_context(|| format!("reading {}", folder.display()))?.flatten() {
        let rule = rules.matched(entry.path(), entry.path().is_dir());
        if rule.inner().is_some_and(|rule| local.contains(&rule.original())) {
            note(format!("leaving out {0}; `!/{0}` in {IGNORE_FILE} keeps it", entry.file_name().display()));
        }
    }
    Ok(rules)
}

impl Source {
    /// `build` overrules what the files suggest.
    pub fn read(path: &Path, build: Option<bool>) -> anyhow::Result<Self> {
        if !path.is_dir() {
            let (code, name) = (Code::of_file(path)?, path.file_name().unwrap_or_default().to_string_lossy());
            let needs_build = build.unwrap_or(name.ends_with(".go"));
            if build.is_none() && name.ends_with(".zip") {
                note("a zip runs as it is; --build installs its dependencies");
            }
            let text =
                code.literal.clone().filter(|bytes| bytes.len() <= 128 << 10 && !needs_build && !bytes.contains(&0));
            let (text, environments) =
                (text.and_then(|bytes| String::from_utf8(bytes).ok()), environments(&name).unwrap_or_default());
            return Ok(Self { code, needs_build, environments, entry_point: None, text });
        }
        let mut needs_build = build.unwrap_or_default();
        for (name, _) in MANIFESTS.iter().filter(|_| build.is_none()) {
            needs_build |= lists_something(&path.join(name))?;
        }
        if build.is_none() && !needs_build && path.join("pyproject.toml").exists() {
            note("pyproject.toml is not read; list any dependencies in requirements.txt");
        }
        let mut listing = Listing::default();
        listing.add(path, "", &skipped(path, needs_build)?)?;
        ensure!(listing.0.keys().any(|name| !name.ends_with('/')), "{} has no file to deploy", path.display());
        let top: Vec<_> = listing.0.keys().map(String::as_str).filter(|name| !name.contains('/')).collect();
        let manifests = MANIFESTS.iter().map(|(name, _)| *name).filter(|name| top.contains(name));
        let environments = sole_language(manifests).or_else(|| sole_language(top.iter().copied())).unwrap_or_default();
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
        let messy = [
            ("app.py", "x"),
            (".env.local", "KEY=1"),
            (".hg/HEAD", "h"),
            ("__pycache__/a.pyc", "c"),
            ("notes.md", "n"),
        ];
        let messy = read(&[&messy[..], &[(IGNORE_FILE, "\u{feff}*.md\r\n")]].concat());
        assert_eq!(messy.code.sha256, read(&[("app.py", "x")]).code.sha256);
        assert_eq!((messy.entry_point.as_deref(), messy.environments), (Some("app.main"), &["python"][..]));
    }

    #[test]
    fn the_language_is_guessed_only_where_it_is_clear() {
        assert_eq!(read(&[("main.py", "x"), ("page.js", "y"), ("requirements.txt", "")]).environments, ["python"]);
        assert!(read(&[("main.py", "x"), ("page.js", "y")]).environments.is_empty());
        assert!(read(&[("requirements.txt", ""), ("package.json", "{}")]).environments.is_empty());
    }

    #[test]
    fn only_dependencies_ask_for_a_build() {
        for (name, content, expected) in [
            ("requirements.txt", "\u{feff}# none yet\r\n\r\n", false),
            ("requirements.txt", "# old Mac\rpillow", true),
            ("package.json", r#"{"type": "module"}"#, false),
            ("package.json", r#"{"dependencies": {"a": "1"}}"#, true),
        ] {
            assert_eq!(read(&[(name, content)]).needs_build, expected, "{content}");
        }
    }
}
