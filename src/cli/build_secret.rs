//! The Secret that carries registry settings to a Package's build.

use anyhow::Context;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, ResourceExt, api::PostParams};
use serde_json::{Value, json};

use super::{
    cluster::Cluster,
    exit::bad_input,
    files::Settings,
    object::{owner_reference, text},
    output::{name, note},
};
use crate::api::labels;

/// An annotation on the Secret: the name of the Package for which it was written.
const WRITTEN_FOR: &str = "fissile.io/build-settings-of";

/// With its suffix, the Secret's name stays within the 253 characters that a name may have.
const NAME_PREFIX_LENGTH: usize = 200;

pub fn name_for(package: &str) -> String {
    format!(
        "{}-build-settings",
        labels::dns_label(package, NAME_PREFIX_LENGTH)
    )
}

/// Writes the Secret that `package` names, if there are settings. `live` is the Package as it is
/// stored, or null.
pub async fn write(
    cluster: &Cluster,
    package: &Value,
    live: &Value,
    settings: &Settings,
) -> anyhow::Result<()> {
    if settings.is_empty() {
        return Ok(());
    }
    let key = cluster.key_of(package);
    let secret_name = text(package, "/spec/buildSecret");
    let secrets = Api::<Secret>::namespaced(cluster.client.clone(), &key.namespace);
    let doing = || format!("writing the build's registry settings to Secret {secret_name:?}");
    let found = secrets.get_opt(secret_name).await.with_context(doing)?;
    if let Some(secret) = &found {
        let is_ours = secret.annotations().get(WRITTEN_FOR) == Some(&key.name)
            || text(live, "/spec/buildSecret") == secret_name;
        if !is_ours {
            return Err(bad_input(format!(
                "Secret {secret_name:?} is not {}'s, which needs that name for registry settings",
                name(package)
            )));
        }
    }
    let mut secret = found.clone().unwrap_or_default();
    secret.metadata.name = Some(secret_name.into());
    // Of two deploys at once, the later one's settings stand, as its code does.
    secret.metadata.resource_version = None;
    secret
        .annotations_mut()
        .insert(WRITTEN_FOR.into(), key.name);
    if !live.is_null() {
        secret.metadata.owner_references = serde_json::from_value(json!([owner_reference(live)]))?;
    }
    secret.data = Some(
        settings
            .iter()
            .map(|(file, content)| (file.clone(), ByteString(content.clone())))
            .collect(),
    );
    let params = PostParams {
        dry_run: cluster.dry_run,
        ..Default::default()
    };
    let written = match found {
        Some(_) => secrets.replace(secret_name, &params, &secret).await,
        None => secrets.create(&params, &secret).await,
    };
    written.with_context(doing)?;
    Ok(())
}

/// The Secret that the stored Package names, unless it has been deleted. It serves a checkout that
/// lacks the settings, as one on CI does.
pub async fn inherited(cluster: &Cluster, live: &Value) -> Option<String> {
    let secret_name = text(live, "/spec/buildSecret");
    if secret_name.is_empty() {
        return None;
    }
    let secrets =
        Api::<Secret>::namespaced(cluster.client.clone(), &cluster.key_of(live).namespace);
    // Someone who may not read Secrets cannot tell, and so changes nothing.
    let is_gone = matches!(secrets.get_metadata_opt(secret_name).await, Ok(None));
    (!is_gone).then(|| secret_name.to_owned())
}

/// For manifests that are printed, which never hold the Secret.
pub fn say_it_is_needed(package: &Value, settings: &Settings) {
    if settings.is_empty() {
        return;
    }
    let secret_name = text(package, "/spec/buildSecret");
    let files = settings.keys().cloned().collect::<Vec<_>>().join(", ");
    note(format!(
        "{} needs Secret {secret_name:?}, which is not printed, with these keys: {files}",
        name(package)
    ));
}
