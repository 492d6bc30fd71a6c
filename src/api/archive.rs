//! Archive: where a Package's bytes are.

use std::fmt;

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use k8s_openapi::api::core::v1::LocalObjectReference;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    common::Problem,
    reason::Reason,
    schema::{rules, set},
    text_files::{self, TextFiles},
};

pub const MAX_LITERAL_BYTES: usize = 262_144;
/// The path of the store's API, as in Fission.
pub const STORE_PATH: &str = "/v1/archive";
pub const STORE_SCHEME: &str = "store://";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-kubernetes-validations" = rules(&[(
    &format!("[{}, {}, {}].filter(given, given).size() <= 1",
        set("literal"), set("url"), set("oci.image")),
    "give at most one of literal, url and oci",
), (
    &format!("!has(self.files) || size(self.files) == 0 || !({} || {} || {})",
        set("literal"), set("url"), set("oci.image")),
    "files cannot be given with literal, url or oci",
)])))]
pub struct Archive {
    /// Optional: whichever of `literal`, `url` and `oci` is set decides.
    #[serde(rename = "type")]
    #[schemars(extend("enum" = ["", "literal", "url", "oci"]))]
    pub type_: String,
    /// One file or a zip, in base64: at most 262,144 bytes once decoded.
    #[schemars(length(max = 360_000), pattern(r"^[A-Za-z0-9+/\s]*(=\s*){0,2}$"))]
    pub literal: Option<String>,
    /// An http or https address of one file or a zip, which the function's pod downloads; or
    /// `store://SHA256` for one that `fissile deploy` has uploaded.
    #[schemars(length(max = 8192))]
    pub url: String,
    /// What a download must hash to.
    pub checksum: Checksum,
    /// An image that holds the code. The function's pod pulls it.
    pub oci: Option<Oci>,
    /// The text of each file, by its path: at most 64 files and 200,000 bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("maxProperties" = text_files::MAX_FILES))]
    pub files: Option<TextFiles>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Checksum {
    /// Optional; `sha256` is the only kind.
    #[serde(rename = "type")]
    #[schemars(extend("enum" = ["", "sha256"]))]
    pub type_: String,
    /// 64 hex digits.
    #[schemars(pattern("^([0-9a-fA-F]{64})?$"))]
    pub sum: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["image"]))]
pub struct Oci {
    /// The image that holds the code.
    #[schemars(length(max = 1024))]
    pub image: String,
    /// Secrets with which to pull it.
    pub image_pull_secrets: Option<Vec<LocalObjectReference>>,
    /// The folder of the image that holds the code.
    pub sub_path: String,
    /// The image's digest, such as `sha256:9f86...`. Required, unless `image` ends in it.
    pub digest: String,
}

/// An archive that has passed its checks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Payload {
    Literal(Bytes),
    Url {
        url: String,
        sha256: Option<String>,
    },
    Stored(ArchiveId),
    Oci {
        image: Image,
        sub_path: String,
        pull_secrets: Vec<String>,
    },
}

impl Payload {
    pub fn stored(&self) -> Option<&ArchiveId> {
        match self {
            Self::Stored(id) => Some(id),
            _ => None,
        }
    }
}

/// Names an archive in the store: `SHA256.HOLDER`. Each holder has its own copy, so that knowing a
/// digest gives nobody another tenant's code.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct ArchiveId {
    pub sha256: String,
    /// A namespace. Fission's CLI names none, so its uploads get `_` and a random number, and
    /// belong to whoever has been told the whole id.
    pub holder: String,
}

const SHA256_DIGITS: usize = 64;
/// The longest name of a namespace.
const MAX_HOLDER_BYTES: usize = 63;

fn is_sha256(text: &str) -> bool {
    text.len() == SHA256_DIGITS
        && text
            .bytes()
            .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

impl ArchiveId {
    pub fn new(sha256: &str, holder: &str) -> Option<Self> {
        let fit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'z' | b'-' | b'_');
        let valid = is_sha256(sha256)
            && (1..=MAX_HOLDER_BYTES).contains(&holder.len())
            && holder.bytes().all(fit);
        valid.then(|| Self {
            sha256: sha256.to_owned(),
            holder: holder.to_owned(),
        })
    }

    pub fn parse(text: &str) -> Option<Self> {
        text.split_once('.')
            .and_then(|(sha256, holder)| Self::new(sha256, holder))
    }

    pub fn has_namespace(&self) -> bool {
        !self.holder.starts_with('_')
    }
}

impl fmt::Display for ArchiveId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.sha256, self.holder)
    }
}

impl From<ArchiveId> for String {
    fn from(id: ArchiveId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for ArchiveId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or("not an archive's id")
    }
}

/// An OCI image, pinned.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Image {
    /// A host, with any port.
    pub registry: String,
    pub repository: String,
    pub sha256: String,
}

/// The registry of an image whose name has none.
pub const DEFAULT_REGISTRY: &str = "docker.io";

/// Whether it has only letters, digits and these marks, and starts with something other than a dot.
fn is_name(text: &str, marks: &str) -> bool {
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || marks.contains(it);
    text.starts_with(|first| first != '.') && text.chars().all(is_allowed)
}

impl Oci {
    fn pinned(&self) -> Result<Image, String> {
        let (name, own) = self
            .image
            .trim()
            .split_once('@')
            .unwrap_or((self.image.trim(), ""));
        let digest = match (own, self.digest.trim()) {
            ("", "") => {
                return Err(
                    "oci.digest is required, because a tag can move; the push printed it".into(),
                );
            }
            (digest, "") | ("", digest) => digest,
            (own, given) if own == given => own,
            _ => return Err("oci.digest differs from the digest in oci.image".into()),
        };
        let sha256 = digest.strip_prefix("sha256:").filter(|hex| is_sha256(hex));
        let sha256 = sha256
            .ok_or("oci.digest must be sha256: and 64 lower-case hex digits")?
            .to_owned();
        let (registry, path) = match name.split_once('/') {
            Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => (host, path),
            _ => (DEFAULT_REGISTRY, name),
        };
        let path = path.split(':').next().unwrap_or_default();
        if !is_name(registry, ".-:[]") || !path.split('/').all(|part| is_name(part, "._-")) {
            return Err(format!(
                "oci.image {:?} is not an image's name, such as HOST/NAME:TAG",
                self.image
            ));
        }
        let library = if registry == DEFAULT_REGISTRY && !path.contains('/') {
            "library/"
        } else {
            ""
        };
        Ok(Image {
            registry: registry.to_ascii_lowercase(),
            repository: format!("{library}{path}"),
            sha256,
        })
    }

    fn payload(&self) -> Result<Payload, String> {
        let parts: Vec<_> = self
            .sub_path
            .split('/')
            .filter(|part| !matches!(*part, "" | "."))
            .collect();
        if parts.contains(&"..") {
            return Err("oci.subPath cannot contain '..'".into());
        }
        let pull_secrets = self
            .image_pull_secrets
            .iter()
            .flatten()
            .map(|secret| secret.name.clone())
            .collect();
        Ok(Payload::Oci {
            image: self.pinned()?,
            sub_path: parts.join("/"),
            pull_secrets,
        })
    }
}

impl Archive {
    fn given_literal(&self) -> Option<&str> {
        self.literal
            .as_deref()
            .filter(|literal| !literal.is_empty())
    }

    fn given_files(&self) -> Option<&TextFiles> {
        self.files.as_ref().filter(|files| !files.is_empty())
    }

    pub fn is_set(&self) -> bool {
        self.given_literal().is_some()
            || self.given_files().is_some()
            || !self.url.is_empty()
            || self.oci.is_some()
    }

    /// `field` is where it stands in a Package of `namespace`.
    pub fn payload(&self, field: &str, namespace: &str) -> Result<Payload, Problem> {
        let payload = match (self.given_literal(), &self.oci) {
            (Some(literal), _) => decode(literal).map(literal_of),
            (None, _) if let Some(files) = self.given_files() => text_files::zip(files)
                .map(literal_of)
                .map_err(|cause| format!("files {cause}")),
            (None, Some(oci)) if self.url.is_empty() => oci.payload(),
            _ => self.addressed(namespace),
        };
        payload.map_err(|cause| Problem::new(Reason::InvalidArchive, format!("{field}.{cause}")))
    }

    /// What its URL names in the store. Fission's CLI writes the store's own address, and Fissile's
    /// `store://`.
    pub fn stored(&self, namespace: &str) -> Option<ArchiveId> {
        if let Some(address) = self.url.trim().strip_prefix(STORE_SCHEME) {
            let sha256 = address
                .split_once('#')
                .map_or(address, |(sha256, _)| sha256);
            return ArchiveId::new(sha256, namespace);
        }
        let url = url::Url::parse(self.url.trim())
            .ok()
            .filter(|url| url.path() == STORE_PATH)?;
        url.query_pairs()
            .find(|(name, _)| name == "id")
            .and_then(|(_, id)| ArchiveId::parse(&id))
    }

    fn addressed(&self, namespace: &str) -> Result<Payload, String> {
        let sha256 = Some(self.checksum.sum.to_lowercase()).filter(|sum| !sum.is_empty());
        match (self.stored(namespace), url::Url::parse(self.url.trim())) {
            (Some(id), _) if id.has_namespace() && id.holder != namespace => {
                Err("url names an archive of another namespace; upload it to this one".into())
            }
            (Some(id), _) if sha256.as_ref().is_some_and(|sum| *sum != id.sha256) => {
                Err("checksum.sum differs from the digest in the url".into())
            }
            (Some(id), _) => Ok(Payload::Stored(id)),
            (None, Ok(url)) if matches!(url.scheme(), "http" | "https") => Ok(Payload::Url {
                url: url.into(),
                sha256,
            }),
            (None, Ok(url)) if url.scheme() == "archive" => {
                Err("url names files of a spec folder; apply that with `fissile apply`".into())
            }
            _ => Err("url must be an http or https URL, or store://SHA256".into()),
        }
    }
}

/// It may be held for long, so it keeps no spare room.
fn literal_of(bytes: Vec<u8>) -> Payload {
    Payload::Literal(bytes.into_boxed_slice().into())
}

/// `base64` wraps its output in lines, and people paste it so.
fn decode(literal: &str) -> Result<Vec<u8>, String> {
    let invalid = |cause: String| format!("literal {cause}");
    let compact: String = literal.split_ascii_whitespace().collect();
    let bytes = BASE64_STANDARD
        .decode(compact)
        .map_err(|error| invalid(format!("is not base64: {error}")))?;
    if bytes.len() > MAX_LITERAL_BYTES {
        return Err(invalid(format!(
            "holds {} bytes, over the limit of {MAX_LITERAL_BYTES}; use a url",
            bytes.len()
        )));
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn payload(archive: Value) -> Result<Payload, String> {
        from_value::<Archive>(archive)
            .unwrap()
            .payload("source", "ns")
            .map_err(|problem| problem.message)
    }

    #[test]
    fn a_literal_wrapped_in_lines_decodes_like_a_plain_one() {
        assert_eq!(
            payload(json!({"literal": "aGVs\r\nbG8=\n"})),
            Ok(Payload::Literal("hello".into()))
        );
    }

    #[test]
    fn both_spellings_of_a_stored_archive_are_known() {
        let sha256 = "a".repeat(64);
        let stored = |holder| Ok(Payload::Stored(ArchiveId::new(&sha256, holder).unwrap()));
        assert_eq!(
            payload(json!({"url": format!("store://{sha256}")})),
            stored("ns")
        );
        assert_eq!(
            payload(json!({"url": format!("http://store.x/v1/archive?id={sha256}._7")})),
            stored("_7")
        );
        let foreign =
            payload(json!({"url": "http://storagesvc.fission/v1/archive?id=%2Ffission%2Fa.b"}));
        assert!(matches!(foreign, Ok(Payload::Url { .. })));
    }

    #[test]
    fn images_are_named_as_container_tools_name_them() {
        for (name, registry, repository) in [
            ("code", "docker.io", "library/code"),
            ("team/code:1", "docker.io", "team/code"),
            ("localhost/code", "localhost", "code"),
            (
                "Registry.example:5000/a/b:v1.2",
                "registry.example:5000",
                "a/b",
            ),
            ("[fd00::1]:5000/a", "[fd00::1]:5000", "a"),
        ] {
            let image = Oci {
                image: format!("{name}@sha256:{}", "0".repeat(64)),
                ..Default::default()
            }
            .pinned()
            .unwrap();
            assert_eq!(image.registry, registry);
            assert_eq!(image.repository, repository);
        }
    }

    #[test]
    fn what_cannot_run_says_why() {
        let sha256 = "a".repeat(64);
        let digest = format!("sha256:{sha256}");
        for (archive, cause) in [
            (json!({"files": {"../a": ""}}), "files has the name"),
            (json!({"url": "archive://x"}), "fissile apply"),
            (json!({"url": "store://../x"}), "store://SHA256"),
            (
                json!({"url": format!("http://s/v1/archive?id={sha256}.other")}),
                "another namespace",
            ),
            (
                json!({"url": format!("store://{sha256}"), "checksum": {"sum": "b".repeat(64)}}),
                "differs",
            ),
            (json!({"literal": "A".repeat(352_000)}), "over the limit"),
            (
                json!({"oci": {"image": "a/b:latest"}}),
                "digest is required",
            ),
            (
                json!({"oci": {"image": "a.example/../b", "digest": digest}}),
                "not an image's name",
            ),
            (
                json!({"oci": {"image": "b", "digest": digest, "subPath": "x/../.."}}),
                "subPath",
            ),
        ] {
            let message = payload(archive).unwrap_err();
            assert!(
                message.starts_with("source.") && message.contains(cause),
                "{message}"
            );
        }
    }
}
