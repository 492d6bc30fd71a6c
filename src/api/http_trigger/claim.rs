//! A host, a path and methods that a route holds.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::methods::takes;
use crate::api::path_pattern::{PathPattern, shape};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Claim {
    /// In lower case. Empty for any host.
    pub host: String,
    /// As the spec had it.
    pub path: String,
    /// Whether the path is a prefix.
    pub prefix: bool,
    /// GET includes HEAD.
    pub methods: Vec<String>,
    /// Where the claims of two namespaces on one host match a call, the lower has it.
    pub order: i64,
    /// When the route first came to this host and path.
    pub since: Option<Time>,
}

impl Claim {
    pub fn takes(&self, method: &str) -> bool {
        takes(&self.methods, method)
    }

    pub fn lists(&self, method: &str) -> bool {
        self.methods.iter().any(|listed| listed == method)
    }

    pub fn has_place_of(&self, other: &Self) -> bool {
        self.host == other.host && self.has_path_of(other)
    }

    pub fn has_path_of(&self, other: &Self) -> bool {
        self.prefix == other.prefix && shape(&self.path) == shape(&other.path)
    }

    pub fn pattern(&self) -> Option<PathPattern> {
        PathPattern::parse(&self.path, self.prefix).ok()
    }
}
