//! What a function's record says about its calls.

use std::time::Duration;

use http::HeaderValue;

use crate::{api::invocation::Invocation, support::kubernetes::Key};

#[derive(Clone, Debug)]
pub struct Settings {
    /// The record's name, as one router tells it to another.
    pub record: HeaderValue,
    pub function: Key,
    /// Whether the record is a version's, and not the function's own.
    pub is_of_version: bool,
    /// The version that its pods run, or empty.
    pub version: String,
    /// The revision that answers calls. It is behind `revision` until that has loaded.
    pub serving_revision: String,
    /// Whether any of its pods has specialize endpoints to guard.
    pub has_runtime: bool,
    /// Whether it has a limit per pod, and so a home router.
    pub has_home: bool,
    pub revision: String,
    /// Whether it has a `maxRequestsPerPod`.
    pub shares: bool,
    pub once_only: bool,
    /// Set for one call: a workflow's step, which must not reach a later version.
    pub is_step: bool,
    pub timeout: Duration,
    pub start_timeout: Duration,
    pub streaming: Option<StreamLimits>,
    /// If it has opted in to asynchronous calls.
    pub invocation: Option<Box<Invocation>>,
    /// Why no new pod can be had, or empty.
    pub unavailable_reason: String,
    /// The values of the X-Fission-Function-* headers: UID, name, namespace, resource version.
    pub identity: [HeaderValue; 4],
}

impl Settings {
    /// Whether new calls go to pods of this revision, or are about to.
    pub fn is_current(&self, revision: &str) -> bool {
        revision == self.revision || revision == self.serving_revision
    }
}

#[derive(Clone, Copy, Debug)]
pub struct StreamLimits {
    pub idle: Duration,
    pub total: Option<Duration>,
}
