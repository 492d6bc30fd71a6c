//! Which of Git's ignore rules, if any, matches a path.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    rc::Rc,
};

use anyhow::Context;
use ignore::{
    Match,
    gitignore::{Gitignore, GitignoreBuilder, gitconfig_excludes_path},
};

use crate::{cli::git::Repository, support::text};

/// A line of an ignore file.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    file: PathBuf,
    /// The folder to which its pattern is relative.
    folder: PathBuf,
    pub line: String,
}

impl Rule {
    pub fn matches_all(&self, paths: &[&Path]) -> bool {
        let alone = GitignoreBuilder::new(&self.folder)
            .add_line(None, &self.line)
            .and_then(|rules| rules.build());
        alone.is_ok_and(|alone| {
            paths
                .iter()
                .all(|path| alone.matched(path, path.is_dir()).is_ignore())
        })
    }
}

pub struct GitRules {
    /// Outside a repository, no `.gitignore` above this folder counts.
    root: PathBuf,
    disregarded: Vec<Rule>,
    /// The ignore files that apply in each folder, the weakest first.
    by_folder: HashMap<PathBuf, Vec<Rc<Gitignore>>>,
}

/// The lines of an ignore file; none if there is no such file. As in Git, a comment need not be
/// UTF-8.
pub fn lines_of(file: &Path) -> anyhow::Result<Vec<String>> {
    if !file.is_file() {
        return Ok(Vec::new());
    }
    let bytes = std::fs::read(file).with_context(|| format!("reading {}", file.display()))?;
    let text = text::decode(&bytes).unwrap_or_else(|| String::from_utf8_lossy(&bytes).into_owned());
    Ok(text
        .split(['\r', '\n'])
        .map(|line| line.trim_end_matches('\t').to_owned())
        .collect())
}

impl GitRules {
    pub fn new(root: &Path) -> Self {
        Self {
            root: root.to_owned(),
            disregarded: Vec::new(),
            by_folder: HashMap::new(),
        }
    }

    pub fn disregard(&mut self, rule: Rule) {
        self.disregarded.push(rule);
        self.by_folder.clear();
    }

    /// The rule that ignores this very path. One that ignores a folder above it is not looked for.
    pub fn ignoring(&mut self, path: &Path, is_folder: bool) -> anyhow::Result<Option<Rule>> {
        let Some(folder) = path.parent() else {
            return Ok(None);
        };
        for rules in self.applying_in(folder)?.iter().rev() {
            match rules.matched(path, is_folder) {
                Match::None => {}
                Match::Whitelist(_) => break,
                Match::Ignore(glob) => {
                    return Ok(glob.from().map(|file| Rule {
                        file: file.to_owned(),
                        folder: rules.path().to_owned(),
                        line: glob.original().to_owned(),
                    }));
                }
            }
        }
        Ok(None)
    }

    fn applying_in(&mut self, folder: &Path) -> anyhow::Result<Vec<Rc<Gitignore>>> {
        if let Some(known) = self.by_folder.get(folder) {
            return Ok(known.clone());
        }
        let mut applying = Vec::new();
        let mut files = Vec::new();
        match (Repository::around(folder), folder.parent()) {
            (Some(repository), _) if repository.top == folder => {
                files.extend(gitconfig_excludes_path());
                files.push(repository.own_file("info/exclude"));
            }
            (repository, Some(parent))
                if repository.is_some() || parent.starts_with(&self.root) =>
            {
                applying = self.applying_in(parent)?;
            }
            _ => {}
        }
        files.push(folder.join(".gitignore"));
        for file in files.iter().filter(|file| file.is_file()) {
            applying.push(Rc::new(self.read(folder, file)?));
        }
        self.by_folder.insert(folder.to_owned(), applying.clone());
        Ok(applying)
    }

    fn read(&self, folder: &Path, file: &Path) -> anyhow::Result<Gitignore> {
        let mut rules = GitignoreBuilder::new(folder);
        for line in lines_of(file)? {
            let is_disregarded = self
                .disregarded
                .iter()
                .any(|rule| rule.file == file && rule.line.trim_end() == line.trim_end());
            if !is_disregarded {
                // As in Git, a line that is no valid pattern matches nothing.
                let _ = rules.add_line(Some(file.to_owned()), &line);
            }
        }
        rules
            .build()
            .with_context(|| format!("reading {}", file.display()))
    }
}
