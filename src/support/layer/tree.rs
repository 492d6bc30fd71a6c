//! Writes an index's entries to a new folder, from any number of threads.
//!
//! A file takes three system calls. Links are made last, so nothing is written through one.

use std::{
    fs::{self, DirBuilder, OpenOptions, Permissions},
    io,
    ops::Range,
    os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
    sync::OnceLock,
};

use anyhow::{Context, anyhow};

use super::index::{File, Index, ROOT};
use crate::support::archive::{EXECUTABLE, Error, READABLE};

/// Makes files and folders that any UID can read.
#[derive(Clone, Copy)]
pub struct Modes {
    /// The umask takes bits away, so each mode has to be set again.
    masked: bool,
}

impl Modes {
    /// Makes a folder, to see what the umask does.
    fn of_new_folder(path: &Path) -> io::Result<Self> {
        DirBuilder::new().mode(EXECUTABLE).create(path)?;
        let masked = path.metadata()?.permissions().mode() & EXECUTABLE != EXECUTABLE;
        fs::set_permissions(path, Permissions::from_mode(EXECUTABLE))?;
        Ok(Self { masked })
    }

    fn create_folder(self, path: &Path) -> io::Result<()> {
        DirBuilder::new().mode(EXECUTABLE).create(path)?;
        if self.masked {
            fs::set_permissions(path, Permissions::from_mode(EXECUTABLE))?;
        }
        Ok(())
    }

    /// Writes what a frame holds of a file to `path`. Other threads may be writing its other parts.
    pub fn write(
        self,
        path: &Path,
        file: &File,
        frame: &Range<u64>,
        content: &[u8],
    ) -> io::Result<()> {
        let mode = if file.executable {
            EXECUTABLE
        } else {
            READABLE
        };
        let written = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(false)
            .create_new(file.lies_within(frame))
            .mode(mode)
            .open(path)?;
        if self.masked {
            written.set_permissions(Permissions::from_mode(mode))?;
        }
        let (offset, place) = file.part_in(frame);
        written.write_all_at(&content[place], offset)
    }
}

pub struct Tree<'a> {
    root: &'a Path,
    index: &'a Index,
    pub modes: Modes,
    /// How making each folder went. Whichever thread needs one first makes it.
    made: Vec<OnceLock<io::Result<()>>>,
}

impl<'a> Tree<'a> {
    pub fn create(root: &'a Path, index: &'a Index) -> anyhow::Result<Self> {
        let modes = Modes::of_new_folder(root)
            .with_context(|| format!("cannot write {:?}", root.display()))?;
        Ok(Self {
            root,
            index,
            modes,
            made: index.folders.iter().map(|_| OnceLock::new()).collect(),
        })
    }

    pub fn make_folder(&self, number: usize) -> anyhow::Result<()> {
        if number == ROOT {
            return Ok(());
        }
        let folder = &self.index.folders[number];
        if self.made[number].get().is_none() {
            self.make_folder(folder.parent)?;
        }
        let make = || self.modes.create_folder(&self.root.join(&*folder.path));
        match self.made[number].get_or_init(make) {
            Ok(()) => Ok(()),
            Err(error) => Err(anyhow!("cannot write {:?}: {error}", folder.path)),
        }
    }

    /// Makes the folder, and gives the path of `name` in it.
    fn place(&self, folder: usize, name: &str) -> anyhow::Result<PathBuf> {
        self.make_folder(folder)?;
        Ok(self.root.join(self.index.folders[folder].path_of(name)))
    }

    pub fn write(&self, file: &File, frame: &Range<u64>, content: &[u8]) -> anyhow::Result<()> {
        let path = self.place(file.folder, &file.name)?;
        let written = self.modes.write(&path, file, frame, content);
        Ok(written.map_err(|error| Error::Write(self.index.path_of(file), error))?)
    }

    /// Takes the tree, because no file may be written after this.
    pub fn make_links(self) -> anyhow::Result<()> {
        for link in &self.index.links {
            let path = self.place(link.folder, &link.name)?;
            symlink(&*link.target, path)
                .map_err(|error| Error::Write(link.name.to_string(), error))?;
        }
        Ok(())
    }
}
