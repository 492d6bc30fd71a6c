//! What a template depends on besides its owner.

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::api::core::v1::LimitRange;

use super::limits::{self, Limits};
use crate::api::Environment;

/// The installation and the namespace in which a pod will run.
#[derive(Clone, Debug, Default)]
pub struct Site {
    /// Where Fissile is installed.
    pub home: String,
    /// Fissile's own image.
    pub image: String,
    /// Whether the namespace admits only pods that promise not to run as root.
    pub is_restricted: bool,
    /// The ServiceAccounts that an administrator has let functions act as.
    pub opted_in: BTreeSet<String>,
    pub limit_ranges: Vec<Arc<LimitRange>>,
}

impl Site {
    pub fn default_limits(&self, environment: &Environment) -> Limits {
        limits::defaults(environment, &self.limit_ranges)
    }
}
