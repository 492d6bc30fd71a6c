//! ArchiveUploadSpec: which local files an `archive://` stands for.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use glob::Pattern;
use serde::Deserialize;

use crate::cli::{
    code::Code,
    files::{self, Gathered, Request, Settings, Top, Use, has_wildcard},
};

pub struct Packed {
    pub code: Code,
    /// For the build alone.
    pub settings: Settings,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct UploadSpec {
    pub name: String,
    include: Vec<String>,
    exclude: Vec<String>,
    rootdir: String,
}

/// Specs that were written on Windows have backslashes.
fn matches(root: &Path, pattern: &str) -> anyhow::Result<Vec<Top>> {
    let pattern = pattern.replace('\\', "/");
    let whole = Path::new(&Pattern::escape(&root.to_string_lossy())).join(&pattern);
    let found =
        glob::glob(&whole.to_string_lossy()).with_context(|| format!("the pattern {pattern:?}"))?;
    let fixed: PathBuf = Path::new(&pattern)
        .iter()
        .take_while(|part| !has_wildcard(&part.to_string_lossy()))
        .collect();
    let named = root.join(fixed);
    let base = named.canonicalize().unwrap_or(named.clone());
    let mut tops = Vec::new();
    for path in found {
        let path = path?;
        if !has_wildcard(&pattern) {
            tops.push(Top {
                path: resolved(&path),
                base: resolved(&path),
            });
            continue;
        }
        match path.strip_prefix(&named) {
            // `.*` also matches `.` and `..`.
            Ok(below) if below.file_name().is_none() => {}
            Ok(below) => tops.push(Top {
                path: base.join(below),
                base: base.clone(),
            }),
            Err(_) => tops.push(Top {
                path: resolved(&path),
                base: base.clone(),
            }),
        }
    }
    Ok(tops)
}

/// With no `.` or `..` in it. A link keeps its own name.
fn resolved(path: &Path) -> PathBuf {
    let whole = match path.parent().zip(path.file_name()) {
        Some((folder, name)) => folder.canonicalize().map(|folder| folder.join(name)),
        None => path.canonicalize(),
    };
    whole.unwrap_or(path.to_owned())
}

impl UploadSpec {
    /// As in Fission: one file stays as it is, and anything else is zipped with each match at the
    /// top.
    pub fn pack(
        &self,
        parent: &Path,
        entry_points: &[String],
        purpose: Use,
        warnings: &mut Vec<String>,
    ) -> anyhow::Result<Packed> {
        let root = parent.join(&self.rootdir);
        let mut excluded = Vec::new();
        for pattern in &self.exclude {
            excluded.extend(matches(&root, pattern)?.into_iter().map(|top| top.path));
        }
        let mut tops = Vec::new();
        for pattern in &self.include {
            let found = matches(&root, pattern)?;
            if found.is_empty() {
                warnings.push(format!(
                    "archive {:?}: nothing matches {pattern:?}",
                    self.name
                ));
            }
            tops.extend(found);
        }
        tops.retain(|top| !excluded.iter().any(|path| top.path.starts_with(path)));
        // Of several patterns that match a path, the one that names it most closely counts.
        tops.sort_by(|a, b| a.path.cmp(&b.path).then(b.base.cmp(&a.base)));
        tops.dedup_by(|a, b| a.path == b.path);
        ensure!(
            !tops.is_empty(),
            "nothing in {} matches {:?}; make those files first",
            root.display(),
            self.include
        );
        let only_file = match &tops[..] {
            [top] if top.path.is_file() => Some(top.path.clone()),
            _ => None,
        };
        let request = Request {
            root: parent,
            tops,
            excluded: &excluded,
            entry_points,
            purpose,
        };
        let Gathered {
            listing,
            settings,
            notes,
        } = files::gather(&request)?;
        ensure!(
            !listing.paths.is_empty(),
            "no file is left: {}",
            notes.join("; ")
        );
        for note in notes {
            warnings.push(format!("archive {:?}: {note}", self.name));
        }
        let code = match only_file {
            Some(file) if listing.rewritten.is_empty() => Code::of_file(&file)?,
            _ => Code::of_files(&listing)?,
        };
        Ok(Packed { code, settings })
    }
}
