//! The code and layers of a version, by content, so that no later edit or build can change them.

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::LocalObjectReference;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    archive::{Archive, Checksum, Oci, Payload, STORE_PATH, STORE_SCHEME},
    common::Problem,
    reason::Reason,
};
use crate::support::sha256;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Pinned {
    /// The code, ready to run. Absent if the snapshot has `code` itself, or runs an image.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<Archive>,
    /// The layers, built, in their order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 5))]
    pub layers: Vec<PinnedLayer>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PinnedLayer {
    /// The Package that it came from.
    #[schemars(length(max = 253))]
    pub name: String,
    /// Its content.
    pub archive: Archive,
}

impl Pinned {
    /// Each payload comes with the name of its Package.
    pub fn of(
        code: Option<(&str, &Payload)>,
        layers: &[(&str, &Payload)],
    ) -> Result<Self, Problem> {
        let mut pinned = Self::default();
        if let Some((name, payload)) = code {
            pinned.code = Some(pin(name, payload)?);
        }
        for (name, payload) in layers {
            pinned.layers.push(PinnedLayer {
                name: (*name).to_owned(),
                archive: pin(name, payload)?,
            });
        }
        Ok(pinned)
    }

    /// The code first.
    pub fn archives(&self) -> impl Iterator<Item = &Archive> {
        let layers = self.layers.iter().map(|layer| &layer.archive);
        self.code.iter().chain(layers)
    }

    /// Whether both hold the same bytes, wherever those are kept.
    pub fn has_content_of(&self, other: &Self, namespace: &str) -> bool {
        let content = |archive| content(archive, namespace);
        self.code.is_some() == other.code.is_some()
            && self
                .archives()
                .map(content)
                .eq(other.archives().map(content))
    }
}

/// Its digest, and for an image the folder in it.
pub fn content(archive: &Archive, namespace: &str) -> Option<(String, String)> {
    let payload = archive.payload("archive", namespace).ok()?;
    let folder = archive.oci.as_ref().map(|oci| oci.sub_path.clone());
    Some((digest(&payload)?, folder.unwrap_or_default()))
}

/// As `packageDigest` spells it. `None` for a URL with no checksum.
pub fn digest(payload: &Payload) -> Option<String> {
    let hex = match payload {
        Payload::Literal(bytes) => sha256(bytes),
        Payload::Url { sha256, .. } => sha256.clone()?,
        Payload::Stored(id) => id.sha256.clone(),
        Payload::Oci { image, .. } => image.sha256.clone(),
    };
    Some(format!("sha256:{hex}"))
}

fn pin(package: &str, payload: &Payload) -> Result<Archive, Problem> {
    let mut archive = Archive::default();
    match payload {
        Payload::Literal(bytes) => archive.literal = Some(BASE64_STANDARD.encode(bytes)),
        Payload::Url { sha256: None, .. } => {
            let message = format!(
                "Package {package:?} has a url and no checksum, so its content could change; give \
                 checksum.sum"
            );
            return Err(Problem::new(Reason::NotPinned, message));
        }
        Payload::Url {
            url,
            sha256: Some(sum),
        } => {
            archive.url.clone_from(url);
            archive.checksum = Checksum {
                type_: "sha256".into(),
                sum: sum.clone(),
            };
        }
        Payload::Stored(id) if id.has_namespace() => {
            archive.url = format!("{STORE_SCHEME}{}", id.sha256);
        }
        // Only the path and the id of such an address count.
        Payload::Stored(id) => archive.url = format!("http://store{STORE_PATH}?id={id}"),
        Payload::Oci {
            image,
            sub_path,
            pull_secrets,
        } => {
            let secrets = pull_secrets.iter().cloned();
            archive.oci = Some(Oci {
                image: format!("{}/{}", image.registry, image.repository),
                image_pull_secrets: Some(
                    secrets.map(|name| LocalObjectReference { name }).collect(),
                ),
                sub_path: sub_path.clone(),
                digest: format!("sha256:{}", image.sha256),
            });
        }
    }
    Ok(archive)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn every_kind_of_archive_is_the_same_once_pinned() {
        let sum = "ab".repeat(32);
        for archive in [
            json!({"literal": "b25l"}),
            json!({"files": {"main.py": "x = 1"}}),
            json!({"url": "https://example.com/a.zip", "checksum": {"sum": sum}}),
            json!({"url": format!("store://{sum}")}),
            json!({"url": format!("http://store.fissile/v1/archive?id={sum}._17")}),
            json!({"oci": {"image": format!("code:1@sha256:{sum}"), "subPath": "./app/"}}),
            json!({"oci": {
                "image": "localhost:5000/team/code",
                "digest": format!("sha256:{sum}"),
                "imagePullSecrets": [{"name": "login"}],
            }}),
        ] {
            let archive: Archive = from_value(archive).unwrap();
            let payload = archive.payload("code", "ns").unwrap();
            let pinned = pin("p", &payload).unwrap();
            assert_eq!(pinned.payload("code", "ns").unwrap(), payload);
        }
    }

    #[test]
    fn a_url_with_no_checksum_cannot_be_pinned() {
        let url = "https://example.com/a.zip".into();
        let problem = pin("p", &Payload::Url { url, sha256: None }).unwrap_err();
        assert_eq!(problem.reason, Reason::NotPinned);
    }
}
