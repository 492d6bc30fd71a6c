//! Reads a Fission spec folder into manifests and the code that they name.

mod archives;
mod normalize;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use ignore::gitignore::GitignoreBuilder;
use serde_json::{Value, json};

use self::{
    archives::{Packed, UploadSpec},
    normalize::Schemas,
};
use super::{
    build_secret,
    code::Code,
    files::{Settings, Use, lines_of},
    object::{items, text},
    output::name,
};
use crate::{
    manifests::object_name,
    support::{self, pack::Listing, yaml},
};

pub const ARCHIVE_SCHEME: &str = "archive://";
const IGNORE_FILE: &str = ".specignore";

/// Each of these is written before the next, which may refer to it. All other kinds come after
/// them.
const KIND_ORDER: [&str; 6] = [
    "Environment",
    "Package",
    "Function",
    "FunctionVersion",
    "FunctionAlias",
    "FunctionRelease",
];

#[derive(Default)]
pub struct Specs {
    /// In an order in which each follows what it refers to.
    pub objects: Vec<Value>,
    /// By the name in `archive://NAME`, and the Package's field that holds it.
    pub archives: BTreeMap<(String, &'static str), Packed>,
    pub warnings: Vec<String>,
}

fn yaml_files(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let own_rules = lines_of(&folder.join(IGNORE_FILE))?;
    // Editors and file managers leave hidden copies, and tools that merge or unzip leave folders of
    // them.
    let default_rules = [".*", "__MACOSX", "node_modules"];
    let mut rules = GitignoreBuilder::new(folder);
    for line in default_rules
        .into_iter()
        .chain(own_rules.iter().map(String::as_str))
    {
        rules.add_line(None, line).context(IGNORE_FILE)?;
    }
    let mut listing = Listing::default();
    listing.add(folder, "", &rules.build()?)?;
    listing.paths.retain(|name, _| is_yaml(name));
    Ok(listing.paths.into_values().collect())
}

fn is_yaml(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.ends_with(".yaml") || name.ends_with(".yml")
}

fn write_order(object: &Value) -> usize {
    KIND_ORDER
        .iter()
        .position(|kind| object["kind"] == *kind)
        .unwrap_or(KIND_ORDER.len())
}

impl Specs {
    /// `folder` holds the specs, or a folder named `specs` that does.
    pub fn read(folder: &Path) -> anyhow::Result<Self> {
        let folder = std::fs::canonicalize(folder)
            .with_context(|| format!("reading {}", folder.display()))?;
        ensure!(
            folder.is_dir(),
            "{} is not a folder; give the one that holds it",
            folder.display()
        );
        let folder = if folder.join("specs").is_dir() {
            folder.join("specs")
        } else {
            folder
        };
        let schemas = Schemas::new();
        let mut specs = Self::default();
        // Documents of the kinds that exist only in spec folders.
        let mut uploads = Vec::new();
        let mut configs = Vec::new();
        for file in yaml_files(&folder)? {
            let shown = file
                .strip_prefix(&folder)
                .unwrap_or(&file)
                .display()
                .to_string();
            for document in yaml::parse(&support::text::read(&file)?).context(shown.clone())? {
                let mut warn = |warning| specs.warnings.push(format!("{shown}: {warning}"));
                let Some(object) = schemas
                    .normalize(document, &mut warn)
                    .context(shown.clone())?
                else {
                    continue;
                };
                match text(&object, "/kind") {
                    "ArchiveUploadSpec" => uploads.push(object),
                    "DeploymentConfig" => configs.push(object),
                    _ => specs.add(object).context(shown.clone())?,
                }
            }
        }
        ensure!(
            !specs.objects.is_empty(),
            "{} has no .yaml or .yml file with an object of Fission's",
            folder.display()
        );
        specs.objects.sort_by_key(write_order);
        if let Some(config) = configs.first() {
            specs.annotate_for_fission(config);
        }
        let uploads: Vec<UploadSpec> =
            serde_json::from_value(uploads.into()).context("an ArchiveUploadSpec")?;
        specs.pack(&uploads, folder.parent().unwrap_or(&folder))?;
        Ok(specs)
    }

    /// With these annotations, Fission's CLI takes the objects for its own.
    fn annotate_for_fission(&mut self, config: &Value) {
        let annotations = json!({"fission-name": config["name"], "fission-uid": config["uid"]});
        let patch = json!({"metadata": {"annotations": annotations}});
        for object in &mut self.objects {
            json_patch::merge(object, &patch);
        }
    }

    fn add(&mut self, object: Value) -> anyhow::Result<()> {
        object_name(text(&object, "/metadata/name"))
            .map_err(|rule| anyhow::anyhow!("the name of {}: {rule}", name(&object)))?;
        let namespace = text(&object, "/metadata/namespace");
        let same_name = self.objects.iter().find(|other| {
            name(other) == name(&object) && text(other, "/metadata/namespace") == namespace
        });
        match same_name {
            Some(other) if *other == object => {}
            Some(_) => bail!("{} is given twice, differently; remove one", name(&object)),
            None => self.objects.push(object),
        }
        Ok(())
    }

    /// The entry points of the Functions that run this Package.
    fn entry_points(&self, package: &Value) -> Vec<String> {
        let runs_it = |object: &&Value| {
            object["spec"]["package"]["packageref"]["name"] == package["metadata"]["name"]
        };
        self.objects
            .iter()
            .filter(runs_it)
            .map(|function| text(function, "/spec/package/functionName").into())
            .collect()
    }

    /// For each key of [`Self::archives`], the indices of the objects that name it, and where.
    fn archive_users(&self) -> BTreeMap<(String, &'static str), Vec<(usize, String)>> {
        let mut users: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (index, object) in self.objects.iter().enumerate() {
            for (field, pointer) in archive_places(object) {
                let url = text(object, &format!("{pointer}/url"));
                if let Some(archive) = url.strip_prefix(ARCHIVE_SCHEME) {
                    let key = (archive.to_owned(), field);
                    users.entry(key).or_default().push((index, pointer));
                }
            }
        }
        users
    }

    /// Puts an Archive in the place of each `archive://NAME`.
    fn pack(&mut self, uploads: &[UploadSpec], root: &Path) -> anyhow::Result<()> {
        for ((wanted, field), packages) in self.archive_users() {
            let Some(upload) = uploads.iter().rfind(|upload| upload.name == wanted) else {
                let package = name(&self.objects[packages[0].0]);
                bail!("{package} names archive {wanted:?}, and no ArchiveUploadSpec does");
            };
            let entry_points: Vec<_> = packages
                .iter()
                .flat_map(|(at, _)| self.entry_points(&self.objects[*at]))
                .collect();
            let purpose = if field == "source" {
                Use::Built
            } else {
                Use::Bundled
            };
            let packed = upload.pack(root, &entry_points, purpose, &mut self.warnings);
            let packed = packed.with_context(|| format!("archive {wanted:?}"))?;
            for (index, pointer) in packages {
                let package = &mut self.objects[index];
                if let Some(archive) = package.pointer_mut(&pointer) {
                    *archive = packed.code.archive();
                }
                if packed.settings.is_empty() || package["kind"] != "Package" {
                    continue;
                }
                match text(package, "/spec/buildSecret") {
                    "" => {
                        package["spec"]["buildSecret"] =
                            build_secret::name_for(text(package, "/metadata/name")).into()
                    }
                    own => self.warnings.push(format!(
                        "{} has its registry settings from Secret {own:?}",
                        name(package)
                    )),
                }
            }
            self.archives.insert((wanted, field), packed);
        }
        Ok(())
    }

    /// The local code that a Package or a version names.
    pub fn code_of(&self, object: &Value) -> Vec<&Code> {
        let places = archive_places(object);
        let named = self.archives.iter().filter(|((_, field), packed)| {
            let mut alike = places.iter().filter(|(kind, _)| kind == field);
            alike.any(|(_, pointer)| object.pointer(pointer) == Some(&packed.code.archive()))
        });
        named.map(|(_, packed)| &packed.code).collect()
    }

    /// The registry settings that lay beside a Package's source, unless it names a Secret of the
    /// user's.
    pub fn settings_of(&self, package: &Value) -> Settings {
        let our_secret = build_secret::name_for(text(package, "/metadata/name"));
        if text(package, "/spec/buildSecret") != our_secret {
            return Settings::new();
        }
        for ((_, field), packed) in &self.archives {
            if *field == "source" && package["spec"]["source"] == packed.code.archive() {
                return packed.settings.clone();
            }
        }
        Settings::new()
    }

    /// Moves every object to `namespace`, with the references that named its own.
    pub fn move_to(&mut self, namespace: &str) {
        for object in &mut self.objects {
            let own = object["metadata"]["namespace"]
                .as_str()
                .unwrap_or("default")
                .to_owned();
            replace_namespace(&mut object["spec"], &own, namespace);
            object["metadata"]["namespace"] = namespace.into();
        }
    }
}

/// A pointer to each place where the object may have an archive, with the field of a Package that
/// would hold such a one.
pub fn archive_places(object: &Value) -> Vec<(&'static str, String)> {
    match text(object, "/kind") {
        "Package" => ["source", "deployment"]
            .map(|field| (field, format!("/spec/{field}")))
            .into(),
        "FunctionVersion" => {
            let layers = 0..items(object, "/spec/pinned/layers").len();
            let layers = layers.map(|index| format!("/spec/pinned/layers/{index}/archive"));
            let all = layers.chain(["/spec/pinned/code".to_owned()]);
            all.map(|pointer| ("deployment", pointer)).collect()
        }
        _ => Vec::new(),
    }
}

/// Makes the references in a spec that name the namespace `old` name `new`.
pub fn replace_namespace(value: &mut Value, old: &str, new: &str) {
    match value {
        Value::Array(items) => {
            for item in items {
                replace_namespace(item, old, new);
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                match name.as_str() {
                    "namespace" if field == old => *field = new.into(),
                    "snapshot" | "environment" | "package" | "packageref" | "secrets"
                    | "configmaps" => replace_namespace(field, old, new),
                    _ => {}
                }
            }
        }
        _ => {}
    }
}
