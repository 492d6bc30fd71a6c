//! FunctionVersion: a function's code, layers and settings as they were at one time.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{CustomResource, api::ObjectMeta};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value, json};

use super::{
    environment::Environment,
    function::{Function, FunctionSpec, FunctionStatus},
    kind::FormField,
    labels,
    owned::{controller_reference, sparse, string_map},
    pinned::Pinned,
    schema::{DIGEST, NAME, rules},
    target,
};
use crate::support::{
    clock::stamp,
    kubernetes::{Key, annotation, uid},
    sha256,
};

/// Condition, on versions and aliases: true once the Environment has been edited since.
pub const ENV_DRIFT: &str = "EnvDrift";
/// Condition, on versions and aliases: true once a Secret or ConfigMap has changed since.
pub const CONFIG_DRIFT: &str = "ConfigDrift";

/// An annotation: a line about the version, for people.
pub const DESCRIPTION: &str = "fission.io/description";
/// An annotation: the Git commit that it was deployed from.
pub const COMMIT: &str = "fissile.io/commit";
/// An annotation on a Function: the versions that were deployed to it and not rolled back, oldest
/// first, with commas between them.
pub const HISTORY: &str = "fissile.io/history";
/// An annotation, with `true`: a workflow run that has not succeeded names it.
pub const USED_BY_RUNS: &str = "fissile.io/used-by-runs";
/// An annotation on a version that was made before it was known to load, as for a preview.
pub const CANDIDATE: &str = "fissile.io/candidate";

/// As the description of `versioning.retain` promises.
pub const DEFAULT_RETAIN: u32 = 10;
/// Leaves room in a name for the sequence, and for what the version's record adds.
const MAX_FUNCTION_NAME: usize = 220;

pub(super) const FORM: &[FormField] = &[FormField::new("functionName", "Function", "text")];

/// What the version runs. It cannot be changed.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "fission.io",
    version = "v1",
    kind = "FunctionVersion",
    namespaced,
    category = "fissile",
    shortname = "fnver",
    derive = "PartialEq"
)]
#[kube(
    status = "VersionStatus",
    doc = "A Function's code, layers and settings at one time. It runs beside the Function, with pods of its own."
)]
#[kube(printcolumn(name = "Function", type_ = "string", json_path = ".spec.functionName"))]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(
    name = "Reason",
    type_ = "string",
    json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
))]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend(
    "required" = ["functionName", "snapshot"],
    "x-kubernetes-preserve-unknown-fields" = true,
    "x-kubernetes-validations" = rules(&[
        ("self == oldSelf", "a version cannot be changed; make another"),
    ]),
))]
pub struct FunctionVersionSpec {
    /// The Function that it is a version of.
    #[schemars(length(min = 1, max = 253), pattern(NAME))]
    pub function_name: String,
    /// Its place among that Function's versions, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub sequence: Option<i64>,
    /// A Function's spec. It names the Environment, Secrets and ConfigMaps, and does not pin them.
    #[serde(serialize_with = "sparsely")]
    pub snapshot: FunctionSpec,
    /// The content of the snapshot's Package and layers. Default: what those hold when the version
    /// first finds them ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pinned: Option<Pinned>,
    /// `sha256:` and the digest of the code or its source. With no `pinned`, the version waits
    /// until its Package has this digest.
    #[schemars(pattern(DIGEST))]
    pub package_digest: String,
    /// When it was published. A version without this is never deleted by `versioning.retain`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub published_at: Option<Time>,
    /// The Function's UID at that time.
    #[serde(rename = "functionUID")]
    pub function_uid: String,
    /// The Function's generation at that time.
    pub function_generation: i64,
    /// The Environment's generation at that time. Default: the one that the version first finds.
    pub env_observed_generation: i64,
    /// The Environment's runtime image at that time.
    pub env_runtime_image: String,
    /// An object may have been stored before its kind had a schema, and must lose nothing.
    #[serde(flatten)]
    #[schemars(skip)]
    pub unknown: Map<String, Value>,
}

fn sparsely<S: Serializer>(spec: &FunctionSpec, serializer: S) -> Result<S::Ok, S::Error> {
    sparse(spec).serialize(serializer)
}

/// What the operator last saw. The FunctionServiceRecord NAME.version lists the pods.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct VersionStatus {
    #[serde(flatten)]
    pub running: FunctionStatus,
    /// With no `pinned` in the spec: the content that it has found, and keeps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pinned: Option<Pinned>,
    /// With no `packageDigest` in the spec: that of what it has found.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub package_digest: String,
    /// The Environment's generation, against which EnvDrift is judged.
    pub env_observed_generation: i64,
    /// A keyed hash of its Secrets and ConfigMaps as it first found them.
    pub first_config: String,
    /// A keyed hash of its Secrets when it last loaded.
    pub loaded_secrets: String,
}

/// What a new version is made of, besides its Function's spec.
#[derive(Clone, Debug, Default)]
pub struct Content {
    pub pinned: Pinned,
    /// Of the Package as its author wrote it. `None` for a function that has no Package.
    pub digest: Option<String>,
}

impl FunctionVersion {
    /// False for a preview, and for the version of a deploy that failed or is still under way.
    pub fn is_released(&self, function: &Function) -> bool {
        annotation(&self.metadata, CANDIDATE).is_empty()
            || history(&function.metadata).contains(&self.name())
    }

    /// The next version of a stored Function. `earlier` are all that have its name.
    pub fn publish<'a>(
        function: &Function,
        content: Content,
        environment: Option<&Environment>,
        earlier: impl IntoIterator<Item = &'a Self>,
        now: Timestamp,
    ) -> Self {
        let Key { namespace, name } = Key::of(&function.metadata);
        let highest = earlier.into_iter().map(Self::number).max().unwrap_or(0);
        let sequence = highest.saturating_add(1);
        let stem = match name.len() {
            ..=MAX_FUNCTION_NAME => name.clone(),
            _ => labels::dns_label(&name, MAX_FUNCTION_NAME),
        };
        let metadata = ObjectMeta {
            name: Some(format!("{stem}-v{sequence}")),
            namespace: Some(namespace),
            labels: Some(labels_under(function)),
            owner_references: Some(vec![controller_reference(function)]),
            ..Default::default()
        };
        let spec = FunctionVersionSpec {
            function_name: name,
            sequence: Some(sequence),
            snapshot: FunctionSpec {
                versioning: None,
                ..function.spec.clone()
            },
            pinned: Some(content.pinned),
            package_digest: content.digest.unwrap_or_else(|| own_digest(&function.spec)),
            published_at: Some(stamp(now)),
            function_uid: uid(&function.metadata).to_owned(),
            function_generation: function.metadata.generation.unwrap_or_default(),
            env_observed_generation: environment
                .and_then(|it| it.metadata.generation)
                .unwrap_or_default(),
            env_runtime_image: environment
                .map(|it| it.spec.runtime.image.clone())
                .unwrap_or_default(),
            unknown: Map::new(),
        };
        Self {
            metadata,
            spec,
            status: None,
        }
    }

    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn function(&self) -> Key {
        Key::of(&self.metadata).sibling(&self.spec.function_name)
    }

    /// What a caller names to reach it.
    pub fn target(&self) -> Key {
        let name = target::qualified(&self.spec.function_name, self.name());
        Key::of(&self.metadata).sibling(&name)
    }

    pub fn record(&self) -> Key {
        Key::of(&self.metadata).sibling(&target::record_name(self.name()))
    }

    /// Its sequence, or else the number in a name such as `hello-v3`, or else 0.
    pub fn number(&self) -> i64 {
        let in_name = || self.name().rsplit_once("-v")?.1.parse().ok();
        self.spec.sequence.or_else(in_name).unwrap_or(0)
    }

    /// Newer versions have a higher one.
    pub fn rank(&self) -> (i64, Option<Time>, String) {
        let created = self.metadata.creation_timestamp.clone();
        (self.number(), created, self.name().to_owned())
    }

    /// False if it is an earlier Function's of that name, and so is about to be collected.
    pub fn is_of(&self, function_uid: &str) -> bool {
        let mut owners = self.metadata.owner_references.iter().flatten();
        owners.all(|owner| owner.kind != "Function" || owner.uid == function_uid)
    }

    /// `None` until the operator has found its content.
    pub fn pinned(&self) -> Option<&Pinned> {
        let found = || self.status.as_ref()?.pinned.as_ref();
        self.spec.pinned.as_ref().or_else(found)
    }

    pub fn digest(&self) -> &str {
        match &self.status {
            Some(status) if self.spec.package_digest.is_empty() => &status.package_digest,
            _ => &self.spec.package_digest,
        }
    }

    /// Empty until it has resolved.
    pub fn revision(&self) -> &str {
        self.status.as_ref().map_or("", |it| &it.running.revision)
    }

    /// Whether a Function with this spec and content runs just what this version does.
    pub fn equals(&self, spec: &FunctionSpec, content: &Pinned) -> bool {
        let namespace = Key::of(&self.metadata).namespace;
        self.spec.snapshot.code == spec.code
            && settings(&self.spec.snapshot) == settings(spec)
            && self
                .pinned()
                .is_some_and(|own| own.has_content_of(content, &namespace))
    }
}

/// The labels by which Fission's CLI finds a function's versions and aliases.
pub fn labels_under(function: &Function) -> std::collections::BTreeMap<String, String> {
    let name = labels::label_value(&Key::of(&function.metadata).name);
    string_map(&[
        (labels::OF_FUNCTION_NAME, &name),
        (labels::OF_FUNCTION_UID, uid(&function.metadata)),
    ])
}

/// The digest of a function that has no Package: that of its `code`, or of its pod.
pub fn own_digest(spec: &FunctionSpec) -> String {
    let hex = if spec.code.is_empty() {
        sha256(json!(spec.podspec).to_string().as_bytes())
    } else {
        sha256(spec.code.as_bytes())
    };
    format!("sha256:{hex}")
}

/// A spec without its code and without where that is kept, in one spelling.
pub fn settings(spec: &FunctionSpec) -> Value {
    let mut settings = json!(spec);
    let places = json!({
        "code": null,
        "layers": null,
        "versioning": null,
        "package": {"packageref": null},
        "environment": {"namespace": null},
    });
    json_patch::merge(&mut settings, &places);
    drop_empty(&mut settings);
    settings
}

fn drop_empty(value: &mut Value) {
    let is_empty = |value: &Value| value.is_null() || *value == "" || *value == json!([]);
    match value {
        Value::Object(fields) => fields.retain(|_, field| {
            drop_empty(field);
            !is_empty(field)
        }),
        Value::Array(items) => {
            for item in items {
                drop_empty(item);
            }
        }
        _ => {}
    }
}

/// How many of the Function's versions are kept. `None` keeps all.
pub fn retained(function: &Function) -> Option<usize> {
    let retain = match &function.spec.versioning {
        Some(versioning) => versioning.retain.unwrap_or(DEFAULT_RETAIN),
        None if history(&function.metadata).is_empty() => return None,
        None => DEFAULT_RETAIN,
    };
    Some(retain.max(1) as usize)
}

/// The value of [`HISTORY`].
pub fn history(function: &ObjectMeta) -> Vec<&str> {
    annotation(function, HISTORY)
        .split_terminator(',')
        .collect()
}

/// The version that a pod runs. A Function's own pods have no label for that, and go by their
/// revision. `current` is the version in the Function's status.
pub fn version_of_pod<'a>(
    revision: &str,
    current: &str,
    versions: impl IntoIterator<Item = &'a FunctionVersion>,
) -> &'a str {
    let alike = versions
        .into_iter()
        .filter(|it| !revision.is_empty() && it.revision() == revision);
    let best = alike.max_by_key(|it| (it.name() == current, it.rank()));
    best.map_or("", FunctionVersion::name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::testing::object;

    fn published(spec: Value, earlier: &[FunctionVersion]) -> FunctionVersion {
        let function: Function = object("f", spec);
        let now = Timestamp::UNIX_EPOCH;
        FunctionVersion::publish(&function, Content::default(), None, earlier, now)
    }

    #[test]
    fn the_next_version_follows_the_highest_also_one_written_with_no_sequence() {
        let earlier = [
            object("f-v2", json!({"sequence": 2})),
            object("f-v7", json!({})),
            object("summer", json!({})),
        ];
        assert_eq!(published(json!({}), &earlier).name(), "f-v8");
        assert_eq!(published(json!({}), &[]).name(), "f-v1");
    }

    #[test]
    fn a_version_equals_a_spec_however_that_spells_what_is_not_set() {
        let version = published(json!({"code": "x", "secrets": []}), &[]);
        let equals = |spec: Value| {
            let function: Function = object("f", spec);
            version.equals(&function.spec, &Pinned::default())
        };
        assert!(equals(json!({"code": "x", "versioning": {"retain": 3}})));
        assert!(equals(
            json!({"code": "x", "package": {"packageref": {"resourceversion": "7"}}})
        ));
        assert!(!equals(json!({"code": "y"})));
        assert!(!equals(json!({"code": "x", "idletimeout": 0})));
        assert!(!equals(json!({"code": "x", "env": [{"name": "A"}]})));
    }
}
