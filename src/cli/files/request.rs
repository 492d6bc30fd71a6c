//! What to gather, and the result.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Context;

use super::logins::Settings;
use crate::support::pack::Listing;

/// What becomes of the archive.
#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Built,
    /// It runs as it is, and has no dependencies.
    Plain,
    /// It runs as it is, with whatever is installed in it.
    Bundled,
}

/// A file or folder that goes at the top of the archive, under its own name.
pub struct Top {
    pub path: PathBuf,
    /// The folder that the user named, in which this was found. It is the path itself if the user
    /// named that.
    pub base: PathBuf,
}

/// Paths are absolute, and their folders are resolved.
pub struct Request<'a> {
    /// The folder that holds `.fissileignore`, and that links may not leave.
    pub root: &'a Path,
    pub tops: Vec<Top>,
    /// Left out without a word, with all below them.
    pub excluded: &'a [PathBuf],
    /// Of the functions that run the code. An empty one stands for the runtime's default.
    pub entry_points: &'a [String],
    pub purpose: Use,
}

#[derive(Default)]
pub struct Gathered {
    pub listing: Listing,
    pub settings: Settings,
    /// What the user should know of the choice.
    pub notes: Vec<String>,
}

/// The contents of a folder, as the tops of an archive.
pub fn contents(folder: &Path) -> anyhow::Result<Vec<Top>> {
    let listed =
        fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> =
        listed.with_context(|| format!("reading {}", folder.display()))?;
    paths.sort();
    Ok(paths
        .into_iter()
        .map(|path| Top {
            path,
            base: folder.to_owned(),
        })
        .collect())
}
