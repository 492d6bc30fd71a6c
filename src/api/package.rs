//! Package: a function's code, ready to run or as source to build.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    archive::{Archive, Payload},
    common::{Problem, Reference, flagged},
    function::LayerReference,
    kind::FormField,
    reason::Reason,
    schema::{NAME, rules, set},
};

/// An annotation: the SHA-256 of an archive that is about to be uploaded. `status.upload` answers
/// it.
pub const UPLOAD: &str = "fissile.io/upload";
/// An annotation: any change to it builds the source again.
pub const REBUILD: &str = "fissile.io/rebuild";
/// A label: with `true`, the Package is deleted once no function has needed it for a while.
pub const DELETE_WHEN_UNUSED: &str = "fissile.io/delete-when-unused";

pub(super) const FORM: &[FormField] = &[FormField::new("deployment.url", "URL", "text")];

/// Where the code is.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "fission.io",
    version = "v1",
    kind = "Package",
    derive = "PartialEq",
    namespaced,
    category = "fissile",
    shortname = "pkg"
)]
#[kube(
    status = "PackageStatus",
    doc = "Code for functions: one file, a zip or an image, ready to run or as source to build."
)]
#[kube(printcolumn(
    name = "Ready",
    type_ = "string",
    json_path = ".status.conditions[?(@.type==\"Ready\")].status"
))]
#[kube(printcolumn(name = "Build", type_ = "string", json_path = ".status.buildstatus"))]
#[kube(printcolumn(
    name = "Environment",
    type_ = "string",
    json_path = ".spec.environment.name"
))]
#[serde(default)]
#[schemars(extend("x-kubernetes-validations" = rules(&[
    (&format!("!{}", set("source.oci.image")), "an OCI image can only be a deployment archive"),
])))]
pub struct PackageSpec {
    /// The Environment that the code is for.
    pub environment: Reference,
    /// Source for the Environment's builder. It is not built if `deployment` is set.
    pub source: Archive,
    /// Code that is ready to run.
    pub deployment: Archive,
    /// The build command, split at spaces and run with no shell. Default: the Environment's
    /// `builder.command`.
    pub buildcmd: String,
    /// A Secret with registry settings, such as `.npmrc` or `pip.conf`. Only the build's pod gets
    /// it, as files in the folder `$BUILD_SETTINGS`.
    #[serde(rename = "buildSecret", skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 253), pattern(NAME))]
    pub build_secret: String,
    /// `source` only lists dependencies, and its build is for the `layers` of Functions.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub layer: bool,
    /// Layers that this code cannot run without. A Function takes it up only once it names them all.
    #[serde(rename = "requiredLayers", skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 5))]
    pub required_layers: Option<Vec<LayerReference>>,
}

pub enum Content {
    Deployment(Payload),
    Source(Payload),
}

const BUILT_FROM: &str = "#built-from=";

impl PackageSpec {
    /// The code to run or build, or why there is none.
    pub fn content(&self, namespace: &str) -> Result<Content, Problem> {
        match (self.has_current_deployment(), self.source.is_set()) {
            (true, _) => self
                .deployment
                .payload("deployment", namespace)
                .map(Content::Deployment),
            (false, true) => self
                .source
                .payload("source", namespace)
                .map(Content::Source),
            (false, false) => Err(Problem::new(
                Reason::InvalidArchive,
                "the Package holds no code; set deployment or source",
            )),
        }
    }

    /// The digest of the code, or of its source if it is built.
    pub fn digest(&self, namespace: &str) -> Option<String> {
        let (Content::Deployment(payload) | Content::Source(payload)) =
            self.content(namespace).ok()?;
        super::pinned::digest(&payload)
    }

    /// What follows the address of a `deployment` that was built from this source, as by Fission.
    /// It is in the address because Fission's CLI drops any field that it does not know.
    pub fn built_from(&self) -> String {
        let inputs = serde_json::json!([self.source.url, self.source.literal, self.buildcmd]);
        format!("{BUILT_FROM}{}", super::owned::hash(&inputs))
    }

    fn is_built(&self) -> bool {
        self.source.is_set() && self.deployment.url.contains(BUILT_FROM)
    }

    /// A build stands for its source only until that changes.
    fn has_current_deployment(&self) -> bool {
        let is_outdated = self.is_built() && !self.deployment.url.ends_with(&self.built_from());
        self.deployment.is_set() && !is_outdated
    }

    /// Fields in use that have no effect.
    pub fn unsupported(&self) -> Vec<&'static str> {
        let ready = self.deployment.is_set() && !self.is_built();
        flagged(&[
            ("source", ready && self.source.is_set()),
            ("buildcmd", ready && !self.buildcmd.is_empty()),
        ])
    }
}

/// What the operator last saw.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PackageStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// `none` for code that needs no build; else `pending`, `running`, `succeeded` or `failed`.
    /// Setting a failed one to `pending`, as `fission pkg rebuild` does, tries again.
    pub buildstatus: String,
    /// The end of the build's log, or why there is nothing to run.
    pub buildlog: String,
    /// A hash of the source, the command and the builder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content_hash: Option<String>,
    /// Once a build has succeeded: the id of its result in the store.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub built: Option<String>,
    /// When the spec or `buildstatus` last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_update_timestamp: Option<String>,
    /// Permission to upload the archive that the annotation fissile.io/upload names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upload: Option<Upload>,
    /// With the label fissile.io/delete-when-unused: since when no function has needed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unused_since: Option<Time>,
    /// Ready and FieldsSupported.
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Upload {
    /// The archive's digest.
    pub sha256: String,
    /// The namespace of Service `store`.
    pub store_namespace: String,
    /// What the store asks for. It admits only these bytes, and only to this namespace.
    pub grant: String,
    /// Why the store cannot take it now, if it cannot.
    pub obstacle: String,
}
