//! What a step has found, for the Package's status.

use crate::{api::common::Problem, engine::Verdict};

pub struct Finding {
    /// Fission's `buildstatus`.
    pub phase: &'static str,
    pub ready: Verdict,
    pub log: String,
    pub build: Option<String>,
    /// The result of that build, if it has succeeded.
    pub built: Option<String>,
}

impl Finding {
    pub fn new(phase: &'static str, ready: Verdict) -> Self {
        Self {
            phase,
            ready,
            log: String::new(),
            build: None,
            built: None,
        }
    }

    pub fn pending(ready: Verdict) -> Self {
        Self::new("pending", ready)
    }

    pub fn running(ready: Verdict) -> Self {
        Self::new("running", ready)
    }

    pub fn invalid(problem: Problem) -> Self {
        Self {
            log: problem.message.clone(),
            ..Self::new("failed", Verdict::Bad(problem))
        }
    }
}
