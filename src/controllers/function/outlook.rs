//! What an executor makes of a release.

use crate::{
    api::{
        common::Problem,
        function::{Decisions, Executor},
    },
    engine::Verdict,
    scheduler::Plan,
};

/// How a function that resolves is to get its pods, and whether it can.
pub struct Outlook {
    /// The one in force.
    pub executor: Executor,
    /// Another, whose Deployment is starting.
    pub deployment: Option<Executor>,
    pub decisions: Decisions,
    pub plan: Plan,
    pub revision: String,
    pub supply: Verdict,
    pub scalable: Option<Verdict>,
    /// Why it runs an earlier build of its Package, or has gone back to its last good release.
    pub caveat: Option<Verdict>,
    /// Why its newest release does not resolve, while the last good one runs.
    pub unresolved: Option<Verdict>,
    /// The revision that the spec asks for, whichever runs.
    pub asked: String,
    /// The version that equals the spec, or empty; or why none can be published.
    pub version: Result<String, Problem>,
    /// The revision in the plan that has loaded, if one has.
    pub loaded: Option<String>,
    /// Whether Ready waits for a pod to load it.
    pub verifying: bool,
    /// Whether calls can do without it.
    pub has_fallback: bool,
    /// Pods that must serve before it first counts as Ready.
    pub awaited_pods: u32,
}

impl Outlook {
    pub fn new(executor: Executor, plan: Plan, revision: String, supply: Verdict) -> Self {
        Self {
            executor,
            deployment: None,
            decisions: Decisions::default(),
            plan,
            asked: revision.clone(),
            revision,
            supply,
            scalable: None,
            caveat: None,
            unresolved: None,
            version: Ok(String::new()),
            loaded: None,
            verifying: false,
            has_fallback: false,
            awaited_pods: 0,
        }
    }
}
