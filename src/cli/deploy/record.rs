//! What a deploy notes on a Function for the next one. It holds names, and never a value.

use std::{collections::BTreeSet, path::PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{settings::Key, target::Target};

/// An annotation on the Function: a [`Record`] as JSON.
pub const RECORD: &str = "fissile.io/deployed-settings";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    /// What `fissile.yaml` set. When the file no longer sets one of these, it is removed.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub declared: BTreeSet<Key>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<String>,
    /// Whether the file called for a route.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub asked_for_route: bool,
    /// The Function was made ahead of its release, which has yet to give it its triggers.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub awaits_triggers: bool,
    /// The last route that a deploy deleted had `auth`, so the next is not open unasked.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub had_closed_route: bool,
    /// Env files in the code's folder, from its top. Later deploys leave them out too.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub env_files: BTreeSet<PathBuf>,
}

impl Record {
    pub fn of(function: &Value) -> Self {
        let text = function["metadata"]["annotations"][RECORD].as_str();
        text.and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default()
    }

    /// The record after a deploy of `target`. One that uses no file leaves the file's part alone.
    pub fn after(&self, target: &Target) -> Self {
        let mut record = self.clone();
        record.awaits_triggers = false;
        if let Some(listed) = &target.listed {
            record.declared.clone_from(&listed.keys);
            record.stage.clone_from(&listed.stage);
            record.asked_for_route = listed.asks_for_route;
        }
        if let Some(file) = &target.settings.env_file
            && let Ok(root) = target.path.canonicalize()
        {
            let names = resolved_names(file);
            let within = names.iter().filter_map(|it| it.strip_prefix(&root).ok());
            let as_text = within.filter(|path| path.to_str().is_some());
            record.env_files.extend(as_text.map(PathBuf::from));
        }
        record
    }

    /// The record until that deploy has ended. If it fails, the next one must still know what the
    /// file has stopped setting.
    pub fn during(&self, target: &Target) -> Self {
        let mut record = self.after(target);
        record.declared.extend(self.declared.iter().cloned());
        record.asked_for_route |= self.asked_for_route;
        record.awaits_triggers = self.awaits_triggers;
        record
    }

    /// What a deploy of `target` takes away: by a flag, or because the file has stopped setting it.
    pub fn removed_by(&self, target: &Target) -> BTreeSet<Key> {
        let mut removed = target.removed.clone();
        if target.listed.is_some() {
            let dropped = self.declared.iter();
            removed.extend(
                dropped
                    .filter(|key| !target.given_by.contains_key(*key))
                    .cloned(),
            );
        }
        removed
    }

    /// The files that are not to be uploaded with `target`'s code, with their folders resolved.
    pub fn kept_out_of(&self, target: &Target) -> Vec<PathBuf> {
        let mut files = target.settings_files.clone();
        files.extend(self.env_files.iter().map(|file| target.path.join(file)));
        files.retain(|file| file.is_file());
        files.iter().flat_map(|file| resolved_names(file)).collect()
    }

    /// Null if there is nothing to note.
    pub fn to_annotation(&self) -> Value {
        match serde_json::to_string(self) {
            Ok(text) if *self != Self::default() => text.into(),
            _ => Value::Null,
        }
    }
}

/// The file's own path and, if it is a link, the path that it leads to.
fn resolved_names(file: &std::path::Path) -> Vec<PathBuf> {
    let own = std::path::absolute(file).ok().and_then(|whole| {
        let folder = whole.parent()?.canonicalize().ok()?;
        Some(folder.join(whole.file_name()?))
    });
    own.into_iter().chain(file.canonicalize()).collect()
}
