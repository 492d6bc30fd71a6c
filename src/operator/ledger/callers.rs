//! What pods have shown of who can call them.

use std::{net::SocketAddr, time::Duration};

use jiff::Timestamp;

use super::{Ledger, Member, Stage};
use crate::{
    operator::action::age,
    protocol::{Uid, fetcher::PodState},
};

/// A network plugin may take a moment to apply its policies to a new pod.
const SETTLED: Duration = Duration::from_secs(5);

impl Ledger {
    /// Notes what the pod's runtime has said, so that it is known while the Environment has no pod.
    pub(super) fn note_runtime(&mut self, pod: &Uid) {
        let Some(pod) = self
            .pods
            .get(pod)
            .filter(|pod| pod.state().is_some_and(|it| *it != PodState::Starting))
        else {
            return;
        };
        let own = self.environments.get_mut(&pod.facts.environment);
        if let Some(environment) = own.filter(|it| it.key.namespace == pod.facts.key.namespace) {
            let checks = Some(pod.abilities().call_token);
            self.runtime_news +=
                u64::from(std::mem::replace(&mut environment.checks_callers, checks) != checks);
        }
    }

    /// Changes whenever an Environment's runtime has turned out to differ from what was known.
    pub fn runtime_news(&self) -> u64 {
        self.runtime_news
    }

    /// Whether the function's pods, present and future, refuse calls that lack its token.
    pub fn checks_callers(&self, environment: &str, function: &str) -> Option<bool> {
        let mut pods = self
            .functions
            .get(function)
            .into_iter()
            .flat_map(|function| self.members(function));
        if pods.any(|pod| {
            pod.stage == Stage::Serving && pod.is_linked() && !pod.abilities().call_token
        }) {
            return Some(false);
        }
        self.environments.get(environment)?.checks_callers
    }

    /// The address of the oldest function pod that listens, and has a policy that keeps out all but routers.
    pub fn listening_pod(&self, now: Timestamp) -> Option<SocketAddr> {
        let has_policy = |pod: &Member| {
            pod.facts.environment.is_empty()
                || self.environments.contains_key(&pod.facts.environment)
        };
        let listens = |pod: &&Member| {
            (pod.stage == Stage::Serving || pod.is_claimable())
                && pod.facts.ready
                && has_policy(pod)
        };
        let settled = self
            .pods
            .values()
            .filter(listens)
            .filter(|pod| age(pod.facts.created, now) > SETTLED);
        settled
            .min_by_key(|pod| (pod.facts.created, &pod.facts.uid))?
            .address()
    }
}
