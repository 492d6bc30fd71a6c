//! Leaves for later the files that a load will probably not read.

use std::{
    collections::BTreeSet,
    fs,
    ops::Range,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use bytes::Bytes;
use zstd::bulk::Decompressor;

use super::{
    frame::{self, MAX_FRAME_BYTES},
    index::{self, File, Index},
    tree::Modes,
    usage,
};
use crate::support::archive::Error;

/// Which files may be left for later.
#[derive(Clone)]
pub struct Deferral {
    /// The [`super::ReadFolders::bits`] of an earlier load. Those folders are unpacked at once.
    pub read_folders: Bytes,
    /// So is a folder for whose path this is true.
    pub is_needed: fn(&str) -> bool,
    /// Only files whose names end in one of these.
    pub suffixes: Vec<String>,
    /// The most bytes of compressed frames to keep in memory.
    pub room: usize,
}

/// A [`Deferral`] applied to one archive.
pub struct Choice<'a> {
    index: &'a Index,
    suffixes: &'a [String],
    /// For each folder.
    can_wait: Vec<bool>,
    room: AtomicUsize,
}

impl<'a> Choice<'a> {
    /// `None` if nothing is known of what is read.
    pub fn new(deferral: &'a Deferral, index: &'a Index) -> Option<Self> {
        let read = usage::decode(&deferral.read_folders, index)?;
        let can_wait = read
            .into_iter()
            .zip(&index.folders)
            .map(|(read, folder)| !read && !(deferral.is_needed)(&folder.path))
            .collect();
        Some(Self {
            index,
            suffixes: &deferral.suffixes,
            can_wait,
            room: AtomicUsize::new(deferral.room),
        })
    }

    /// Their numbers, in order. If there are any, room has been taken for the frame.
    pub fn files_for_later(&self, frame: &Range<u64>, stored_bytes: usize) -> Vec<usize> {
        let later: Vec<usize> = self
            .index
            .files_in(frame)
            .filter(|(_, file)| file.lies_within(frame) && self.allows(file))
            .map(|(number, _)| number)
            .collect();
        if later.is_empty() || !self.take_room(stored_bytes) {
            return Vec::new();
        }
        later
    }

    fn allows(&self, file: &File) -> bool {
        self.can_wait[file.folder] && self.suffixes.iter().any(|it| file.name.ends_with(it))
    }

    fn take_room(&self, bytes: usize) -> bool {
        let less = |room: usize| room.checked_sub(bytes);
        self.room
            .try_update(Ordering::Relaxed, Ordering::Relaxed, less)
            .is_ok()
    }
}

/// A frame with files that are still to be written. Each lies wholly within it.
pub struct Kept {
    pub frame: Range<u64>,
    pub stored: Vec<u8>,
    pub files: Vec<usize>,
}

pub struct Deferred {
    index: Arc<Index>,
    modes: Modes,
    kept: Vec<Kept>,
}

impl Deferred {
    pub(super) fn new(index: Arc<Index>, modes: Modes, kept: Vec<Kept>) -> Self {
        Self { index, modes, kept }
    }

    /// The folders that directly lack files, if the archive is at `root`.
    pub fn folders(&self, root: &Path) -> Vec<PathBuf> {
        let files = self.kept.iter().flat_map(|kept| &kept.files);
        let numbers: BTreeSet<usize> = files.map(|file| self.index.files[*file].folder).collect();
        numbers
            .into_iter()
            .map(|number| match &*self.index.folders[number].path {
                "" => root.to_owned(),
                path => root.join(path),
            })
            .collect()
    }

    /// Each file is written as `staged` and then renamed, so it appears whole.
    pub fn finish(self, root: &Path, staged: &Path) -> anyhow::Result<()> {
        let mut decompressor = Decompressor::new()?;
        let mut buffer = vec![0; MAX_FRAME_BYTES];
        for kept in self.kept {
            let content = &mut buffer[..index::length(&kept.frame)];
            frame::decode(&mut decompressor, &kept.stored, content)?;
            for number in kept.files {
                let file = &self.index.files[number];
                let path = self.index.path_of(file);
                self.modes
                    .write(staged, file, &kept.frame, content)
                    .and_then(|()| fs::rename(staged, root.join(&path)))
                    .map_err(|error| Error::Write(path, error))?;
            }
        }
        Ok(())
    }
}
