//! Works out which functions a command line means, and lays its flags over `fissile.yaml`.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};

use super::{
    options::Options,
    project::{Entry, Project, search},
    settings::overlay,
    settings::{Build, NAME_LISTS, Settings, keys},
    target::{GivenBy, Listed, Target},
};
use crate::{
    cli::{cluster, exit::bad_input, object::items, output::note},
    manifests::object_name,
};

/// Settings that would be a slip if they were given to several functions at once.
const FOR_ONE_FUNCTION: [&str; 3] = ["route", "entrypoint", "schedule"];

/// At least one. This reads `fissile.yaml`, but neither the code nor the cluster.
pub fn targets(options: &Options, common: &cluster::Options) -> anyhow::Result<Vec<Target>> {
    let working_folder = Path::new(".")
        .canonicalize()
        .context("reading the working folder")?;
    targets_in(&working_folder, options, common).map_err(bad_input)
}

pub(super) fn targets_in(
    working_folder: &Path,
    options: &Options,
    common: &cluster::Options,
) -> anyhow::Result<Vec<Target>> {
    let given = options.path.as_deref().unwrap_or(Path::new("."));
    let start = working_folder
        .join(given)
        .canonicalize()
        .with_context(|| format!("reading {}", given.display()))?;
    let project = match search::nearest(&start, working_folder)? {
        Some(file) => Some(Project::read(&file, working_folder)?),
        None => None,
    };
    let entries = match &project {
        Some(project) => choose(project, options, &start)?,
        None => Vec::new(),
    };
    let command = Command {
        options,
        namespace: common.namespace.as_deref(),
        project: project.as_ref(),
        is_for_several: entries.len() > 1,
    };
    match &project {
        Some(project) if !entries.is_empty() => entries
            .into_iter()
            .map(|entry| command.listed(project, entry))
            .collect(),
        _ => Ok(vec![command.unlisted(working_folder.join(given), &start)?]),
    }
}

/// What the nearest fissile.yaml has, for a command that reads no code.
#[derive(Default)]
pub struct Listing {
    pub namespace: Option<String>,
    pub functions: Vec<String>,
}

pub fn listed(stage: Option<&str>) -> anyhow::Result<Listing> {
    nearest_listing(stage).map_err(bad_input)?.ok_or_else(|| {
        bad_input("there is no fissile.yaml here, or above in this repository; name a function")
    })
}

/// An empty one, unless the nearest fissile.yaml has this function.
pub fn listing_with(function: &str) -> anyhow::Result<Listing> {
    let listing = nearest_listing(None).map_err(bad_input)?;
    let listing = listing.filter(|it| it.functions.iter().any(|name| name == function));
    Ok(listing.unwrap_or_default())
}

fn nearest_listing(stage: Option<&str>) -> anyhow::Result<Option<Listing>> {
    let here = std::env::current_dir()?.canonicalize()?;
    let Some(file) = search::nearest(&here, &here)? else {
        return Ok(None);
    };
    let project = Project::read(&file, &here)?;
    let entries = project.entries(stage)?;
    Ok(Some(Listing {
        namespace: project.namespace(stage),
        functions: entries.into_iter().map(|entry| entry.name).collect(),
    }))
}

/// The project's functions that the command means. There are none if its path is not listed.
fn choose(project: &Project, options: &Options, start: &Path) -> anyhow::Result<Vec<Entry>> {
    let mut entries = project.entries(options.stage.as_deref())?;
    let is_at_start = |entry: &Entry| entry.path.canonicalize().is_ok_and(|path| path == start);
    let means_all = options.path.is_none()
        || project.file.canonicalize().is_ok_and(|file| file == start)
        || (start == project.folder() && !entries.iter().any(is_at_start));
    if !means_all {
        entries.retain(is_at_start);
    }
    for name in &options.only {
        project.require_function(name)?;
        ensure!(
            entries.iter().any(|entry| entry.name == *name),
            "--only {name}: that function has another path; leave the path out"
        );
    }
    if !options.only.is_empty() {
        entries.retain(|entry| options.only.contains(&entry.name));
    }
    if let Some(name) = options.name.as_deref() {
        if entries.iter().any(|entry| entry.name == name) {
            entries.retain(|entry| entry.name == name);
        }
        ensure!(entries.len() < 2, for_one_function("--name"));
    }
    Ok(entries)
}

fn for_one_function(flag: &str) -> String {
    format!("{flag} is for one function, and this would deploy several; choose one with --only")
}

/// A valid name as like the path's as can be.
pub fn derived_name(path: &Path) -> Option<String> {
    let path = match path.file_name() {
        Some(_) => path.to_owned(),
        // Such as `..`, which has a name only once it is resolved.
        None => path.canonicalize().ok()?,
    };
    let stem = if path.is_dir() {
        path.file_name()?
    } else {
        path.file_stem()?
    };
    let stem = stem.to_string_lossy().to_lowercase();
    let words: Vec<_> = stem
        .split(|it: char| !it.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    object_name(&words.join("-")).ok()
}

struct Command<'a> {
    options: &'a Options,
    namespace: Option<&'a str>,
    project: Option<&'a Project>,
    is_for_several: bool,
}

impl Command<'_> {
    /// `resolved` is `path` without its links.
    fn unlisted(&self, path: PathBuf, resolved: &Path) -> anyhow::Result<Target> {
        let options = self.options;
        let absence = match self.project {
            Some(project) => format!("{} lists no function at this path", project.shown()),
            None => "there is no fissile.yaml here, or above in this repository".into(),
        };
        ensure!(options.stage.is_none(), "--stage: {absence}");
        ensure!(options.only.is_empty(), "--only: {absence}");
        if self.project.is_some() {
            note(format!("{absence}, so its settings are not used"));
        }
        let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
        if options.path.is_none() && home.is_some_and(|home| home.starts_with(resolved)) {
            bail!("this would upload your home folder; give the path of the code");
        }
        let Some(name) = derived_name(&path).or(options.name.as_deref().map(String::from)) else {
            bail!("no valid name can be made from this path; give --name");
        };
        self.with_flags(
            Entry {
                name,
                path,
                settings: json!({}),
                places: BTreeMap::new(),
                has_own_route_settings: false,
            },
            None,
        )
    }

    fn listed(&self, project: &Project, mut entry: Entry) -> anyhow::Result<Target> {
        if let Some(place) = entry.places.get("path") {
            let shown = &entry.settings["path"];
            ensure!(
                entry.path.exists(),
                "{place}: {shown} does not exist; paths start at the folder of this file"
            );
        }
        if let Some(file) = entry.settings["envFile"].as_str() {
            entry.settings["envFile"] = project.folder().join(file).to_string_lossy().into();
        }
        let is_a_copy = self
            .options
            .name
            .as_deref()
            .is_some_and(|it| it != entry.name);
        if is_a_copy && !entry.settings["schedule"].is_null() {
            note(format!(
                "this copy does not get the schedule of {}, or the job would run twice; \
                 --schedule gives it one",
                entry.name
            ));
            remove(&mut entry.settings, "schedule");
            // A job is not public, and nor is its copy.
            if !entry.has_own_route_settings && entry.settings["route"].is_null() {
                entry.settings["route"] = false.into();
            }
        }
        let listed = Listed {
            file: project.file.clone(),
            stage: self.options.stage.clone(),
            keys: keys(&entry.settings),
            asks_for_route: entry.has_own_route_settings || !entry.settings["route"].is_null(),
            all_names: project.names().into_iter().map(String::from).collect(),
        };
        let mut target = self.with_flags(entry, Some(listed))?;
        if target.namespace.is_none() {
            target.namespace = project.namespace(self.options.stage.as_deref());
        }
        Ok(target)
    }

    fn with_flags(&self, entry: Entry, listed: Option<Listed>) -> anyhow::Result<Target> {
        let options = self.options;
        let flags = options.settings().to_json()?;
        for key in FOR_ONE_FUNCTION {
            let is_given = flags[key].is_string();
            ensure!(
                !(is_given && self.is_for_several),
                for_one_function(&options.flag_of(key))
            );
        }
        let flags_ask_for_route = !self.is_for_several
            && ["route", "host", "methods"]
                .iter()
                .any(|key| !flags[key].is_null());
        let mut merged = entry.settings;
        if flags_ask_for_route && merged["route"] == false {
            merged["route"] = true.into();
        }
        lay_over(&mut merged, &flags);
        let removed = options.removed();
        for key in &removed {
            remove(&mut merged, key);
        }

        let mut given_by = BTreeMap::new();
        for (key, place) in entry.places {
            given_by.insert(key, GivenBy::File(place));
        }
        for key in keys(&flags) {
            let flag = options.flag_of(&key);
            given_by.insert(key, GivenBy::Flag(flag));
        }
        let set = keys(&merged);
        given_by.retain(|key, _| set.contains(key));

        let settings: Settings = serde_json::from_value(merged)?;
        let mut settings_files = Vec::from_iter(settings.env_file.clone());
        if let Some(project) = self.project {
            settings_files.push(project.file.clone());
            settings_files.extend(project.env_files());
        }
        let target = Target {
            name: options.name.as_deref().map_or(entry.name, String::from),
            path: entry.path,
            namespace: self.namespace.map(String::from),
            dry_run: options.dry_run,
            timeout: options.timeout,
            is_name_given: options.name.is_some(),
            asks_for_route: flags_ask_for_route
                || listed.as_ref().is_some_and(|it| it.asks_for_route),
            settings,
            listed,
            removed,
            given_by,
            settings_files,
        };
        let Settings {
            build, buildcmd, ..
        } = &target.settings;
        ensure!(
            buildcmd.is_none() || matches!(build, None | Some(Build::Whole)),
            "{}: a buildcmd builds the code whole, but {} says otherwise",
            target.place_of("buildcmd"),
            target.place_of("build")
        );
        Ok(target)
    }
}

/// Both are a `Settings` as JSON.
fn lay_over(settings: &mut Value, flags: &Value) {
    let mut patch = flags.clone();
    for list in NAME_LISTS {
        if let Some(added) = flags[list].as_array() {
            patch[list] = [items(settings, &format!("/{list}")), added]
                .concat()
                .into();
        }
    }
    if flags["build"] == "layer" || flags["build"] == "none" {
        patch["buildcmd"] = Value::Null;
    }
    overlay(settings, &patch);
}

fn remove(settings: &mut Value, key: &str) {
    let Some((setting, name)) = key.split_once('.') else {
        json_patch::merge(settings, &json!({key: null}));
        return;
    };
    match settings.get_mut(setting) {
        Some(Value::Object(items)) => _ = items.remove(name),
        Some(Value::Array(names)) => names.retain(|it| it != name),
        _ => {}
    }
}
