//! `fissile backup`: a namespace's objects and uploads, as a spec folder that `fissile apply` restores anywhere.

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
    cluster::{self, Cluster, items, text},
    exit::{Code, bad_input, explain},
    forward::Home,
    output::{note, print},
    route_check::is_check,
    specs::{ARCHIVE_SCHEME, replace_namespace},
};
use crate::{
    api::archive::{Archive, ArchiveId, STORE_PATH},
    manifests::crds,
    protocol::store::{FORWARDED_PORT, STORE},
    support::yaml,
};

/// How long the store may send nothing.
const SILENCE: Duration = Duration::from_secs(60);

#[derive(Debug, clap::Args)]
pub struct Options {
    /// A new or empty folder.
    folder: PathBuf,
    #[command(flatten)]
    home: Home,
}

pub async fn run(options: Options, common: cluster::Options) -> anyhow::Result<()> {
    let folder = &options.folder;
    ensure!(
        !folder.exists() || fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none()),
        bad_input(format!(
            "{} is not an empty folder; give a new one",
            folder.display()
        ))
    );
    let cluster = Cluster::connect(&common).await?;
    let mut objects = Vec::new();
    for crd in crds::all()
        .iter()
        .filter(|crd| crd["spec"]["scope"] == "Namespaced")
    {
        let kind = text(crd, "/spec/names/kind");
        let found = if kind == "FunctionServiceRecord" {
            Vec::new()
        } else {
            cluster.list(kind).await?
        };
        objects.extend(
            found
                .iter()
                .filter(|object| !is_temporary(object))
                .map(|object| portable(kind, object)),
        );
    }
    ensure!(
        !objects.is_empty(),
        bad_input(format!(
            "namespace {:?} has nothing to back up",
            cluster.namespace
        ))
    );
    let archives = name_archives(&mut objects, &cluster.namespace);
    let uploads: BTreeSet<_> = archives.iter().map(|id| &id.sha256).collect();
    let upload_spec = |sha256: &&String| json!({"kind": "ArchiveUploadSpec", "name": sha256, "include": [format!("archives/{sha256}")]});
    let documents: Vec<_> = uploads
        .iter()
        .map(upload_spec)
        .chain(objects.iter().cloned())
        .collect();
    for part in ["archives", "specs"] {
        fs::create_dir_all(folder.join(part))
            .with_context(|| format!("making {}", folder.display()))
            .map_err(bad_input)?;
    }
    // One archive that is lost must not keep the others from being saved.
    let mut lost = 0;
    for id in &archives {
        if let Err(error) = download(&cluster, &options.home, id, &folder.join("archives")).await {
            let (code, cause) = explain(&error);
            if code == Code::Cluster as u8 {
                return Err(error);
            }
            note(format!("archive {}: {cause}", id.sha256));
            lost += 1;
        }
    }
    fs::write(
        folder.join("specs/objects.yaml"),
        yaml::documents(&documents)?,
    )
    .context("writing the objects")?;
    let mut needed = BTreeSet::new();
    objects
        .iter()
        .for_each(|object| references(&object["spec"], &mut needed));
    if !needed.is_empty() {
        note(format!(
            "not included, and needed by a restore: {}",
            Vec::from_iter(needed).join(", ")
        ));
    }
    ensure!(
        lost == 0,
        "{lost} of the archives are missing from {}",
        folder.display()
    );
    print(format!(
        "saved {} objects and {} archives in {}\n",
        objects.len(),
        uploads.len(),
        folder.display()
    ))
}

/// What a deploy that is under way has made for itself.
fn is_temporary(object: &Value) -> bool {
    is_check(object)
        || items(object, "/metadata/ownerReferences")
            .iter()
            .any(|owner| owner["kind"] == "Package")
}

/// The object without what ties it to this namespace or cluster.
fn portable(kind: &str, object: &Value) -> Value {
    let mut metadata = cluster::own_metadata(object);
    metadata["name"] = object["metadata"]["name"].clone();
    let mut spec = json!({});
    json_patch::merge(&mut spec, object.get("spec").unwrap_or(&json!({})));
    replace_namespace(&mut spec, text(object, "/metadata/namespace"), "");
    json!({"apiVersion": "fission.io/v1", "kind": kind, "metadata": metadata, "spec": spec})
}

/// Points each Package at a file in place of the store, and returns the archives for those files.
fn name_archives(objects: &mut [Value], namespace: &str) -> BTreeSet<ArchiveId> {
    let mut archives = BTreeSet::new();
    for package in objects
        .iter_mut()
        .filter(|object| object["kind"] == "Package")
    {
        for field in ["source", "deployment"] {
            let archive: Archive =
                serde_json::from_value(package["spec"][field].clone()).unwrap_or_default();
            // Naming another namespace's archive must not be a way to get a copy of it.
            if let Some(id) = archive
                .stored(namespace)
                .filter(|id| !id.has_namespace() || id.holder == namespace)
            {
                package["spec"][field] = json!({"url": format!("{ARCHIVE_SCHEME}{}", id.sha256)});
                archives.insert(id);
            }
        }
    }
    archives
}

/// Adds the Secrets and ConfigMaps that a spec names. Every field that does has the word in its own name.
fn references(value: &Value, found: &mut BTreeSet<String>) {
    for item in value.as_array().into_iter().flatten() {
        references(item, found);
    }
    for (field, inner) in value.as_object().into_iter().flatten() {
        let field = field.to_ascii_lowercase();
        let Some(kind) = ["secret", "configmap"]
            .into_iter()
            .find(|kind| field.contains(kind))
        else {
            references(inner, found);
            continue;
        };
        for named in inner
            .as_array()
            .map_or(std::slice::from_ref(inner), Vec::as_slice)
        {
            let name = named
                .as_str()
                .or(named["name"].as_str())
                .or(named["secretName"].as_str());
            found.extend(
                name.filter(|name| !name.is_empty())
                    .map(|name| format!("{kind}/{name}")),
            );
        }
    }
}

/// The file gets its name, the digest, only once it is whole.
async fn download(
    cluster: &Cluster,
    home: &Home,
    id: &ArchiveId,
    folder: &Path,
) -> anyhow::Result<()> {
    let mut store = home.connect(cluster, STORE, FORWARDED_PORT).await?;
    let request = Request::get(format!("{STORE_PATH}?id={id}"))
        .header(HOST, "localhost")
        .body(Full::default())?;
    let response = timeout(SILENCE, store.send_request(request))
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
    while let Some(frame) = timeout(SILENCE, body.frame())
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
        let (spec, mut found) = (
            json!({
                "secrets": [{"name": "a"}], "configmaps": [{"name": "b"}], "buildSecret": "c", "imagepullsecret": "",
                "env": [{"name": "X", "valueFrom": {"secretKeyRef": {"name": "d", "key": "k"}}}],
                "podspec": {"volumes": [{"name": "v", "secret": {"secretName": "e"}}]},
            }),
            BTreeSet::new(),
        );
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
