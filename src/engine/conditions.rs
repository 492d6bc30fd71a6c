//! Builds an object's conditions from its last ones, so that a settled status is not written again.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::api::ObjectMeta;

use crate::{
    api::{
        common::{FIELDS_SUPPORTED, Problem, condition, holds},
        reason::Reason,
    },
    support::clock::stamp,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Good,
    /// False for now, and nobody's fault.
    Pending(Problem),
    /// False, and worth a Warning Event.
    Bad(Problem),
}

impl Verdict {
    pub fn pending(reason: Reason, message: impl Into<String>) -> Self {
        Self::Pending(Problem::new(reason, message))
    }

    pub fn routers_pending() -> Self {
        Self::pending(
            Reason::RoutersPending,
            "waiting for the routers to learn of it",
        )
    }
}

pub struct Conditions<'a> {
    previous: &'a [Condition],
    generation: Option<i64>,
    now: Time,
    pub list: Vec<Condition>,
    /// Problems that are new.
    pub warnings: Vec<Problem>,
}

impl<'a> Conditions<'a> {
    pub fn new(meta: &ObjectMeta, previous: Option<&'a [Condition]>, now: Timestamp) -> Self {
        let previous = previous.unwrap_or_default();
        Self {
            previous,
            generation: meta.generation,
            now: stamp(now),
            list: Vec::new(),
            warnings: Vec::new(),
        }
    }

    /// Whether the condition was already true of this generation.
    pub fn held(&self, type_: &str) -> bool {
        holds(self.previous, type_, self.generation)
    }

    /// Why the condition was false, if it was.
    pub fn failure(&self, type_: &str) -> Option<Problem> {
        condition(self.previous, type_)
            .filter(|old| old.status == "False")
            .map(Problem::of)
    }

    /// The problem in the words already used for it. Kubernetes rewords some at every retry, or
    /// names another pod.
    pub fn steady(&self, type_: &str, problem: Problem) -> Problem {
        let same = |old: &&Condition| {
            Reason::of(old) == problem.reason && old.observed_generation == self.generation
        };
        condition(self.previous, type_)
            .filter(same)
            .map_or(problem.clone(), Problem::of)
    }

    pub fn set(&mut self, type_: &str, verdict: Verdict) {
        let old = condition(self.previous, type_);
        let (is_true, problem) = match verdict {
            Verdict::Good => (true, Problem::new(Reason::parse(type_), "")),
            Verdict::Pending(problem) => (false, problem),
            Verdict::Bad(problem) => {
                if old.is_none_or(|old| old.message != problem.message)
                    && !self.warnings.contains(&problem)
                {
                    self.warnings.push(problem.clone());
                }
                (false, problem)
            }
        };
        self.state(type_, is_true, problem);
    }

    /// For a condition that is not good when it is true. It emits no Event.
    pub fn state(&mut self, type_: &str, is_true: bool, problem: Problem) {
        let status = if is_true { "True" } else { "False" };
        let since = condition(self.previous, type_)
            .filter(|old| old.status == status)
            .map_or(&self.now, |old| &old.last_transition_time);
        self.list.push(Condition {
            type_: type_.to_owned(),
            status: status.to_owned(),
            reason: problem.reason.into(),
            message: problem.message,
            observed_generation: self.generation,
            last_transition_time: since.clone(),
        });
    }

    pub fn set_unsupported(&mut self, fields: &[&str]) {
        let problem = || {
            Problem::new(
                Reason::UnsupportedFields,
                format!("stored, but without effect here: {}", fields.join(", ")),
            )
        };
        self.set(
            FIELDS_SUPPORTED,
            if fields.is_empty() {
                Verdict::Good
            } else {
                Verdict::Bad(problem())
            },
        );
    }
}
