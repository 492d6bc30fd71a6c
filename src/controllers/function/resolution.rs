//! A release, followed to all that its pods need.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::core::v1::PodTemplateSpec;

use super::release::Release;
use crate::{
    api::{Environment, Function, common::Problem},
    engine::Verdict,
    protocol::fetcher::{Assignment, Blob},
    queries::sources::{Source, Unavailable},
    scheduler::Fit,
    workload::pod::template::Template,
};

pub struct Resolution {
    /// The Function, with this release's settings.
    pub function: Function,
    pub release: Release,
    /// Names the version of the object that the release's code came from.
    pub code_version: String,
    pub resolved: Resolved,
    /// Why the code or a layer is not yet what its Package asks for. The last good build runs meanwhile.
    pub caveat: Option<Verdict>,
}

impl Resolution {
    pub fn revision(&self) -> &str {
        match &self.resolved {
            Resolved::Pooled(pooled) => &pooled.assignment.claim.revision,
            Resolved::Dedicated(dedicated) | Resolved::Hybrid(_, dedicated) => &dedicated.revision,
        }
    }
}

pub enum Resolved {
    Pooled(Pooled),
    Dedicated(Dedicated),
    /// Both have the same revision.
    Hybrid(Pooled, Dedicated),
}

/// A function with a Deployment.
pub struct Dedicated {
    pub template: Template,
    pub revision: String,
    /// What the revision's ConfigMap must hold, if it needs one.
    pub code: Option<CodeFiles>,
}

/// Inline code and layers, by their keys in a ConfigMap.
pub type CodeFiles = BTreeMap<String, Blob>;

pub struct Pooled {
    pub environment: Arc<Environment>,
    /// The active pool's hash and pod.
    pub runtime: String,
    pub template: PodTemplateSpec,
    pub fit: Fit,
    pub assignment: Assignment,
}

#[derive(Clone)]
pub enum Unresolved {
    /// The content of these must be read first.
    Unread(Vec<Source>),
    /// What is missing is expected, so the function keeps its pods.
    Pending(Problem),
    Blocked(Problem),
}

impl Unresolved {
    /// For a Package that has nothing to give, with this verdict.
    pub fn lacking(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Bad(problem) => Self::Blocked(problem),
            Verdict::Pending(problem) => Self::Pending(problem),
            Verdict::Good => Self::Unread(Vec::new()),
        }
    }
}

impl From<Problem> for Unresolved {
    fn from(problem: Problem) -> Self {
        Self::Blocked(problem)
    }
}

impl From<Unavailable> for Unresolved {
    fn from(unavailable: Unavailable) -> Self {
        match unavailable {
            Unavailable::Refused(problem) => Self::Blocked(problem),
            Unavailable::Unread(source) => Self::Unread(vec![source]),
        }
    }
}

/// How an executor is to treat a revision that has yet to load.
#[derive(Default)]
pub struct Trial {
    /// Start a pod with no call asking.
    pub verify: bool,
    pub fallback: Option<Resolution>,
}
