//! The links through which code finds what is in its layers, with no help from the runtime.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use crate::support::archive;

pub const NODE_MODULES: &str = "node_modules";

/// A scope holds packages, and `.bin` their commands, so several layers may add to either.
fn is_shared(name: &str) -> bool {
    name.starts_with('@') || name == ".bin"
}

/// Whether [`merge_node_modules`] may list this folder of a layer.
pub fn is_merged(path: &str) -> bool {
    match path.split_once('/') {
        None => path == NODE_MODULES,
        Some((top, name)) => top == NODE_MODULES && is_shared(name) && !name.contains('/'),
    }
}

/// Makes `node_modules` in `root`, where Node looks after the code's own folder. Returns its path,
/// unless no layer has one.
pub fn merge_node_modules(layers: &[PathBuf], root: &Path) -> io::Result<Option<PathBuf>> {
    let mut sources: Vec<PathBuf> = layers.iter().map(|it| it.join(NODE_MODULES)).collect();
    sources.retain(|source| source.is_dir());
    if sources.is_empty() {
        return Ok(None);
    }
    merge(&sources, root, NODE_MODULES, is_shared)?;
    Ok(Some(root.join(NODE_MODULES)))
}

/// Makes `name` in `parent` show the entries of all of `sources`. An earlier one wins, except for
/// the entries that `goes_deeper`.
fn merge(
    sources: &[PathBuf],
    parent: &Path,
    name: &str,
    goes_deeper: fn(&str) -> bool,
) -> io::Result<()> {
    if let [only] = sources {
        return link(only, &parent.join(name));
    }
    let merged = archive::folders(parent, &[name])?;
    for (name, paths) in entries(sources)? {
        match name.to_str() {
            Some(name) if goes_deeper(name) && paths.iter().all(|path| path.is_dir()) => {
                merge(&paths, &merged, name, |_| false)?;
            }
            _ => link(&paths[0], &merged.join(name))?,
        }
    }
    Ok(())
}

/// Links each top-level entry of the layers into the code's folder.
pub fn link_top_level(layers: &[PathBuf], code: &Path) -> io::Result<()> {
    for (name, paths) in entries(layers)? {
        link(&paths[0], &code.join(name))?;
    }
    Ok(())
}

/// Each name in any of the folders, with its one or more paths in their order.
fn entries(folders: &[PathBuf]) -> io::Result<BTreeMap<OsString, Vec<PathBuf>>> {
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for folder in folders {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let paths = found.entry(entry.file_name()).or_default();
            paths.push(entry.path());
        }
    }
    Ok(found)
}

/// What is already at `path` stays: the code's own, or the link of an earlier load.
pub fn link(target: &Path, path: &Path) -> io::Result<()> {
    match symlink(target, path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        result => result,
    }
}
