//! ArchiveUploadSpec: which local files an `archive://` stands for.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use glob::Pattern;
use ignore::gitignore::Gitignore;
use serde::Deserialize;

use crate::{cli::code::Code, support::pack::Listing};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct UploadSpec {
    pub name: String,
    include: Vec<String>,
    exclude: Vec<String>,
    rootdir: String,
}

/// Specs that were written on Windows have backslashes.
fn matches(root: &Path, pattern: &str) -> anyhow::Result<Vec<PathBuf>> {
    let pattern = pattern.replace('\\', "/");
    let whole = Path::new(&Pattern::escape(&root.to_string_lossy())).join(&pattern);
    let found = glob::glob(&whole.to_string_lossy()).with_context(|| format!("the pattern {pattern:?}"))?;
    // A match that ends in `.` or `..` has no name of its own until it is resolved.
    Ok(found
        .map(|path| {
            path.map(|path| if path.file_name().is_some() { path } else { path.canonicalize().unwrap_or(path) })
        })
        .collect::<Result<_, _>>()?)
}

impl UploadSpec {
    /// As in Fission: one file stays as it is, and anything else is zipped with each match at the top.
    pub fn pack(&self, parent: &Path, warnings: &mut Vec<String>) -> anyhow::Result<Code> {
        let (root, mut included, mut excluded) = (parent.join(&self.rootdir), Vec::new(), Vec::new());
        for pattern in &self.exclude {
            excluded.extend(matches(&root, pattern)?);
        }
        let is_kept = |path: &PathBuf| !excluded.iter().any(|excluded| path.starts_with(excluded));
        for pattern in &self.include {
            let found = matches(&root, pattern)?;
            warnings.extend(found.is_empty().then(|| format!("archive {:?}: nothing matches {pattern:?}", self.name)));
            included.extend(found.into_iter().filter(is_kept));
        }
        included.sort();
        included.dedup();
        match &included[..] {
            [] => bail!("nothing in {} matches {:?}; make those files first", root.display(), self.include),
            [only] if only.is_file() => Code::of_file(only),
            all => {
                let mut listing = Listing::default();
                all.iter().try_for_each(|path| {
                    listing.add(path, &path.file_name().unwrap_or_default().to_string_lossy(), &Gitignore::empty())
                })?;
                listing.0.retain(|_, path| is_kept(path));
                Code::of_files(&listing)
            }
        }
    }
}
