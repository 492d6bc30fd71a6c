//! Zips files. The same names and contents give the same bytes, whenever and wherever they were saved.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufWriter, Seek, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use ignore::{WalkBuilder, gitignore::Gitignore};
use zip::{DateTime, ZipWriter, write::SimpleFileOptions};

use super::archive::{EXECUTABLE, LIMITS, READABLE};

/// Files by their names in the zip. A folder's name ends in a slash.
#[derive(Default)]
pub struct Listing(pub BTreeMap<String, PathBuf>);

impl Listing {
    /// Adds a file or folder under `name`, which is empty to put a folder's contents at the top. Links are followed.
    pub fn add(&mut self, path: &Path, name: &str, skip: &Gitignore) -> anyhow::Result<()> {
        let skipped = skip.clone();
        let wanted = move |path: &Path| !skipped.matched(path, path.is_dir()).is_ignore();
        let mut walk = WalkBuilder::new(path);
        walk.standard_filters(false).follow_links(true).filter_entry(move |entry| wanted(entry.path()));
        for entry in walk.build() {
            let entry = match entry {
                // A link to nothing fails before it is filtered.
                Err(ignore::Error::WithPath { path, .. }) if skip.matched(&path, false).is_ignore() => continue,
                entry => entry?,
            };
            let inner = Path::new(name).join(entry.path().strip_prefix(path)?);
            let inner =
                inner.to_str().with_context(|| format!("the name of {} is not UTF-8", entry.path().display()))?;
            let inner = match entry.file_type() {
                _ if inner.is_empty() => continue,
                _ if inner.contains('\\') => bail!("the name of {} has a backslash; rename it", entry.path().display()),
                Some(kind) if kind.is_dir() => format!("{}/", inner.trim_end_matches('/')),
                Some(kind) if kind.is_file() => inner.trim_end_matches('/').to_owned(),
                _ => bail!("{} is neither a file nor a folder", entry.path().display()),
            };
            match self.0.insert(inner.clone(), entry.path().to_owned()) {
                Some(other) if other != entry.path() && !inner.ends_with('/') => {
                    bail!("{} and {} would both be {inner:?} in the archive", other.display(), entry.path().display())
                }
                _ if self.0.len() > LIMITS.entries => bail!("there are more than {} files", LIMITS.entries),
                _ => {}
            }
        }
        Ok(())
    }

    /// `level` is Deflate's, from 1 (fast) to 9 (small).
    pub fn zip(&self, into: &File, level: i64) -> anyhow::Result<()> {
        let mut zip = ZipWriter::new(BufWriter::with_capacity(256 << 10, into));
        let options = SimpleFileOptions::default().last_modified_time(DateTime::default()).unix_permissions(EXECUTABLE);
        let mut room = LIMITS.bytes;
        for (name, path) in &self.0 {
            if name.ends_with('/') {
                zip.add_directory(name, options)?;
                continue;
            }
            let mut file = File::open(path).with_context(|| format!("reading {}", path.display()))?;
            let facts = file.metadata()?;
            room =
                room.checked_sub(facts.len()).with_context(|| format!("the files take over {} bytes", LIMITS.bytes))?;
            let mode = if facts.permissions().mode() & 0o111 == 0 { READABLE } else { EXECUTABLE };
            zip.start_file(name, options.unix_permissions(mode).compression_level(Some(level)))?;
            io::copy(&mut file, &mut zip).with_context(|| format!("zipping {}", path.display()))?;
        }
        let mut written = zip.finish()?;
        written.flush()?;
        Ok(written.rewind()?)
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, io::Read, os::unix::fs::symlink};

    use super::*;
    use crate::support::archive::unzip;

    fn zipped(folder: &Path) -> anyhow::Result<Vec<u8>> {
        let (mut listing, mut file, mut bytes) = (Listing::default(), tempfile::tempfile()?, Vec::new());
        listing.add(folder, "", &Gitignore::empty())?;
        listing.zip(&file, 6)?;
        file.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    #[test]
    fn a_folder_comes_back_whole_and_zips_alike_each_time() {
        let (from, to) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        fs::create_dir_all(from.path().join("a b/empty")).unwrap();
        fs::write(from.path().join("a b/é.sh"), "run").unwrap();
        fs::set_permissions(from.path().join("a b/é.sh"), fs::Permissions::from_mode(0o700)).unwrap();
        symlink("a b/é.sh", from.path().join(".link")).unwrap();
        let first = zipped(from.path()).unwrap();
        File::open(from.path().join("a b/é.sh")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        assert_eq!(first, zipped(from.path()).unwrap());
        let out = to.path().join("out");
        unzip(io::Cursor::new(first), &out, LIMITS).unwrap();
        assert_eq!(fs::read(out.join(".link")).unwrap(), b"run");
        assert_eq!(fs::metadata(out.join("a b/é.sh")).unwrap().permissions().mode() & 0o777, EXECUTABLE);
        assert!(out.join("a b/empty").is_dir());
    }

    #[test]
    fn a_link_to_nothing_or_in_a_circle_is_named() {
        for target in ["nowhere", "."] {
            let folder = tempfile::tempdir().unwrap();
            symlink(target, folder.path().join("culprit")).unwrap();
            assert!(zipped(folder.path()).unwrap_err().to_string().contains("culprit"));
        }
    }
}
