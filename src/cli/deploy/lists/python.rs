//! The lists that Python's builder reads.

use toml::{Table, Value};

use super::folder::Folder;
use crate::api::text_files::TextFiles;

const REQUIREMENTS: &str = "requirements.txt";
const PROJECT: &str = "pyproject.toml";
const UV_LOCK: &str = "uv.lock";
const POETRY_LOCK: &str = "poetry.lock";
/// The keys of `pyproject.toml` that bear on what is installed.
const INSTALL_KEYS: [&[&str]; 10] = [
    &["project", "dependencies"],
    &["project", "optional-dependencies"],
    &["project", "requires-python"],
    &["dependency-groups"],
    &["tool", "uv"],
    &["tool", "poetry", "dependencies"],
    &["tool", "poetry", "dev-dependencies"],
    &["tool", "poetry", "extras"],
    &["tool", "poetry", "group"],
    &["tool", "poetry", "source"],
];
/// Keys that give a dependency's place on disk, in a project or in a lock file.
const LOCAL_KEYS: [&str; 7] = [
    "path",
    "file",
    "directory",
    "editable",
    "virtual",
    "workspace",
    "members",
];
/// What stands in the place of the project's own.
const ANY_NAME: &str = "function";
const ANY_VERSION: &str = "0";

pub fn lists(folder: &Folder) -> Result<TextFiles, String> {
    let mut files = TextFiles::new();
    if folder.has(REQUIREMENTS) {
        add_requirements(folder, &mut files)?;
    }
    let has_lock = folder.has(UV_LOCK) || folder.has(POETRY_LOCK);
    if has_lock || (folder.has(PROJECT) && files.is_empty()) {
        if !has_lock && let Some(other) = folder.names().find(|name| is_other_lock(name)) {
            return Err(format!("it has a {other}"));
        }
        files.insert(PROJECT.into(), project(folder)?);
    }
    if folder.has(UV_LOCK) {
        files.insert(UV_LOCK.into(), uv_lock(folder)?);
    }
    if folder.has(POETRY_LOCK) {
        refuse_local(POETRY_LOCK, &read_table(folder, POETRY_LOCK)?.into())?;
        files.insert(POETRY_LOCK.into(), folder.read(POETRY_LOCK)?);
    }
    if folder.has("uv.toml") && !files.is_empty() {
        return Err("it has a uv.toml".into());
    }
    Ok(files)
}

/// The builder refuses these rather than install other versions, which it can only if it sees them.
fn is_other_lock(name: &str) -> bool {
    let is_lock = name.ends_with(".lock") && name != "yarn.lock";
    !name.contains('/') && (is_lock || name.starts_with("pylock.") || name == "conda-lock.yml")
}

/// Adds `requirements.txt`, and every file that it includes.
fn add_requirements(folder: &Folder, files: &mut TextFiles) -> Result<(), String> {
    let mut waiting = vec![REQUIREMENTS.to_owned()];
    while let Some(name) = waiting.pop() {
        if files.contains_key(&name) {
            continue;
        }
        let text = folder.read(&name)?;
        for line in text.replace("\\\n", "").lines() {
            match classify(line) {
                Line::Remote => {}
                Line::Includes(path) => waiting.push(
                    beside(&name, path)
                        .ok_or_else(|| format!("{name} includes a file outside the folder"))?,
                ),
                Line::Local => return Err(format!("{name} has a local dependency")),
            }
        }
        files.insert(name, text);
    }
    Ok(())
}

#[derive(Debug, PartialEq)]
pub enum Line<'a> {
    /// It needs no file of the folder.
    Remote,
    Includes(&'a str),
    Local,
}

/// One line of a requirements file. What is in doubt counts as local.
pub fn classify(line: &str) -> Line<'_> {
    let words = line.split_whitespace();
    let words: Vec<_> = words.take_while(|word| !word.starts_with('#')).collect();
    let Some(first) = words.first() else {
        return Line::Remote;
    };
    if !first.starts_with('-') {
        let requirement = words.iter().take_while(|word| !word.starts_with("--"));
        let is_local = requirement.copied().any(is_local_word);
        return if is_local { Line::Local } else { Line::Remote };
    }
    let mut words = words.into_iter();
    while let Some(word) = words.next() {
        let (option, attached) = match word.strip_prefix("--") {
            Some(_) => word.split_once('=').unwrap_or((word, "")),
            None => word.split_at_checked(2).unwrap_or((word, "")),
        };
        let mut value = || match attached {
            "" => words.next().unwrap_or_default(),
            attached => attached,
        };
        match option {
            "-r" | "--requirement" | "-c" | "--constraint" => match value() {
                url if is_remote(url) => {}
                path => return Line::Includes(path),
            },
            "-i" | "--index-url" | "--extra-index-url" | "-f" | "--find-links" => {
                if !is_remote(value()) {
                    return Line::Local;
                }
            }
            "--trusted-host" | "--no-binary" | "--only-binary" | "--use-feature" => {
                value();
            }
            "--pre" | "--prefer-binary" | "--require-hashes" | "--no-index" => {}
            _ => return Line::Local,
        }
    }
    Line::Remote
}

fn is_remote(word: &str) -> bool {
    word.contains("://") && !word.contains("file:")
}

fn is_local_word(word: &str) -> bool {
    let place = word.split([';', '[']).next().unwrap_or(word);
    let is_archive = [".whl", ".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz"]
        .iter()
        .any(|ending| place.ends_with(ending));
    let is_path =
        word.starts_with('.') || word.contains(['/', '\\', '$']) || word.contains("file:");
    (is_archive || is_path) && !is_remote(word)
}

/// The name in the folder of `path`, which is relative to the file `from`.
fn beside(from: &str, path: &str) -> Option<String> {
    if path.starts_with('/') {
        return None;
    }
    let mut parts: Vec<_> = from.split('/').collect();
    parts.pop();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => {
                parts.pop()?;
            }
            name => parts.push(name),
        }
    }
    Some(parts.join("/"))
}

fn read_table(folder: &Folder, name: &str) -> Result<Table, String> {
    toml::from_str(&folder.read(name)?).map_err(|_| format!("{name} is not valid TOML"))
}

fn at<'a>(table: &'a Table, path: &[&str]) -> Option<&'a Value> {
    let (first, rest) = path.split_first()?;
    rest.iter()
        .try_fold(table.get(*first)?, |value, key| value.get(key))
}

fn set(table: &mut Table, path: &[&str], value: Value) {
    match path {
        [] => {}
        [last] => {
            table.insert((*last).into(), value);
        }
        [first, rest @ ..] => {
            let inner = table.entry(*first).or_insert(Table::new().into());
            if let Some(inner) = inner.as_table_mut() {
                set(inner, rest, value);
            }
        }
    }
}

fn project(folder: &Folder) -> Result<String, String> {
    let whole = read_table(folder, PROJECT)?;
    let dynamic = at(&whole, &["project", "dynamic"]).and_then(Value::as_array);
    let is_dynamic = dynamic.is_some_and(|all| all.contains(&"dependencies".into()));
    if is_dynamic && at(&whole, &["tool", "poetry", "dependencies"]).is_none() {
        return Err(format!("{PROJECT} has dynamic dependencies"));
    }
    let mut kept = Table::new();
    for path in INSTALL_KEYS {
        if let Some(value) = at(&whole, path) {
            refuse_local(PROJECT, value)?;
            set(&mut kept, path, value.clone());
        }
    }
    // uv's lock names the project too.
    let own_name = at(&whole, &["project", "name"]).filter(|_| folder.has(UV_LOCK));
    let name = own_name.cloned().unwrap_or(ANY_NAME.into());
    set(&mut kept, &["project", "name"], name);
    set(&mut kept, &["project", "version"], ANY_VERSION.into());
    Ok(kept.to_string())
}

fn uv_lock(folder: &Folder) -> Result<String, String> {
    let mut lock = read_table(folder, UV_LOCK)?;
    let packages = lock.get_mut("package").and_then(Value::as_array_mut);
    for package in packages.into_iter().flatten() {
        let source = package.get("source");
        let place = source.and_then(|it| it.get("virtual").or(it.get("editable")));
        if place.and_then(Value::as_str) != Some(".") {
            refuse_local(UV_LOCK, package)?;
        } else if let Some(project) = package.as_table_mut() {
            project.insert("version".into(), ANY_VERSION.into());
        }
    }
    Ok(lock.to_string())
}

fn refuse_local(name: &str, value: &Value) -> Result<(), String> {
    if is_local(value) {
        return Err(format!("{name} has a local dependency"));
    }
    Ok(())
}

fn is_local(value: &Value) -> bool {
    match value {
        Value::String(text) => match text.split_once('@') {
            Some((_, place)) if is_local_word(place.trim()) && !is_remote(text) => true,
            _ => text.starts_with("file:"),
        },
        Value::Array(items) => items.iter().any(is_local),
        // A file of a release, in Poetry's lock.
        Value::Table(table) if table.contains_key("hash") && table.contains_key("file") => false,
        Value::Table(table) => table.iter().any(|(key, inner)| match key.as_str() {
            "description" => false,
            "type" => matches!(inner.as_str(), Some("file" | "directory")),
            "url" | "registry" => inner.as_str().is_some_and(|url| !is_remote(url)),
            "find-links" => true,
            key => LOCAL_KEYS.contains(&key) || is_local(inner),
        }),
        _ => false,
    }
}
