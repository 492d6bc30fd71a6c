//! Folders of a user's files, for unit tests.

use std::{
    fs,
    io::{Cursor, Read},
    path::{Path, PathBuf},
    process::Command,
};

use super::code::Code;

pub struct Tree(tempfile::TempDir);

impl Tree {
    pub fn of(files: &[(&str, &str)]) -> Self {
        let tree = Self(tempfile::tempdir().unwrap());
        for (name, content) in files {
            tree.write(name, content);
        }
        tree
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn link(&self, name: &str, target: impl AsRef<Path>) {
        std::os::unix::fs::symlink(target, self.path(name)).unwrap();
    }

    /// Runs Git in `folder`. The words are split at spaces.
    pub fn git(&self, folder: &str, words: &str) {
        let author = [
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.com",
            "-c",
            "commit.gpgsign=false",
        ];
        let ran = Command::new("git")
            .current_dir(self.path(folder))
            .args(author)
            .args(words.split(' '))
            .output();
        assert!(
            ran.as_ref().unwrap().status.success(),
            "git {words}: {ran:?}"
        );
    }

    /// Makes `folder` a repository with one commit of all that is not ignored.
    pub fn commit(&self, folder: &str) {
        for words in ["init", "add .", "commit --message first"] {
            self.git(folder, words);
        }
    }
}

fn opened(code: &Code) -> zip::ZipArchive<Cursor<Vec<u8>>> {
    zip::ZipArchive::new(Cursor::new(code.literal.clone().unwrap())).unwrap()
}

/// The files in a small zip, without its folders.
pub fn zipped_names(code: &Code) -> Vec<String> {
    opened(code)
        .file_names()
        .map(|name| name.unwrap().to_string())
        .filter(|name| !name.ends_with('/'))
        .collect()
}

pub fn zipped_text(code: &Code, name: &str) -> String {
    let mut text = String::new();
    opened(code)
        .by_name(name)
        .unwrap()
        .read_to_string(&mut text)
        .unwrap();
    text
}
