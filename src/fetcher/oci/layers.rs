//! Lays an image's layers over each other, keeping one folder of them. The limits are those of a
//! zip.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Seek},
    path::PathBuf,
};

use anyhow::{Context, bail, ensure};
use flate2::bufread::MultiGzDecoder;
use tar::{Archive, EntryType};

use crate::support::archive::{self, EXECUTABLE, Error, LIMITS, Limits, MAX_DEPTH, READABLE};

const WHITEOUT: &str = ".wh.";
const OPAQUE: &str = ".wh..opq";
/// What tar's headers and padding may add to the size of a layer's files.
const MAX_TAR_OVERHEAD_BYTES: u64 = 256 << 20;

pub struct Tree {
    root: PathBuf,
    sub_path: Vec<String>,
    /// Symbolic links are made last, so that nothing is written through one.
    links: BTreeMap<Vec<String>, PathBuf>,
    /// What is left of the limits.
    remaining: Limits,
}

fn open(mut layer: &File, limit: u64) -> anyhow::Result<Archive<impl Read>> {
    layer.rewind()?;
    let mut bytes = BufReader::with_capacity(archive::READ_BUFFER_BYTES, layer);
    let bytes: Box<dyn Read> = match bytes.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(bytes)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => bail!("a layer is compressed with zstd; push it with gzip"),
        _ => Box::new(bytes),
    };
    Ok(Archive::new(bytes.take(limit)))
}

fn parts(name: &[u8]) -> anyhow::Result<Vec<String>> {
    let name = str::from_utf8(name).context("a layer has a name that is not UTF-8")?;
    let parts = archive::parts(name.trim_start_matches('/'))?;
    ensure!(parts.len() <= MAX_DEPTH, Error::TooDeep);
    Ok(parts.into_iter().map(str::to_owned).collect())
}

impl Tree {
    pub fn create(root: PathBuf, sub_path: &str) -> anyhow::Result<Self> {
        archive::empty_folder(&root)?;
        Ok(Self {
            root,
            sub_path: parts(sub_path.as_bytes())?,
            links: BTreeMap::new(),
            remaining: LIMITS,
        })
    }

    fn path(&self, inner: &[String]) -> PathBuf {
        inner
            .iter()
            .fold(self.root.clone(), |path, part| path.join(part))
    }

    fn folders(&self, inner: &[String]) -> io::Result<PathBuf> {
        archive::folders(
            &self.root,
            &inner.iter().map(String::as_str).collect::<Vec<_>>(),
        )
    }

    fn remove(&mut self, inner: &[String]) -> io::Result<()> {
        let below: Vec<_> = self
            .links
            .range(inner.to_vec()..)
            .map(|(link, _)| link)
            .take_while(|link| link.starts_with(inner))
            .cloned()
            .collect();
        for link in &below {
            self.links.remove(link);
        }
        match self.path(inner) {
            root if inner.is_empty() => archive::empty_folder(&root),
            path if path.is_dir() => fs::remove_dir_all(path),
            path if path.exists() => fs::remove_file(path),
            _ => Ok(()),
        }
    }

    /// A whiteout hides only what lower layers hold, wherever it stands in its own, so they all go
    /// first.
    pub fn apply(&mut self, layer: File) -> anyhow::Result<()> {
        let limit = self.remaining.bytes + MAX_TAR_OVERHEAD_BYTES;
        self.apply_whiteouts(&layer, limit)?;
        self.place_entries(&layer, limit)
    }

    /// This first pass also counts the layer against the limits, before any of it is written.
    fn apply_whiteouts(&mut self, layer: &File, limit: u64) -> anyhow::Result<()> {
        for entry in open(layer, limit)?.entries()? {
            let entry = entry.context("a layer is not a tar file")?;
            self.remaining.bytes = self
                .remaining
                .bytes
                .checked_sub(entry.size())
                .ok_or(Error::TooLarge(LIMITS.bytes))?;
            self.remaining.entries = self
                .remaining
                .entries
                .checked_sub(1)
                .ok_or(Error::TooMany(LIMITS.entries))?;
            let mut name = parts(&entry.path_bytes())?;
            let last = name.pop().unwrap_or_default();
            match last.strip_prefix(WHITEOUT) {
                Some(OPAQUE) => {}
                None | Some("" | "." | "..") => continue,
                Some(hidden) => name.push(hidden.to_owned()),
            }
            if self.sub_path.starts_with(&name) || name.starts_with(&self.sub_path) {
                self.remove(name.get(self.sub_path.len()..).unwrap_or_default())?;
            }
        }
        Ok(())
    }

    fn place_entries(&mut self, layer: &File, limit: u64) -> anyhow::Result<()> {
        for entry in open(layer, limit)?.entries()? {
            let mut entry = entry?;
            let name = parts(&entry.path_bytes())?;
            if let Some(inner @ [.., last]) = name.strip_prefix(&*self.sub_path)
                && !last.starts_with(WHITEOUT)
            {
                self.place(inner, &mut entry)
                    .with_context(|| format!("unpacking {:?}", name.join("/")))?;
            }
        }
        Ok(())
    }

    fn place(&mut self, inner: &[String], entry: &mut tar::Entry<impl Read>) -> anyhow::Result<()> {
        let kind = entry.header().entry_type();
        if !(kind.is_dir() && self.path(inner).is_dir()) {
            self.remove(inner)?;
        }
        match kind {
            EntryType::Directory => {
                self.folders(inner)?;
            }
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let mode = if entry.header().mode()? & 0o111 == 0 {
                    READABLE
                } else {
                    EXECUTABLE
                };
                io::copy(
                    entry,
                    &mut archive::create(&self.root, &inner.join("/"), mode)?,
                )?;
            }
            EntryType::Symlink => {
                let target = entry.link_name()?.unwrap_or_default();
                self.links.insert(inner.to_vec(), target.into());
            }
            EntryType::Link => {
                let original = parts(&entry.link_name_bytes().unwrap_or_default())?;
                let original = original
                    .strip_prefix(&*self.sub_path)
                    .context("it is a hard link out of oci.subPath")?;
                self.folders(&inner[..inner.len() - 1])?;
                fs::hard_link(self.path(original), self.path(inner))?;
            }
            // Devices and pipes are no code.
            _ => {}
        }
        Ok(())
    }

    pub fn finish(self) -> anyhow::Result<()> {
        for link in self.links.keys() {
            self.folders(&link[..link.len() - 1])?;
        }
        for (link, target) in &self.links {
            std::os::unix::fs::symlink(target, self.path(link))
                .with_context(|| format!("linking {:?}", link.join("/")))?;
        }
        ensure!(
            fs::read_dir(&self.root)?.next().is_some(),
            "it has no file under /{}; check oci.subPath",
            self.sub_path.join("/")
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `a/` is a folder, `a->b` a link, and anything else a file that holds its own name.
    fn layer(entries: &[&str]) -> File {
        let mut tar = tar::Builder::new(tempfile::tempfile().unwrap());
        for entry in entries {
            let (name, target) = entry.split_once("->").unwrap_or((entry, ""));
            let mut header = tar::Header::new_old();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
            let (kind, content) = match name {
                _ if !target.is_empty() => (EntryType::Symlink, ""),
                _ if name.ends_with('/') => (EntryType::Directory, ""),
                _ => (EntryType::Regular, name),
            };
            header.set_entry_type(kind);
            header.set_size(content.len() as u64);
            header.set_mode(0o600);
            header.set_cksum();
            tar.append(&header, content.as_bytes()).unwrap();
        }
        tar.into_inner().unwrap()
    }

    fn unpack(
        folder: &tempfile::TempDir,
        sub_path: &str,
        layers: &[&[&str]],
    ) -> anyhow::Result<Vec<String>> {
        let root = folder.path().join("out");
        let mut tree = Tree::create(root.clone(), sub_path)?;
        for entries in layers {
            tree.apply(layer(entries))?;
        }
        tree.finish()?;
        let found = glob::glob(&format!("{}/**/*", root.display()))?
            .flatten()
            .filter(|path| path.is_file());
        Ok(found
            .map(|path| path.strip_prefix(&root).unwrap().display().to_string())
            .collect())
    }

    #[test]
    fn later_layers_replace_and_hide_and_only_the_sub_path_is_kept() {
        let lower: &[&str] = &[
            "etc/passwd",
            "app/",
            "app/gone",
            "app/lib/old",
            "app/kept",
            "app/dir/x",
        ];
        let upper: &[&str] = &[
            "./app/.wh.gone",
            "app/lib/new",
            "app/lib/.wh..wh..opq",
            "app/dir",
            "/app/link->kept",
        ];
        let mut files = unpack(&tempfile::tempdir().unwrap(), "app", &[lower, upper]).unwrap();
        files.sort();
        assert_eq!(files, ["dir", "kept", "lib/new", "link"]);
    }

    #[test]
    fn nothing_is_written_or_removed_outside() {
        for entries in [
            &["../escaped"][..],
            &["up->..", "up/escaped"],
            &["up->..", "up/escaped->x"],
            &[".wh...", "up->..", "up/.wh.safe"],
        ] {
            let folder = tempfile::tempdir().unwrap();
            fs::write(folder.path().join("safe"), "").unwrap();
            let _ = unpack(&folder, "", &[entries, entries]);
            assert!(folder.path().join("safe").exists(), "{entries:?}");
            assert_eq!(fs::read_dir(&folder).unwrap().count(), 2, "{entries:?}");
        }
    }

    #[test]
    fn a_wrong_sub_path_is_named() {
        let error = unpack(&tempfile::tempdir().unwrap(), "code", &[&["app/main.py"]]).unwrap_err();
        assert!(error.to_string().contains("no file under /code"), "{error}");
    }
}
