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

use self::{archives::UploadSpec, normalize::Schemas};
use super::{cluster::text, code::Code, output::name};
use crate::{
    manifests::object_name,
    support::{self, pack::Listing, yaml},
};

const ARCHIVE_SCHEME: &str = "archive://";
const IGNORE_FILE: &str = ".specignore";

#[derive(Default)]
pub struct Specs {
    /// In an order in which each follows what it refers to.
    pub objects: Vec<Value>,
    /// By the name in `archive://NAME`.
    pub archives: BTreeMap<String, Code>,
    pub warnings: Vec<String>,
}

fn files(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let (mut rules, mut listing) = (GitignoreBuilder::new(folder), Listing::default());
    let own =
        if folder.join(IGNORE_FILE).exists() { support::text::read(&folder.join(IGNORE_FILE))? } else { String::new() };
    // Editors and file managers leave hidden twins, and tools that merge or unzip leave folders of them.
    for line in [".*", "__MACOSX", "node_modules"].into_iter().chain(own.lines()) {
        rules.add_line(None, line).context(IGNORE_FILE)?;
    }
    listing.add(folder, "", &rules.build()?)?;
    let is_yaml = |name: &str| [".yaml", ".yml"].iter().any(|ending| name.to_ascii_lowercase().ends_with(ending));
    Ok(listing.0.into_iter().filter(|(name, _)| is_yaml(name)).map(|(_, path)| path).collect())
}

impl Specs {
    /// `folder` holds the specs, or a folder named `specs` that does.
    pub fn read(folder: &Path) -> anyhow::Result<Self> {
        let folder = std::fs::canonicalize(folder).with_context(|| format!("reading {}", folder.display()))?;
        ensure!(folder.is_dir(), "{} is not a folder; give the one that holds it", folder.display());
        let folder = if folder.join("specs").is_dir() { folder.join("specs") } else { folder };
        let (mut specs, schemas, mut own) = (Self::default(), Schemas::new(), Vec::new());
        for file in files(&folder)? {
            let shown = file.strip_prefix(&folder).unwrap_or(&file).display().to_string();
            for document in yaml::parse(&support::text::read(&file)?).context(shown.clone())? {
                let mut warn = |warning| specs.warnings.push(format!("{shown}: {warning}"));
                match schemas.normalize(document, &mut warn).context(shown.clone())? {
                    Some(object) if object.get("metadata").is_some() => specs.add(object).context(shown.clone())?,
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
            ["Environment", "Package", "Function"].iter().position(|kind| object["kind"] == *kind).unwrap_or(3)
        };
        specs.objects.sort_by_key(rank);
        let (uploads, configs): (Vec<_>, Vec<_>) =
            own.into_iter().partition(|object| object["kind"] == "ArchiveUploadSpec");
        // With these, Fission's CLI takes the objects for its own.
        for (config, object) in configs.first().into_iter().cycle().zip(&mut specs.objects) {
            json_patch::merge(
                object,
                &json!({"metadata": {"annotations": {"fission-name": config["name"], "fission-uid": config["uid"]}}}),
            );
        }
        let uploads: Vec<UploadSpec> = serde_json::from_value(uploads.into()).context("an ArchiveUploadSpec")?;
        specs.pack(&uploads, folder.parent().unwrap_or(&folder))?;
        Ok(specs)
    }

    fn add(&mut self, object: Value) -> anyhow::Result<()> {
        object_name(text(&object, "/metadata/name"))
            .map_err(|rule| anyhow::anyhow!("the name of {}: {rule}", name(&object)))?;
        let namespace = |object: &Value| text(object, "/metadata/namespace").to_owned();
        match self.objects.iter().find(|other| name(other) == name(&object) && namespace(other) == namespace(&object)) {
            Some(other) if *other == object => {}
            Some(_) => bail!("{} is given twice, differently; remove one", name(&object)),
            None => self.objects.push(object),
        }
        Ok(())
    }

    /// Puts an Archive in the place of each `archive://NAME`.
    fn pack(&mut self, uploads: &[UploadSpec], root: &Path) -> anyhow::Result<()> {
        for package in self.objects.iter_mut().filter(|object| object["kind"] == "Package") {
            for field in ["source", "deployment"] {
                let Some(wanted) =
                    text(package, &format!("/spec/{field}/url")).strip_prefix(ARCHIVE_SCHEME).map(str::to_owned)
                else {
                    continue;
                };
                if !self.archives.contains_key(&wanted) {
                    let upload = uploads.iter().rfind(|upload| upload.name == wanted);
                    let upload = upload.with_context(|| {
                        format!("{} names archive {wanted:?}, and no ArchiveUploadSpec does", name(package))
                    })?;
                    let code = upload.pack(root, &mut self.warnings).with_context(|| format!("archive {wanted:?}"))?;
                    self.archives.insert(wanted.clone(), code);
                }
                package["spec"][field] = self.archives.get(&wanted).map(Code::archive).unwrap_or_default();
            }
        }
        Ok(())
    }

    /// Moves every object to `namespace`, with the references that named its own.
    pub fn move_to(&mut self, namespace: &str) {
        fn follow(value: &mut Value, old: &[&str], new: &str) {
            match value {
                Value::Array(items) => items.iter_mut().for_each(|item| follow(item, old, new)),
                Value::Object(fields) => {
                    fields.iter_mut().for_each(|(name, field)| match (name.as_str(), field.as_str()) {
                        ("namespace", Some(named)) if old.contains(&named) => *field = new.into(),
                        ("environment" | "package" | "packageref" | "secrets" | "configmaps", _) => {
                            follow(field, old, new)
                        }
                        _ => {}
                    })
                }
                _ => {}
            }
        }
        for object in &mut self.objects {
            let own = object["metadata"]["namespace"].as_str().unwrap_or("default").to_owned();
            follow(&mut object["spec"], &[&own], namespace);
            object["metadata"]["namespace"] = namespace.into();
        }
    }
}
