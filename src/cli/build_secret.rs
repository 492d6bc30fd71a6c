//! The Secret that carries registry settings to a Package's build.

use anyhow::Context;
use k8s_openapi::{
    ByteString, api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::{Api, ResourceExt, api::PostParams};
use serde_json::Value;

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

const SHARED_PREFIX: &str = "build-settings-";
/// A setting with one of these in its name holds a credential.
const CREDENTIAL_WORDS: [&str; 6] = ["_auth", "npmauth", "password", "token", "username", "email"];

pub fn name_for(package: &str) -> String {
    format!(
        "{}-build-settings",
        labels::dns_label(package, NAME_PREFIX_LENGTH)
    )
}

/// Names the Secret of layers with these settings. It follows from all but the credentials, so that
/// it reveals none, and a new password builds nothing.
pub fn shared_name(settings: &Settings) -> String {
    let mut identity = String::new();
    for (file, content) in settings {
        let text = String::from_utf8_lossy(content);
        identity.push_str(file);
        let kept = if file == ".netrc" {
            machines(&text)
        } else {
            text.lines().map(without_credentials).collect()
        };
        for line in kept {
            identity.push('\n');
            identity.push_str(&line);
        }
    }
    format!("{SHARED_PREFIX}{}", labels::short_hash(identity.as_bytes()))
}

/// The hosts that a `.netrc` has logins for.
fn machines(netrc: &str) -> Vec<String> {
    let words: Vec<&str> = netrc.split_whitespace().collect();
    let entries = words.windows(2).filter(|pair| pair[0] == "machine");
    entries.map(|pair| pair[1].to_owned()).collect()
}

fn without_credentials(line: &str) -> String {
    let mut kept = Vec::new();
    for word in line.split_whitespace() {
        let (before, url) = word.split_once("://").unwrap_or((word, ""));
        let lower = before.to_ascii_lowercase();
        // npm's `//HOST/:_authToken=...` says which registry the credential is for.
        if let Some((registry, _)) = word.split_once("/:").filter(|_| word.starts_with("//")) {
            kept.push(registry);
            break;
        }
        if word.starts_with(['#', ';']) || CREDENTIAL_WORDS.iter().any(|it| lower.contains(it)) {
            break;
        }
        kept.push(match word.rsplit_once('@') {
            // A login, also that of a proxy which is given with no scheme.
            Some((login, place)) if url.contains('@') || login.contains(':') => place,
            _ => word,
        });
    }
    kept.join(" ")
}

/// Writes the Secret that `package` names, if there are settings. `live` is a stored Package that
/// is to be among its owners, or null.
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
        let written_for = secret.annotations().get(WRITTEN_FOR);
        let is_ours = written_for == Some(&key.name)
            || (written_for.is_some() && secret_name.starts_with(SHARED_PREFIX))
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
    secret
        .annotations_mut()
        .insert(WRITTEN_FOR.into(), key.name);
    if !live.is_null() {
        let owner: OwnerReference = serde_json::from_value(owner_reference(live))?;
        let owners = secret.owner_references_mut();
        if owners.iter().all(|it| it.uid != owner.uid) {
            owners.push(owner);
        }
    }
    secret.data = Some(
        settings
            .iter()
            .map(|(file, content)| (file.clone(), ByteString(content.clone())))
            .collect(),
    );
    if found.as_ref() == Some(&secret) {
        return Ok(());
    }
    // Of two deploys at once, the later one's settings stand, as its code does.
    secret.metadata.resource_version = None;
    let params = PostParams {
        dry_run: cluster.dry_run,
        ..Default::default()
    };
    let written = match found {
        Some(_) => secrets.replace(secret_name, &params, &secret).await,
        None => match secrets.create(&params, &secret).await {
            // A deploy of another function with these settings has just made it.
            Err(kube::Error::Api(status))
                if status.code == 409 && secret_name.starts_with(SHARED_PREFIX) =>
            {
                return Ok(());
            }
            created => created,
        },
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_name_follows_all_but_credentials() {
        let name = |file: &str, text: String| shared_name(&[(file.into(), text.into())].into());
        for (file, line, is_credential) in [
            (".netrc", "machine host login X", true),
            (".netrc", "machine X login me", false),
            (".npmrc", "//host/:_authToken=X", true),
            (".npmrc", "//X/:_authToken=secret", false),
            (".npmrc", "@team:registry=https://X@host", true),
            (".yarnrc.yml", "  npmAuthIdent: X", true),
            ("pip.conf", "proxy = me:X@host:3128", true),
            ("pip.conf", "# X", true),
            ("pip.conf", "index-url = https://me:pw@X/simple", false),
            (".npmrc", "@X:registry=https://host", false),
            (".npmrc", "legacy-peer-deps=X", false),
        ] {
            let [one, two] = ["one", "two"].map(|it| name(file, line.replace('X', it)));
            assert_eq!(one == two, is_credential, "{line}");
        }
    }
}
