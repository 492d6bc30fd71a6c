//! FunctionRelease: one version of each of several functions, which take over together.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    function_reference::{WHOLE_WEIGHT, Weights},
    kind::FormField,
    schema::rules,
    steps::Steps,
    target::record_name,
};
use crate::support::kubernetes::Key;

/// The name of a version, by that of its function.
pub type Members = BTreeMap<String, String>;

pub(super) const FORM: &[FormField] = &[];

/// The versions that belong together.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "fission.io",
    version = "v1",
    kind = "FunctionRelease",
    derive = "PartialEq",
    namespaced,
    category = "fissile",
    shortname = "fnrel"
)]
#[kube(
    status = "ReleaseStatus",
    doc = "Moves the calls of several Functions to these versions at once, when all have loaded."
)]
#[kube(printcolumn(
    name = "Ready",
    type_ = "string",
    json_path = ".status.conditions[?(@.type==\"Ready\")].status"
))]
#[kube(printcolumn(
    name = "Reason",
    type_ = "string",
    json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
))]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["versions"], "x-kubernetes-validations" = rules(&[
    ("!(has(self.canary) && has(self.previewUntil))", "a preview moves no call, so it takes no canary"),
])))]
pub struct FunctionReleaseSpec {
    /// For each Function, the FunctionVersion that gets the calls to its plain name.
    #[schemars(extend("maxProperties" = 500))]
    pub versions: Members,
    /// Those of the Functions whose own spec serves instead. `fissile deploy` lists each once its
    /// spec has caught up, so that edits to it take effect.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 500))]
    pub unpinned: Vec<String>,
    /// Move the calls in steps, and back if too many fail. Default: all at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub canary: Option<Steps>,
    /// Makes it a preview, which moves no call and is deleted at this time. Its versions still call
    /// each other.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preview_until: Option<Time>,
}

/// Where calls go now. Routers read this, and not the spec.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ReleaseStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    #[serde(flatten)]
    pub routing: ReleaseRouting,
    /// Goes up whenever routers have something to learn.
    pub epoch: i64,
    /// When the canary's step began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Time>,
    /// Ready, which is true once the spec is in force.
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ReleaseRouting {
    /// The release in force.
    pub versions: Members,
    /// Those of its Functions whose calls go to the version, and not to their own spec.
    pub pinned: Vec<String>,
    /// The release that is about to take over.
    pub next: Members,
    /// Those of its versions that get a pod, and then calls.
    pub loading: Vec<String>,
    /// The percentage of the calls that a canary has moved to them.
    pub percent: u32,
    /// Names the canary's step for which routers count calls.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub step: String,
    /// Whether it is a preview.
    pub preview: bool,
    /// The last 10 releases that it has left, oldest first.
    pub history: Vec<FormerRelease>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct FormerRelease {
    /// Its versions.
    pub versions: Members,
    /// When it was left.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub switched_at: Option<Time>,
}

impl FunctionRelease {
    /// Those that its spec has, or that it has in force.
    pub fn functions(&self) -> BTreeSet<Key> {
        let key = Key::of(&self.metadata);
        let in_force = self.status.iter().flat_map(|it| it.routing.versions.keys());
        let names = self.spec.versions.keys().chain(in_force);
        names.map(|name| key.sibling(name)).collect()
    }

    /// The version that has the function's calls now, if one has.
    pub fn pin(&self, function: &str) -> Option<&String> {
        self.status.as_ref()?.routing.pin(function)
    }
}

impl FunctionReleaseSpec {
    pub fn is_preview(&self) -> bool {
        self.preview_until.is_some()
    }

    /// Whether the function's calls are to go to its version.
    pub fn pins(&self, function: &str) -> bool {
        !self.is_preview()
            && self.versions.contains_key(function)
            && self.unpinned.iter().all(|it| it != function)
    }
}

impl ReleaseRouting {
    /// The version that has the function's calls, if one has.
    pub fn pin(&self, function: &str) -> Option<&String> {
        let is_pinned = self.pinned.iter().any(|it| it == function);
        self.versions.get(function).filter(|_| is_pinned)
    }

    /// For each function whose calls it decides, the shares of the records that take them.
    pub fn weights(&self) -> BTreeMap<&str, Weights> {
        let mut all = BTreeMap::new();
        for function in &self.pinned {
            if let Some(version) = self.versions.get(function) {
                all.insert(&**function, [(record_name(version), WHOLE_WEIGHT)].into());
            }
        }
        let percent = i64::from(self.percent);
        for (function, version) in &self.next {
            if percent > 0 && self.loading.contains(version) {
                let old = self.pin(function).map(|pin| record_name(pin));
                let old = (old.unwrap_or(function.clone()), WHOLE_WEIGHT - percent);
                all.insert(function, [old, (record_name(version), percent)].into());
            }
        }
        all
    }

    /// Every release that it knows of: the one in force, the next, and then the latest first.
    pub fn all(&self) -> impl Iterator<Item = &Members> {
        let former = self.history.iter().rev().map(|it| &it.versions);
        [&self.versions, &self.next].into_iter().chain(former)
    }
}
