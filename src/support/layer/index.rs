//! What an archive holds, and the rules that make it safe to unpack.

use std::{collections::HashSet, ops::Range};

use anyhow::{Context, ensure};

use super::frame::MAX_FRAME_BYTES;
use crate::support::archive::{Error, Limits, MAX_DEPTH};

/// The number of the folder that holds all others.
pub const ROOT: usize = 0;
/// Bounds the stored index, and also the folders' whole paths, which it leaves out.
pub const MAX_INDEX_BYTES: usize = 16 << 20;

/// The files' contents count as one run of bytes, in the order of `files`.
#[derive(Debug, PartialEq)]
pub struct Index {
    /// Each comes after its parent.
    pub(super) folders: Vec<Folder>,
    pub(super) files: Vec<File>,
    pub(super) links: Vec<Link>,
    /// The part of the contents that each frame holds, in the archive's order.
    pub(super) frames: Vec<Range<u64>>,
    path_bytes: usize,
}

#[derive(Debug, PartialEq)]
pub struct Folder {
    pub parent: usize,
    /// From the root, whose own is empty.
    pub path: Box<str>,
    pub depth: usize,
}

#[derive(Debug, PartialEq)]
pub struct File {
    pub folder: usize,
    pub name: Box<str>,
    pub executable: bool,
    pub content: Range<u64>,
}

#[derive(Debug, PartialEq)]
pub struct Link {
    pub folder: usize,
    pub name: Box<str>,
    pub target: Box<str>,
}

impl Folder {
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    pub fn path_of(&self, name: &str) -> String {
        if self.path.is_empty() {
            name.to_owned()
        } else {
            [&*self.path, name].join("/")
        }
    }
}

impl File {
    pub fn lies_within(&self, frame: &Range<u64>) -> bool {
        frame.start <= self.content.start && self.content.end <= frame.end
    }

    /// What `frame` holds of it: the offset in the file, and the place in the frame's content.
    pub fn part_in(&self, frame: &Range<u64>) -> (u64, Range<usize>) {
        let start = self.content.start.max(frame.start);
        let end = self.content.end.min(frame.end);
        let place = (start - frame.start) as usize..(end - frame.start) as usize;
        (start - self.content.start, place)
    }
}

pub fn length(frame: &Range<u64>) -> usize {
    (frame.end - frame.start) as usize
}

fn is_plain(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && !name.contains('/') && !name.contains('\0')
}

/// A target may go up only at its start, while the way is known to lead through real folders.
/// After a name, which may be another link, `..` could lead anywhere.
fn stays_inside(target: &str, depth: usize) -> bool {
    let ups = target.split('/').take_while(|part| *part == "..").count();
    target == "." || (ups <= depth && target.split('/').skip(ups).all(is_plain))
}

impl Index {
    pub(super) fn empty() -> Self {
        let root = Folder {
            parent: ROOT,
            path: "".into(),
            depth: 0,
        };
        Self {
            folders: vec![root],
            files: Vec::new(),
            links: Vec::new(),
            frames: Vec::new(),
            path_bytes: 0,
        }
    }

    pub(super) fn content_bytes(&self) -> u64 {
        self.files.last().map_or(0, |file| file.content.end)
    }

    /// The folder that a new entry goes in, if it may.
    fn admit(&self, folder: usize, name: &str, limits: Limits) -> anyhow::Result<&Folder> {
        let entries = self.folders.len() - 1 + self.files.len() + self.links.len();
        ensure!(entries < limits.entries, Error::TooMany(limits.entries));
        ensure!(is_plain(name), Error::Escapes(name.to_owned()));
        let folder = self
            .folders
            .get(folder)
            .with_context(|| format!("the archive has {name:?} in a folder that it lacks"))?;
        ensure!(folder.depth < MAX_DEPTH, Error::TooDeep);
        Ok(folder)
    }

    /// Returns its number.
    pub(super) fn add_folder(
        &mut self,
        parent: usize,
        name: &str,
        limits: Limits,
    ) -> anyhow::Result<usize> {
        let above = self.admit(parent, name, limits)?;
        let folder = Folder {
            parent,
            path: above.path_of(name).into(),
            depth: above.depth + 1,
        };
        self.path_bytes += folder.path.len();
        ensure!(
            self.path_bytes <= MAX_INDEX_BYTES,
            "the paths of the archive's folders take more than {MAX_INDEX_BYTES} bytes"
        );
        self.folders.push(folder);
        Ok(self.folders.len() - 1)
    }

    pub(super) fn add_file(
        &mut self,
        folder: usize,
        name: &str,
        executable: bool,
        size: u64,
        limits: Limits,
    ) -> anyhow::Result<()> {
        self.admit(folder, name, limits)?;
        let start = self.content_bytes();
        let end = start.saturating_add(size);
        ensure!(end <= limits.bytes, Error::TooLarge(limits.bytes));
        self.files.push(File {
            folder,
            name: name.into(),
            executable,
            content: start..end,
        });
        Ok(())
    }

    pub(super) fn add_link(
        &mut self,
        folder: usize,
        name: &str,
        target: &str,
        limits: Limits,
    ) -> anyhow::Result<()> {
        let above = self.admit(folder, name, limits)?;
        ensure!(
            stays_inside(target, above.depth),
            "the link {:?} may lead out of the archive",
            above.path_of(name)
        );
        self.links.push(Link {
            folder,
            name: name.into(),
            target: target.into(),
        });
        Ok(())
    }

    /// The rules that concern more than one entry.
    pub(super) fn check(&self) -> anyhow::Result<()> {
        let folders = self.folders.iter().map(|it| (it.parent, it.name()));
        let files = self.files.iter().map(|it| (it.folder, &*it.name));
        let links = self.links.iter().map(|it| (it.folder, &*it.name));
        let mut names = HashSet::with_capacity(self.folders.len() + self.files.len());
        for (folder, name) in folders.chain(files).chain(links) {
            ensure!(
                names.insert((folder, name)),
                "the archive has {:?} twice",
                self.folders[folder].path_of(name)
            );
        }

        let mut frames = self.frames.clone();
        frames.sort_unstable_by_key(|frame| frame.start);
        let mut covered = 0;
        let misfit = "the archive's frames do not fit its files";
        for frame in &frames {
            let allowed = (1..=MAX_FRAME_BYTES).contains(&length(frame));
            ensure!(allowed && frame.start == covered, misfit);
            covered = frame.end;
        }
        ensure!(covered == self.content_bytes(), misfit);
        Ok(())
    }

    /// The files that have bytes in `frame`, with their numbers.
    pub(super) fn files_in(&self, frame: &Range<u64>) -> impl Iterator<Item = (usize, &File)> {
        let first = self
            .files
            .partition_point(|file| file.content.end <= frame.start);
        let end = self
            .files
            .partition_point(|file| file.content.start < frame.end);
        (first..end)
            .map(|number| (number, &self.files[number]))
            .filter(|(_, file)| !file.content.is_empty())
    }

    /// From the root.
    pub(super) fn path_of(&self, file: &File) -> String {
        self.folders[file.folder].path_of(&file.name)
    }
}
