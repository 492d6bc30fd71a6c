//! How a function gets its pods.

use std::sync::Arc;

use super::requests::Requests;
use crate::{
    api::reason::Reason,
    protocol::{Uid, fetcher::Assignment},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Plan {
    /// The Function controller has yet to look. Calls wait.
    #[default]
    Unknown,
    /// The Function does not resolve, for this reason. Calls that have no pod fail.
    Blocked(Reason),
    Pool(PoolPlan),
    Deployed(DeployedPlan),
}

#[derive(Clone, Debug, PartialEq)]
pub struct DeployedPlan {
    pub revision: String,
    pub via_service: bool,
    /// Whether the number of calls in flight sets its scale.
    pub follows_load: bool,
    /// Whether waiting calls get the last good release if this one does not load.
    pub has_fallback: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PoolPlan {
    pub environment: Uid,
    /// Only generic pods of this runtime hash will do.
    pub runtime: String,
    pub assignment: Arc<Assignment>,
    pub max_pods: u32,
    pub min_pods: u32,
    pub fit: Fit,
    /// Of its runtime container.
    pub requests: Requests,
    /// Whether sustained load brings up a Deployment.
    pub hybrid: bool,
    /// Whether pods are primed for it. None is for a version that nothing calls.
    pub wants_priming: bool,
    /// Whether a pod is to load it with no call asking.
    pub verify: bool,
    /// The last good release, which takes calls for as long as this one has not loaded.
    pub fallback: Option<Box<PoolPlan>>,
}

/// What a function asks of a pool pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Fit {
    #[default]
    AsItIs,
    Resized,
    /// None will do, for this reason.
    Never(String),
}

impl PoolPlan {
    pub(super) fn revision(&self) -> &str {
        &self.assignment.claim.revision
    }
}

impl Plan {
    /// The newest first.
    pub(super) fn pool_plans(&self) -> impl Iterator<Item = &PoolPlan> {
        let newest = match self {
            Self::Pool(plan) => Some(plan),
            _ => None,
        };
        std::iter::successors(newest, |plan| plan.fallback.as_deref())
    }

    pub(super) fn pool_plan_of(&self, revision: &str) -> Option<&PoolPlan> {
        self.pool_plans().find(|plan| plan.revision() == revision)
    }

    pub(super) fn fallback(&self) -> Option<&PoolPlan> {
        self.pool_plans().nth(1)
    }

    /// Whether a pod may come to serve this revision. With no revision planned, any may.
    pub(super) fn may_run(&self, revision: &str) -> bool {
        self.revision().is_none_or(|newest| newest == revision)
            || self
                .fallback()
                .is_some_and(|fallback| fallback.revision() == revision)
    }

    pub(super) fn is_hybrid_on_the_pool(&self) -> bool {
        matches!(self, Self::Pool(plan) if plan.hybrid)
    }

    pub(super) fn revision(&self) -> Option<&str> {
        match self {
            Self::Pool(plan) => Some(plan.revision()),
            Self::Deployed(plan) => Some(&plan.revision),
            Self::Unknown | Self::Blocked(_) => None,
        }
    }
}
