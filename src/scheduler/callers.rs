//! What pods have shown of who can call them.

use std::{net::SocketAddr, time::Duration};

use jiff::Timestamp;

use super::{ledger::Ledger, life::Stage, member::Member};
use crate::{
    protocol::{Uid, fetcher::PodState},
    support::clock::age,
};

/// A network plugin may take a moment to apply its policies to a new pod.
const SETTLED: Duration = Duration::from_secs(5);

fn serves_any_caller(pod: &Member) -> bool {
    pod.stage == Stage::Serving && pod.is_linked() && !pod.abilities().call_token
}

fn listens(pod: &Member) -> bool {
    (pod.stage == Stage::Serving || pod.is_claimable()) && pod.facts.ready
}

impl Ledger {
    /// Notes what the pod's runtime has said, so that it is known while the Environment has no pod.
    pub(super) fn note_runtime(&mut self, pod: &Uid) {
        let Some(pod) = self.pods.get(pod) else {
            return;
        };
        if matches!(pod.state(), None | Some(PodState::Starting)) {
            return;
        }
        let checks_callers = Some(pod.abilities().call_token);
        if let Some(environment) = self.environments.get_mut(&pod.facts.environment)
            && environment.key.namespace == pod.facts.key.namespace
            && environment.checks_callers != checks_callers
        {
            environment.checks_callers = checks_callers;
            self.runtime_news += 1;
        }
    }

    /// Changes whenever an Environment's runtime has turned out to differ from what was known.
    pub fn runtime_news(&self) -> u64 {
        self.runtime_news
    }

    /// Whether the function's pods, present and future, refuse calls that lack its token.
    pub fn checks_callers(&self, environment: &str, function: &str) -> Option<bool> {
        if let Some(function) = self.functions.get(function)
            && self.members(function).any(serves_any_caller)
        {
            return Some(false);
        }
        self.environments.get(environment)?.checks_callers
    }

    /// The address of the oldest function pod that listens, and has a policy that keeps out all but
    /// routers.
    pub fn listening_pod(&self, now: Timestamp) -> Option<SocketAddr> {
        self.pods
            .values()
            .filter(|pod| listens(pod) && self.has_policy(pod))
            .filter(|pod| age(pod.facts.created, now) > SETTLED)
            .min_by_key(|pod| (pod.facts.created, &pod.facts.uid))?
            .address()
    }

    fn has_policy(&self, pod: &Member) -> bool {
        let environment = &pod.facts.environment;
        environment.is_empty() || self.environments.contains_key(environment)
    }
}
