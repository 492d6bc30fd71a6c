//! `fissile.yaml`: the settings of a repository's functions, with overrides for each stage.

mod document;
mod format;
pub mod search;
mod suggestions;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{bail, ensure};
use serde_json::{Value, json};

use self::{document::Document, format::File, suggestions::unknown_name};
pub use self::{
    document::Place,
    format::{schema, write_schema},
};
use super::settings::{Key, keys};
use crate::support::text;

/// Room for a thousand functions.
const MAX_FILE_BYTES: u64 = 256 << 10;

pub struct Project {
    /// Its folder is resolved.
    pub file: PathBuf,
    document: Arc<Document>,
    typed: File,
    content: Value,
}

/// What the file says of one function in one stage.
pub struct Entry {
    pub name: String,
    /// The code, which may not exist.
    pub path: PathBuf,
    /// A `Settings` as JSON, with only what is set.
    pub settings: Value,
    pub places: BTreeMap<Key, Place>,
    /// Whether a host or methods are given for this function alone, and not just as defaults.
    pub has_own_route_settings: bool,
}

impl Project {
    pub fn read(file: &Path, working_folder: &Path) -> anyhow::Result<Self> {
        let shown = search::relative(file, working_folder).display().to_string();
        ensure!(
            file.metadata().map_or(0, |it| it.len()) <= MAX_FILE_BYTES,
            "{shown} is larger than {MAX_FILE_BYTES} bytes"
        );
        let document = Document::new(shown, text::read(file)?);
        let (typed, content) = document.parse()?;
        let project = Self {
            file: file.to_owned(),
            document,
            typed,
            content,
        };
        project.check_names()?;
        Ok(project)
    }

    pub fn shown(&self) -> &str {
        &self.document.shown
    }

    pub fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(&self.file)
    }

    pub fn names(&self) -> Vec<&str> {
        self.typed.functions.keys().map(|name| &**name).collect()
    }

    fn stages(&self) -> impl Iterator<Item = (&str, Option<&format::Stage>)> {
        let stages = self.typed.stages.iter().flatten();
        stages.map(|(name, stage)| (&**name, stage.as_ref()))
    }

    fn check_names(&self) -> anyhow::Result<()> {
        let names = self.names();
        ensure!(
            !names.is_empty(),
            "{}: list at least one function",
            self.document.place(&["functions"])
        );
        for (stage, overrides) in self.stages() {
            let functions = overrides.and_then(|it| it.functions.as_ref());
            for name in functions.into_iter().flat_map(BTreeMap::keys) {
                ensure!(
                    names.contains(&&**name),
                    "{}: {}",
                    self.document.place(&["stages", stage, "functions", name]),
                    unknown_name("function", name, &names)
                );
            }
        }
        Ok(())
    }

    pub fn require_function(&self, name: &str) -> anyhow::Result<()> {
        let known = self.names();
        ensure!(
            known.contains(&name),
            "--only: in {}, {}",
            self.shown(),
            unknown_name("function", name, &known)
        );
        Ok(())
    }

    pub fn namespace(&self, stage: Option<&str>) -> Option<String> {
        let overrides = self.stages().find(|(name, _)| Some(*name) == stage);
        let own = overrides.and_then(|(_, stage)| stage?.namespace.as_deref());
        own.or(self.typed.namespace.as_deref()).map(String::from)
    }

    /// The env files of every function and stage, none of which may be uploaded as code.
    pub fn env_files(&self) -> Vec<PathBuf> {
        let mut blocks = vec![&self.typed.defaults];
        blocks.extend(self.typed.functions.values());
        for stage in self.stages().filter_map(|(_, stage)| stage) {
            blocks.push(&stage.defaults);
            blocks.extend(stage.functions.iter().flat_map(BTreeMap::values));
        }
        let files = blocks.into_iter().flatten().flat_map(|it| &it.env_file);
        files.map(|file| self.folder().join(file)).collect()
    }

    pub fn entries(&self, stage: Option<&str>) -> anyhow::Result<Vec<Entry>> {
        let known = Vec::from_iter(self.stages().map(|(name, _)| name));
        if let Some(stage) = stage
            && !known.contains(&stage)
        {
            let cause = unknown_name("stage", stage, &known);
            bail!("--stage: in {}, {cause}", self.shown());
        }
        let names = self.names().into_iter();
        names.map(|name| self.entry(name, stage)).collect()
    }

    /// Lays the function's blocks of settings over each other, each as a JSON merge patch.
    fn entry(&self, name: &str, stage: Option<&str>) -> anyhow::Result<Entry> {
        let mut blocks = vec![vec!["defaults"], vec!["functions", name]];
        if let Some(stage) = stage {
            blocks.push(vec!["stages", stage, "defaults"]);
            blocks.push(vec!["stages", stage, "functions", name]);
        }
        let mut settings = json!({});
        let mut places = BTreeMap::new();
        let mut has_own_route_settings = false;
        for path in blocks {
            let block = path.iter().fold(&self.content, |value, key| &value[key]);
            if block.is_null() {
                continue;
            }
            // A stage's defaults may remove a variable that only some functions have.
            if !matches!(path[..], ["stages", _, "defaults"]) {
                self.refuse_blank_variables(block, &settings, &path)?;
            }
            if matches!(path[..], ["functions", _] | ["stages", _, "functions", _]) {
                has_own_route_settings |= !block["host"].is_null() || !block["methods"].is_null();
            }
            super::settings::overlay(&mut settings, block);
            for key in keys(block) {
                let mut key_path = path.clone();
                key_path.extend(key.splitn(2, '.'));
                let place = self.document.place(&key_path);
                places.insert(key, place);
            }
        }
        let kept = keys(&settings);
        places.retain(|key, _| kept.contains(key));
        has_own_route_settings &= kept.contains("host") || kept.contains("methods");
        let path = settings["path"].as_str().unwrap_or(".");
        Ok(Entry {
            name: name.to_owned(),
            path: self.folder().join(path).components().collect(),
            settings,
            places,
            has_own_route_settings,
        })
    }

    /// `NAME:` with no value removes a variable. Where there is none to remove, an empty one may
    /// have been meant, or one from the shell, as in Compose.
    fn refuse_blank_variables(
        &self,
        block: &Value,
        beneath: &Value,
        path: &[&str],
    ) -> anyhow::Result<()> {
        for (name, value) in block["variables"].as_object().into_iter().flatten() {
            ensure!(
                !value.is_null() || !beneath["variables"][name].is_null(),
                "{}: it has no value; write \"\" for an empty one, and quote one that starts with #",
                self.document.place(&[path, &["variables", name]].concat())
            );
        }
        Ok(())
    }
}
