//! What can be learnt of the Git repository around a path. Where the `git` command is missing or
//! fails, as in many CI images, only what its files say plainly is known.

use std::{
    ffi::OsStr,
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::Command,
};

pub struct Repository {
    /// The top of the working tree.
    pub top: PathBuf,
}

impl Repository {
    /// `path` is absolute.
    pub fn around(path: &Path) -> Option<Self> {
        path.ancestors()
            .find(|folder| folder.join(".git").exists())
            .map(|top| Self {
                top: top.to_owned(),
            })
    }

    /// One of Git's own files. In a submodule or a linked worktree, `.git` is a file that says
    /// where they are.
    pub fn own_file(&self, name: &str) -> PathBuf {
        let mut folder = self.top.join(".git");
        if let Ok(pointer) = fs::read_to_string(&folder) {
            folder = self.top.join(pointer.trim_start_matches("gitdir:").trim());
        }
        if let Ok(common) = fs::read_to_string(folder.join("commondir")) {
            folder = folder.join(common.trim());
        }
        folder.join(name)
    }

    /// The address of each remote.
    pub fn remotes(&self) -> Vec<String> {
        let config = fs::read_to_string(self.own_file("config")).unwrap_or_default();
        let mut addresses = Vec::new();
        let mut in_remote = false;
        for line in config.lines().map(str::trim) {
            if line.starts_with('[') {
                in_remote = line.starts_with("[remote ");
            } else if let Some((key, address)) = line.split_once('=')
                && in_remote
                && key.trim() == "url"
            {
                addresses.push(address.trim().trim_matches('"').to_owned());
            }
        }
        addresses
    }

    /// The commit with which the history begins. A shallow clone does not know it.
    pub fn first_commit(&self) -> Option<String> {
        if self.own_file("shallow").exists() {
            return None;
        }
        let printed = self.git(&["rev-list", "--max-parents=0", "--first-parent", "HEAD"])?;
        Some(String::from_utf8_lossy(&printed).trim().to_owned())
    }

    /// The commit that is checked out, with `-dirty` if `path` differs from it.
    pub fn commit_of(&self, path: &Path) -> Option<String> {
        let commit = self.git(&["rev-parse", "--verify", "HEAD"])?;
        let status = [
            "--no-optional-locks",
            "--literal-pathspecs",
            "status",
            "--porcelain",
            "--",
        ];
        let changes = self.git(&[&status[..], &[path.to_str()?]].concat())?;
        let mark = if changes.is_empty() { "" } else { "-dirty" };
        Some(format!("{}{mark}", String::from_utf8_lossy(&commit).trim()))
    }

    /// Files that match an ignore rule, and that Git tracks all the same.
    pub fn tracked_despite_rules(&self) -> Vec<PathBuf> {
        let printed = self
            .git(&[
                "ls-files",
                "-z",
                "--cached",
                "--ignored",
                "--exclude-standard",
            ])
            .unwrap_or_default();
        let names = printed
            .split(|byte| *byte == 0)
            .filter(|name| !name.is_empty());
        names
            .map(|name| self.top.join(OsStr::from_bytes(name)))
            .collect()
    }

    fn git(&self, args: &[&str]) -> Option<Vec<u8>> {
        let mut command = Command::new("git");
        // A hook that deploys has these set for its own repository.
        command
            .env_remove("GIT_DIR")
            .env_remove("GIT_WORK_TREE")
            .env_remove("GIT_INDEX_FILE");
        let output = command.current_dir(&self.top).args(args).output().ok()?;
        output.status.success().then_some(output.stdout)
    }
}
