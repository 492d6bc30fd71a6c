//! Package: a function's code as a literal or a URL.

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::{api::core::v1::LocalObjectReference, apimachinery::pkg::apis::meta::v1::Condition};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    common::{Problem, Reference, flagged},
    schema::{rules, set},
};

/// Where the code is.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "fission.io", version = "v1", kind = "Package", namespaced, category = "fissile", shortname = "pkg")]
#[kube(status = "PackageStatus", doc = "Code for functions: one file or a zip, held in the object or at a URL.")]
#[kube(printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"))]
#[kube(printcolumn(name = "Build", type_ = "string", json_path = ".status.buildstatus"))]
#[kube(printcolumn(name = "Environment", type_ = "string", json_path = ".spec.environment.name"))]
#[serde(default)]
#[schemars(extend("x-kubernetes-validations" = rules(&[
    (&format!("!{}", set("source.oci.image")), "an OCI image can only be a deployment archive"),
])))]
pub struct PackageSpec {
    /// The Environment that the code is for.
    pub environment: Reference,
    /// Stored, but source packages are not built yet.
    pub source: Archive,
    /// Code that is ready to run.
    pub deployment: Archive,
    /// Stored, but source packages are not built yet.
    pub buildcmd: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-kubernetes-validations" = rules(&[(
    &format!("[{}, {}, {}].filter(given, given).size() <= 1", set("literal"), set("url"), set("oci.image")),
    "give at most one of literal, url and oci",
)])))]
pub struct Archive {
    /// Optional: whichever of `literal`, `url` and `oci` is set decides.
    #[serde(rename = "type")]
    #[schemars(extend("enum" = ["", "literal", "url", "oci"]))]
    pub type_: String,
    /// One file or a zip, in base64: at most 262,144 bytes once decoded.
    #[schemars(length(max = 360_000), pattern(r"^[A-Za-z0-9+/\s]*(=\s*){0,2}$"))]
    pub literal: Option<String>,
    /// An http or https address of one file or a zip. The function's pod downloads it.
    #[schemars(length(max = 8192))]
    pub url: String,
    /// What a download must hash to.
    pub checksum: Checksum,
    /// Stored, but OCI packages are not implemented.
    pub oci: Option<Oci>,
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
    /// The digest that the image must have.
    pub digest: String,
}

/// A deployment archive that has passed its checks.
#[derive(Debug, PartialEq)]
pub enum Payload {
    Literal(Vec<u8>),
    Url { url: String, sha256: Option<String> },
}

const MAX_LITERAL_BYTES: usize = 262_144;

impl Archive {
    fn is_set(&self) -> bool {
        self.literal.as_ref().is_some_and(|literal| !literal.is_empty()) || !self.url.is_empty()
    }
}

impl PackageSpec {
    /// The code to run, or why there is none.
    pub fn payload(&self) -> Result<Payload, Problem> {
        let archive = &self.deployment;
        if let Some(literal) = archive.literal.as_ref().filter(|literal| !literal.is_empty()) {
            return decode(literal).map(Payload::Literal);
        }
        if !archive.url.is_empty() {
            let url = url::Url::parse(archive.url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            let url =
                url.ok_or_else(|| Problem::new("InvalidArchive", "deployment.url must be an http or https URL"))?;
            let sha256 = Some(archive.checksum.sum.to_lowercase()).filter(|sum| !sum.is_empty());
            return Ok(Payload::Url { url: url.into(), sha256 });
        }
        let (reason, cause) = match (&archive.oci, self.source.is_set()) {
            (Some(_), _) => ("Unsupported", "OCI packages are not implemented"),
            (None, true) => ("Unsupported", "source packages are not built yet"),
            (None, false) => ("InvalidArchive", "the Package holds no code"),
        };
        Err(Problem::new(reason, format!("{cause}; set deployment.literal or deployment.url")))
    }

    /// Fields in use that have no effect.
    pub fn unsupported(&self) -> Vec<&'static str> {
        flagged(&[
            ("source", self.source.is_set()),
            ("buildcmd", !self.buildcmd.is_empty()),
            ("deployment.oci", self.deployment.oci.is_some()),
        ])
    }
}

/// `base64` wraps its output in lines, and people paste it so.
fn decode(literal: &str) -> Result<Vec<u8>, Problem> {
    let invalid = |cause: String| Problem::new("InvalidArchive", format!("deployment.literal {cause}"));
    let compact: String = literal.split_ascii_whitespace().collect();
    let bytes = BASE64_STANDARD.decode(compact).map_err(|error| invalid(format!("is not base64: {error}")))?;
    if bytes.len() > MAX_LITERAL_BYTES {
        return Err(invalid(format!("holds {} bytes, over the limit of {MAX_LITERAL_BYTES}; use a url", bytes.len())));
    }
    Ok(bytes)
}

/// What the operator last saw.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PackageStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// `none` when there is code that needs no build, `failed` when there is none to run.
    pub buildstatus: String,
    /// Why it failed.
    pub buildlog: String,
    /// Written by Fission's tools.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content_hash: Option<String>,
    /// Written by Fission's tools.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_update_timestamp: Option<String>,
    /// Ready and FieldsSupported.
    pub conditions: Vec<Condition>,
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn payload(spec: serde_json::Value) -> Result<Payload, Problem> {
        from_value::<PackageSpec>(spec).unwrap().payload()
    }

    #[test]
    fn a_literal_wrapped_in_lines_decodes_like_a_plain_one() {
        assert_eq!(
            payload(json!({"deployment": {"literal": "aGVs\r\nbG8=\n"}})),
            Ok(Payload::Literal(b"hello".into()))
        );
    }

    #[test]
    fn what_cannot_run_says_why() {
        let reason = |spec| payload(spec).unwrap_err().reason;
        assert_eq!(reason(json!({"deployment": {"url": "archive://x"}})), "InvalidArchive");
        assert_eq!(reason(json!({"deployment": {"checksum": {}}, "source": {"checksum": {}}})), "InvalidArchive");
        assert_eq!(reason(json!({"source": {"url": "http://a/b.zip"}})), "Unsupported");
        assert_eq!(reason(json!({"deployment": {"literal": "A".repeat(352_000)}})), "InvalidArchive");
    }
}
