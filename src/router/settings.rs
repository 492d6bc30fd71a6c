//! What a function's record says about its calls.

use std::time::Duration;

use http::HeaderValue;

#[derive(Debug)]
pub struct Settings {
    /// Whether any of its pods has specialize endpoints to guard.
    pub has_runtime: bool,
    /// Whether it has a limit per pod, and so a home router.
    pub has_home: bool,
    pub revision: String,
    /// Whether it has a `maxRequestsPerPod`.
    pub shares: bool,
    pub once_only: bool,
    pub timeout: Duration,
    pub start_timeout: Duration,
    pub streaming: Option<StreamLimits>,
    /// Why no new pod can be had, or empty.
    pub unavailable_reason: String,
    /// The values of the X-Fission-Function-* headers: UID, name, namespace, resource version.
    pub identity: [HeaderValue; 4],
}

#[derive(Clone, Copy, Debug)]
pub struct StreamLimits {
    pub idle: Duration,
    pub total: Option<Duration>,
}
