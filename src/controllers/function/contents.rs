//! The content of a function's Secrets and ConfigMaps.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{memo::Inputs, references, resolution::Unresolved, view::View};
use crate::{
    api::{Function, common::Problem, function::Executor, reason::Reason},
    protocol::fetcher::{Blob, File, MAX_FILE_BYTES},
    queries::sources::{Content, Lookup, Source, SourceKind},
    support::kubernetes::Key,
    workload::pod::policy::keep_keys_private,
};

/// An allowance for the path and the framing of each file in an assignment.
const FILE_OVERHEAD: usize = 300;
/// The keys under which a pull secret may hold a Docker configuration.
const DOCKER_KEYS: [&str; 2] = [".dockerconfigjson", ".dockercfg"];

pub type Contents = BTreeMap<Source, Content>;

pub fn of(function: &Function, view: &View) -> Result<Contents, Unresolved> {
    let mut found = Contents::new();
    let mut unread = Vec::new();
    for (source, optional) in references::named_sources(function) {
        let Key { namespace, name } = &source.key;
        keep_keys_private(&json!(name), namespace, &view.settings.namespace)?;
        match view.sources.look_up(&source) {
            Lookup::Missing if optional => {}
            Lookup::Missing => {
                return Err(source.not_found().into());
            }
            Lookup::Unread => unread.push(source),
            Lookup::Found(content) => {
                found.insert(source, content);
            }
        }
    }
    if !unread.is_empty() {
        return Err(Unresolved::Unread(unread));
    }
    check_size(function, &found)?;
    Ok(found)
}

fn check_size(function: &Function, contents: &Contents) -> Result<(), Problem> {
    // A pool pod is sent its variables too.
    let sent: Vec<Source> = if function.spec.executor() == Executor::Poolmgr {
        references::named_sources(function)
            .into_iter()
            .map(|(source, _)| source)
            .collect()
    } else {
        references::mounts(function)
            .into_iter()
            .map(|(source, _)| source)
            .collect()
    };
    let bytes: usize = sent
        .iter()
        .filter_map(|source| contents.get(source))
        .flat_map(|content| content.iter())
        .map(|(name, value)| name.len() + value.0.len() + FILE_OVERHEAD)
        .sum();
    if bytes > MAX_FILE_BYTES {
        let message = format!(
            "the function's Secrets and ConfigMaps take {bytes} bytes, \
             over the limit of {MAX_FILE_BYTES}"
        );
        return Err(Problem::new(Reason::InvalidMounts, message));
    }
    Ok(())
}

/// The files of the mounts of one kind, by path.
pub fn files(
    function: &Function,
    kind: SourceKind,
    contents: &Contents,
) -> Result<Vec<File>, Problem> {
    let mut files = Vec::new();
    let mut folders = BTreeMap::new();
    for (source, mount) in references::mounts(function) {
        if source.kind != kind {
            continue;
        }
        let folder = mount.folder(&source.key.namespace);
        match folders.insert(folder.clone(), &mount.name) {
            Some(other) if *other == mount.name => continue,
            Some(other) => {
                let message = format!(
                    "{kind:?}s {other:?} and {:?} share the folder {folder:?}; change a mountPath",
                    mount.name
                );
                return Err(Problem::new(Reason::InvalidMounts, message));
            }
            None => {}
        }
        if let Some(entries) = contents.get(&source) {
            files.extend(entries.iter().map(|(name, content)| File {
                path: format!("{folder}/{name}"),
                content: content.clone(),
            }));
        }
    }
    files.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(files)
}

pub struct PullSecret {
    pub name: String,
    /// The key that holds the Docker configuration.
    pub key: &'static str,
    pub config: Blob,
}

pub fn pull_secrets(
    function: &Key,
    names: &[String],
    view: &View,
) -> Result<Vec<PullSecret>, Unresolved> {
    let names: BTreeSet<_> = names.iter().collect();
    names
        .into_iter()
        .map(|name| pull_secret(function.sibling(name), view))
        .collect()
}

fn pull_secret(secret: Key, view: &View) -> Result<PullSecret, Unresolved> {
    let name = secret.name.clone();
    let content = view.sources.require(Source {
        kind: SourceKind::Secret,
        key: secret,
    })?;
    for key in DOCKER_KEYS {
        if let Some(config) = content.get(key).cloned() {
            return Ok(PullSecret { name, key, config });
        }
    }
    let message = format!(
        "Secret {name:?} is no pull secret; make it with `kubectl create secret docker-registry`"
    );
    Err(Problem::new(Reason::PackageNotReady, message).into())
}

/// A hash of the present content of the function's Secrets. `None` while one has yet to be read.
pub fn secrets_hash(function: &Function, view: &View) -> Option<String> {
    hash(function, SourceKind::Secret, view)
}

/// The same, for either kind.
pub fn hash(function: &Function, kind: SourceKind, view: &View) -> Option<String> {
    let mut found = Contents::new();
    for source in references::sources(function) {
        if source.kind != kind {
            continue;
        }
        match view.sources.look_up(&source) {
            Lookup::Unread => return None,
            Lookup::Missing => {}
            Lookup::Found(content) => {
                found.insert(source, content);
            }
        }
    }
    let inputs = Inputs::new("contents", function, &Value::Null).reading(&found);
    Some(view.hashes.get_or(function, inputs, || {
        let by_name: Vec<_> = found
            .iter()
            .map(|(source, content)| (&source.key.name, content))
            .collect();
        view.settings.sign(&json!(by_name))
    }))
}
