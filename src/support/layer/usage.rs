//! Finds out which folders of an unpacked archive have been read, from access times.
//!
//! Linux's default, `relatime`, records the first read after a write, which is all that this needs.
//! With `noatime` nothing seems read, and so nothing is known.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::index::{Index, ROOT};

/// With more than eight times as many folders, several share a bit. One of them then makes the
/// others seem read, which only costs time.
pub const MAX_BITS_BYTES: usize = 1024;

#[derive(Clone)]
pub struct ReadFolders {
    root: PathBuf,
    index: Arc<Index>,
    read: Vec<bool>,
}

impl ReadFolders {
    pub fn new(root: PathBuf, index: Arc<Index>) -> Self {
        let read = vec![false; index.folders.len()];
        Self { root, index, read }
    }

    /// Adds the folders that have been listed or have a file that was read, and those above them.
    /// It looks at each file of every other folder.
    pub fn refresh(&mut self) {
        let index = self.index.clone();
        for (number, folder) in index.folders.iter().enumerate() {
            if !self.read[number] && was_read(&self.root.join(&*folder.path)) {
                self.mark(number);
            }
        }
        for file in &index.files {
            if !self.read[file.folder] && was_read(&self.root.join(index.path_of(file))) {
                self.mark(file.folder);
            }
        }
    }

    fn mark(&mut self, mut folder: usize) {
        while !self.read[folder] {
            self.read[folder] = true;
            folder = self.index.folders[folder].parent;
        }
    }

    /// A bit for each folder. Empty if none is known to have been read.
    pub fn bits(&self) -> Vec<u8> {
        if !self.read[ROOT] {
            return Vec::new();
        }
        let mut bits = vec![0; length(&self.index)];
        for (folder, read) in self.read.iter().enumerate() {
            let (byte, mask) = position(folder);
            if *read {
                bits[byte] |= mask;
            }
        }
        bits
    }
}

/// A new file's access time is that of its creation, so it is no later than its last write.
fn was_read(path: &Path) -> bool {
    path.symlink_metadata()
        .is_ok_and(|it| (it.atime(), it.atime_nsec()) > (it.mtime(), it.mtime_nsec()))
}

fn length(index: &Index) -> usize {
    index.folders.len().div_ceil(8).min(MAX_BITS_BYTES)
}

fn position(folder: usize) -> (usize, u8) {
    (folder / 8 % MAX_BITS_BYTES, 1 << (folder % 8))
}

/// Whether each folder was read. `None` if the bits cannot be for this archive.
pub fn decode(bits: &[u8], index: &Index) -> Option<Vec<bool>> {
    if bits.len() != length(index) {
        return None;
    }
    let positions = (0..index.folders.len()).map(position);
    Some(positions.map(|(at, mask)| bits[at] & mask != 0).collect())
}
