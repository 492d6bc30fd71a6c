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
    cluster::text,
    code::Code,
    files::{Settings, Use, lines_of},
    output::name,
};
use crate::{
    manifests::object_name,
    support::{self, pack::Listing, yaml},
};

pub const ARCHIVE_SCHEME: &str = "archive://";
const IGNORE_FILE: &str = ".specignore";

#[derive(Default)]
pub struct Specs {
    /// In an order in which each follows what it refers to.
    pub objects: Vec<Value>,
    /// By the name in `archive://NAME`, and the Package's field that holds it.
    pub archives: BTreeMap<(String, &'static str), Packed>,
    pub warnings: Vec<String>,
}

fn files(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let (mut rules, mut listing) = (GitignoreBuilder::new(folder), Listing::default());
    let own = lines_of(&folder.join(IGNORE_FILE))?;
    // Editors and file managers leave hidden twins, and tools that merge or unzip leave folders of them.
    for line in [".*", "__MACOSX", "node_modules"]
        .into_iter()
        .chain(own.iter().map(String::as_str))
    {
        rules.add_line(None, line).context(IGNORE_FILE)?;
    }
    listing.add(folder, "", &rules.build()?)?;
    let is_yaml = |name: &str| {
        [".yaml", ".yml"]
            .iter()
            .any(|ending| name.to_ascii_lowercase().ends_with(ending))
    };
    Ok(listing
        .paths
        .into_iter()
        .filter(|(name, _)| is_yaml(name))
        .map(|(_, path)| path)
        .collect())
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
        let (mut specs, schemas, mut own) = (Self::default(), Schemas::new(), Vec::new());
        for file in files(&folder)? {
            let shown = file
                .strip_prefix(&folder)
                .unwrap_or(&file)
                .display()
                .to_string();
            for document in yaml::parse(&support::text::read(&file)?).context(shown.clone())? {
                let mut warn = |warning| specs.warnings.push(format!("{shown}: {warning}"));
                match schemas
                    .normalize(document, &mut warn)
                    .context(shown.clone())?
                {
                    Some(object) if object.get("metadata").is_some() => {
                        specs.add(object).context(shown.clone())?
                    }
                    other => own.extend(other),
                }
            }
        }
        ensure!(
            !specs.objects.is_empty(),
            "{} has no .yaml or .yml file with an object of Fission's",
            folder.display()
        );
        let rank = |object: &Value| {
            ["Environment", "Package", "Function"]
                .iter()
                .position(|kind| object["kind"] == *kind)
                .unwrap_or(3)
        };
        specs.objects.sort_by_key(rank);
        let (uploads, configs): (Vec<_>, Vec<_>) = own
            .into_iter()
            .partition(|object| object["kind"] == "ArchiveUploadSpec");
        // With these, Fission's CLI takes the objects for its own.
        for (config, object) in configs.first().into_iter().cycle().zip(&mut specs.objects) {
            json_patch::merge(
                object,
                &json!({"metadata": {"annotations": {"fission-name": config["name"], "fission-uid": config["uid"]}}}),
            );
        }
        let uploads: Vec<UploadSpec> =
            serde_json::from_value(uploads.into()).context("an ArchiveUploadSpec")?;
        specs.pack(&uploads, folder.parent().unwrap_or(&folder))?;
        Ok(specs)
    }

    fn add(&mut self, object: Value) -> anyhow::Result<()> {
        object_name(text(&object, "/metadata/name"))
            .map_err(|rule| anyhow::anyhow!("the name of {}: {rule}", name(&object)))?;
        let namespace = |object: &Value| text(object, "/metadata/namespace").to_owned();
        match self
            .objects
            .iter()
            .find(|other| name(other) == name(&object) && namespace(other) == namespace(&object))
        {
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

    /// Puts an Archive in the place of each `archive://NAME`.
    fn pack(&mut self, uploads: &[UploadSpec], root: &Path) -> anyhow::Result<()> {
        let mut users: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (index, package) in self
            .objects
            .iter()
            .enumerate()
            .filter(|(_, object)| object["kind"] == "Package")
        {
            for field in ["source", "deployment"] {
                if let Some(wanted) =
                    text(package, &format!("/spec/{field}/url")).strip_prefix(ARCHIVE_SCHEME)
                {
                    users
                        .entry((wanted.to_owned(), field))
                        .or_default()
                        .push(index);
                }
            }
        }
        for ((wanted, field), packages) in users {
            let upload = uploads
                .iter()
                .rfind(|upload| upload.name == wanted)
                .with_context(|| {
                    format!(
                        "{} names archive {wanted:?}, and no ArchiveUploadSpec does",
                        name(&self.objects[packages[0]])
                    )
                })?;
            let entry_points: Vec<_> = packages
                .iter()
                .flat_map(|at| self.entry_points(&self.objects[*at]))
                .collect();
            let purpose = if field == "source" {
                Use::Built
            } else {
                Use::Bundled
            };
            let packed = upload.pack(root, &entry_points, purpose, &mut self.warnings);
            let packed = packed.with_context(|| format!("archive {wanted:?}"))?;
            for index in packages {
                let package = &mut self.objects[index];
                package["spec"][field] = packed.code.archive();
                match text(package, "/spec/buildSecret") {
                    _ if packed.settings.is_empty() => {}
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

    /// The local code that a Package names.
    pub fn code_of(&self, package: &Value) -> Vec<&Code> {
        let named = self
            .archives
            .iter()
            .filter(|((_, field), packed)| package["spec"][field] == packed.code.archive());
        named.map(|(_, packed)| &packed.code).collect()
    }

    /// The registry settings that lay beside a Package's source, unless it names a Secret of the user's.
    pub fn settings_of(&self, package: &Value) -> Settings {
        let is_ours = text(package, "/spec/buildSecret")
            == build_secret::name_for(text(package, "/metadata/name"));
        let mut sources = self
            .archives
            .iter()
            .filter(|((_, field), _)| is_ours && *field == "source");
        let found = sources.find(|(_, packed)| package["spec"]["source"] == packed.code.archive());
        found
            .map(|(_, packed)| packed.settings.clone())
            .unwrap_or_default()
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

/// Makes the references in a spec that name the namespace `old` name `new`.
pub fn replace_namespace(value: &mut Value, old: &str, new: &str) {
    for item in value.as_array_mut().into_iter().flatten() {
        replace_namespace(item, old, new);
    }
    for (name, field) in value.as_object_mut().into_iter().flatten() {
        match name.as_str() {
            "namespace" if field == old => *field = new.into(),
            "environment" | "package" | "packageref" | "secrets" | "configmaps" => {
                replace_namespace(field, old, new)
            }
            _ => {}
        }
    }
}
