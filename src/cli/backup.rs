//! `fissile backup`: a namespace's objects and uploads, as a spec folder that `fissile apply`
//! restores anywhere.

use std::{
    collections::BTreeSet,
    fs,
    io::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use http::{Request, header::HOST};
use http_body_util::{BodyExt, Full};
use ring::digest;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    cluster::{self, Cluster},
    exit::{Code, bad_input, explain},
    forward::Installation,
    object::{is_route_check, items, own_metadata, text},
    output::{note, print},
    specs::{ARCHIVE_SCHEME, archive_places, replace_namespace},
};
use crate::{
    api::{
        archive::{Archive, ArchiveId, STORE_PATH},
        package::DELETE_WHEN_UNUSED,
    },
    manifests::crds,
    protocol::store::{FORWARDED_PORT, STORE},
    support::yaml,
};

/// How long the store may send nothing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, clap::Args)]
pub struct Options {
    /// A new or empty folder.
    folder: PathBuf,
    #[command(flatten)]
    installation: Installation,
}

pub async fn run(options: Options, common: cluster::Options) -> anyhow::Result<()> {
    let folder = &options.folder;
    let shown = folder.display();
    let is_empty = fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none());
    if folder.exists() && !is_empty {
        return Err(bad_input(format!(
            "{shown} is not an empty folder; give a new one"
        )));
    }
    let cluster = Cluster::connect(&common).await?;
    let mut objects = read_objects(&cluster).await?;
    if objects.is_empty() {
        return Err(bad_input(format!(
            "namespace {:?} has nothing to back up",
            cluster.namespace
        )));
    }
    let archives = name_archives(&mut objects, &cluster.namespace);
    let digests: BTreeSet<_> = archives.iter().map(|id| id.sha256.as_str()).collect();
    let mut documents: Vec<_> = digests.iter().copied().map(upload_spec).collect();
    documents.extend_from_slice(&objects);

    for part in ["archives", "specs"] {
        fs::create_dir_all(folder.join(part))
            .with_context(|| format!("making {shown}"))
            .map_err(bad_input)?;
    }
    let lost = download_all(&cluster, &options, &archives).await?;
    let manifests = yaml::documents(&documents)?;
    fs::write(folder.join("specs/objects.yaml"), manifests).context("writing the objects")?;
    note_references(&objects);
    ensure!(lost == 0, "{lost} of the archives are missing from {shown}");
    print(format!(
        "saved {} objects and {} archives in {shown}\n",
        objects.len(),
        digests.len()
    ))
}

/// The namespace's objects, of the kinds that people write. A WorkflowRun would run again.
async fn read_objects(cluster: &Cluster) -> anyhow::Result<Vec<Value>> {
    let mut objects = Vec::new();
    for crd in crds::all() {
        let kind = text(&crd, "/spec/names/kind");
        let is_saved = !["FunctionServiceRecord", "WorkflowRun"].contains(&kind);
        if crd["spec"]["scope"] != "Namespaced" || !is_saved {
            continue;
        }
        for object in cluster.list(kind).await? {
            if !is_temporary(&object) {
                objects.push(portable(kind, &object));
            }
        }
    }
    drop_unused_layers(&mut objects);
    Ok(objects)
}

/// They are about to be deleted, and one whose build has failed would fail the restore.
fn drop_unused_layers(objects: &mut Vec<Value>) {
    let mut used = Vec::new();
    for object in objects.iter() {
        let layers = items(object, "/spec/layers").iter();
        used.extend(layers.map(|layer| layer["name"].clone()));
        used.push(object["spec"]["package"]["packageref"]["name"].clone());
    }
    objects.retain(|object| {
        let metadata = &object["metadata"];
        object["kind"] != "Package"
            || metadata["labels"][DELETE_WHEN_UNUSED] != "true"
            || used.contains(&metadata["name"])
    });
}

fn upload_spec(sha256: &str) -> Value {
    json!({"kind": "ArchiveUploadSpec", "name": sha256, "include": [format!("archives/{sha256}")]})
}

/// Returns how many archives are lost. One that is must not keep the others from being saved.
async fn download_all(
    cluster: &Cluster,
    options: &Options,
    archives: &BTreeSet<ArchiveId>,
) -> anyhow::Result<usize> {
    let folder = options.folder.join("archives");
    let mut lost = 0;
    for id in archives {
        if let Err(error) = download(cluster, &options.installation, id, &folder).await {
            let (code, cause) = explain(&error);
            if code == Code::Cluster {
                return Err(error);
            }
            note(format!("archive {}: {cause}", id.sha256));
            lost += 1;
        }
    }
    Ok(lost)
}

fn note_references(objects: &[Value]) {
    let mut needed = BTreeSet::new();
    for object in objects {
        references(&object["spec"], &mut needed);
    }
    if !needed.is_empty() {
        let names = Vec::from_iter(needed).join(", ");
        note(format!("not included, and needed by a restore: {names}"));
    }
}

/// A preview, or what a deploy that is under way has made for itself.
fn is_temporary(object: &Value) -> bool {
    is_route_check(object)
        || !object["spec"]["previewUntil"].is_null()
        || items(object, "/metadata/ownerReferences")
            .iter()
            .any(|owner| owner["kind"] == "Package" || owner["kind"] == "FunctionRelease")
}

/// The object without what ties it to this namespace or cluster.
fn portable(kind: &str, object: &Value) -> Value {
    let mut metadata = own_metadata(object);
    metadata["name"] = object["metadata"]["name"].clone();
    let mut spec = json!({});
    json_patch::merge(&mut spec, object.get("spec").unwrap_or(&json!({})));
    if kind == "FunctionVersion" {
        // What it has found is kept in its status, and generations start again.
        let found = |field: &str| object["status"].get(field).or(object["spec"].get(field));
        let changes = json!({
            "pinned": found("pinned"),
            "packageDigest": found("packageDigest"),
            "functionUID": null,
            "envObservedGeneration": null,
        });
        json_patch::merge(&mut spec, &changes);
    }
    replace_namespace(&mut spec, text(object, "/metadata/namespace"), "");
    json!({"apiVersion": "fission.io/v1", "kind": kind, "metadata": metadata, "spec": spec})
}

/// Points each Package and version at files in place of the store, and returns the archives for
/// those files.
fn name_archives(objects: &mut [Value], namespace: &str) -> BTreeSet<ArchiveId> {
    let mut archives = BTreeSet::new();
    for object in objects {
        for (_, pointer) in archive_places(object) {
            let Some(place) = object.pointer_mut(&pointer) else {
                continue;
            };
            let archive: Archive = serde_json::from_value(place.clone()).unwrap_or_default();
            // Naming another namespace's archive must not be a way to get a copy of it.
            if let Some(id) = archive.stored(namespace)
                && (!id.has_namespace() || id.holder == namespace)
            {
                *place = json!({"url": format!("{ARCHIVE_SCHEME}{}", id.sha256)});
                archives.insert(id);
            }
        }
    }
    archives
}

/// Adds the Secrets and ConfigMaps that a spec names. Every field that does has the word in its own
/// name.
fn references(value: &Value, found: &mut BTreeSet<String>) {
    match value {
        Value::Array(items) => {
            for item in items {
                references(item, found);
            }
        }
        Value::Object(fields) => {
            // The keys of `files` are the user's own.
            for (field, inner) in fields.iter().filter(|(field, _)| *field != "files") {
                let field = field.to_ascii_lowercase();
                match ["secret", "configmap"]
                    .iter()
                    .find(|kind| field.contains(**kind))
                {
                    Some(kind) => add_names(kind, inner, found),
                    None => references(inner, found),
                }
            }
        }
        _ => {}
    }
}

/// `field` holds a name, an object with a name, or a list of those.
fn add_names(kind: &str, field: &Value, found: &mut BTreeSet<String>) {
    let entries = match field {
        Value::Array(entries) => entries,
        single => std::slice::from_ref(single),
    };
    for entry in entries {
        let name = entry
            .as_str()
            .or(entry["name"].as_str())
            .or(entry["secretName"].as_str());
        if let Some(name) = name
            && !name.is_empty()
        {
            found.insert(format!("{kind}/{name}"));
        }
    }
}

/// The file gets its name, the digest, only once it is whole.
async fn download(
    cluster: &Cluster,
    installation: &Installation,
    id: &ArchiveId,
    folder: &Path,
) -> anyhow::Result<()> {
    let mut store = installation.connect(cluster, STORE, FORWARDED_PORT).await?;
    let request = Request::get(format!("{STORE_PATH}?id={id}"))
        .header(HOST, "localhost")
        .body(Full::default())?;
    let response = timeout(IDLE_TIMEOUT, store.send_request(request))
        .await
        .context("the store does not answer")??;
    match response.status().as_u16() {
        200 => {}
        404 => bail!("the store does not have it; deploy its Package again"),
        _ => bail!("the store answered {}", response.status()),
    }
    let mut body = response.into_body();
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    let mut hash = digest::Context::new(&digest::SHA256);
    while let Some(frame) = timeout(IDLE_TIMEOUT, body.frame())
        .await
        .context("the store has stopped sending it")?
    {
        let data = frame
            .context("its download was cut off")?
            .into_data()
            .unwrap_or_default();
        hash.update(&data);
        file.write_all(&data)?;
    }
    ensure!(
        hex::encode(hash.finish()) == id.sha256,
        "the store's copy does not have that digest"
    );
    file.as_file().sync_all()?;
    file.persist(folder.join(&id.sha256))?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_secret_and_config_map_that_a_spec_names_is_listed() {
        let spec = json!({
            "secrets": [{"name": "a"}],
            "configmaps": [{"name": "b"}],
            "buildSecret": "c",
            "imagepullsecret": "",
            "source": {"files": {"secrets.py": "x"}},
            "env": [{"name": "X", "valueFrom": {"secretKeyRef": {"name": "d", "key": "k"}}}],
            "podspec": {"volumes": [{"name": "v", "secret": {"secretName": "e"}}]},
        });
        let mut found = BTreeSet::new();
        references(&spec, &mut found);
        assert_eq!(
            Vec::from_iter(found),
            [
                "configmap/b",
                "secret/a",
                "secret/c",
                "secret/d",
                "secret/e"
            ]
        );
    }

    #[test]
    fn a_deploys_layer_is_saved_only_if_a_function_names_it() {
        let package = |name, label| {
            let metadata = json!({"name": name, "labels": {DELETE_WHEN_UNUSED: label}});
            json!({"kind": "Package", "metadata": metadata})
        };
        let function = json!({"kind": "Function", "spec": {"layers": [{"name": "used"}]}});
        let kept = [package("used", "true"), package("own", ""), function];
        let mut objects = [&kept[..], &[package("unused", "true")]].concat();
        drop_unused_layers(&mut objects);
        assert_eq!(objects, kept);
    }

    #[test]
    fn another_namespaces_archive_is_not_saved() {
        let package = |holder: &str| {
            let url = format!("http://store{STORE_PATH}?id={}.{holder}", "a".repeat(64));
            json!({"kind": "Package", "spec": {"deployment": {"url": url}}})
        };
        let archives = name_archives(
            &mut [package("own"), package("other"), package("_1")],
            "own",
        );
        assert_eq!(
            archives.iter().map(|id| &*id.holder).collect::<Vec<_>>(),
            ["_1", "own"]
        );
    }
}
