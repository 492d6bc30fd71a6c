//! Generates `crds/`, `config/default`, `olm/`, the Helm chart, the API reference and the table of reasons from
//! the types, so that none can drift.

pub mod crds;
mod file;
mod helm;
mod install;
mod keep;
mod names;
mod olm;
mod rbac;
mod reasons;
mod reference;
pub mod rights;

use std::path::Path;

use anyhow::Context;
use serde_json::{Value, json};

use self::file::File;
pub use self::{
    install::{Install, OLDEST_KUBERNETES},
    names::{image, namespace, object_name},
    olm::Release,
};
use crate::support::yaml;

/// The whole install, as one YAML stream.
pub fn render(install: &Install) -> anyhow::Result<String> {
    let mut objects = crds::all();
    objects.extend(without_definitions(install));
    Ok(yaml::documents(&objects)?)
}

pub fn without_definitions(install: &Install) -> Vec<Value> {
    let files = install.files().into_iter();
    files.flat_map(|(_, objects)| objects).collect()
}

/// A folder of files, each given as its name and objects, with a kustomization that lists them.
fn kustomized(
    folder: &str,
    bases: &[&str],
    contents: &[(String, Vec<Value>)],
) -> anyhow::Result<Vec<File>> {
    let mut resources = bases.to_vec();
    let mut files = Vec::new();
    for (name, objects) in contents {
        resources.push(name);
        files.push(File::yaml(format!("{folder}/{name}"), objects)?);
    }
    let index = json!({
        "apiVersion": "kustomize.config.k8s.io/v1beta1",
        "kind": "Kustomization",
        "resources": resources,
    });
    files.push(File::yaml(
        format!("{folder}/kustomization.yaml"),
        &[index],
    )?);
    Ok(files)
}

fn files(install: &Install, release: &Release) -> anyhow::Result<Vec<File>> {
    let crds: Vec<_> = crds::all()
        .into_iter()
        .map(|crd| (crds::file_name(&crd), vec![crd]))
        .collect();
    let mut files = kustomized("crds", &[], &crds)?;
    files.extend(kustomized(
        "config/default",
        &["../../crds"],
        &install.files(),
    )?);
    files.extend(olm::files(install, release)?);
    files.extend(helm::files(install, release)?);
    files.push(File {
        path: "docs/api.md".into(),
        text: reference::render(&crds::all()),
    });
    files.push(File {
        path: "docs/reasons.md".into(),
        text: reasons::render(),
    });
    Ok(files)
}

pub fn write(root: &Path, install: &Install, release: &Release) -> anyhow::Result<()> {
    for file in files(install, release)? {
        let path = root.join(file.path);
        let context = || format!("writing {}", path.display());
        std::fs::create_dir_all(path.parent().unwrap_or(root)).with_context(context)?;
        std::fs::write(&path, file.text).with_context(context)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Defaults {
        #[command(flatten)]
        install: Install,
        #[command(flatten)]
        release: Release,
    }

    #[test]
    fn generated_files_are_current() {
        let Defaults { install, release } = Defaults::parse_from([""]);
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let files = files(&install, &release).unwrap();
        for File { path, text } in &files {
            let found = std::fs::read_to_string(root.join(path));
            assert!(
                found.is_ok_and(|found| found == *text),
                "{path} is stale: run `make generate`"
            );
        }
        for file in files.iter().filter(|file| !file.path.starts_with("docs/")) {
            for entry in std::fs::read_dir(root.join(&file.path).parent().unwrap()).unwrap() {
                let sibling = entry.unwrap().path();
                let is_generated = files.iter().any(|file| root.join(&file.path) == sibling);
                assert!(
                    sibling.is_dir() || is_generated,
                    "{sibling:?} is not generated"
                );
            }
        }
    }
}
