//! One pod, as the ledger knows it.

use std::{
    collections::HashSet,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use jiff::Timestamp;

use super::{facts::PodFacts, life::Stage};
use crate::{
    api::{common::Problem, function::Executor, reason::Reason},
    protocol::{
        Uid,
        fetcher::{Abilities, FetcherReport, PodState},
        layers::{Primed, Progress},
        router::{ToRouter, function_id},
    },
};

/// What a claimed pod waits for before it is assigned.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Awaits {
    #[default]
    Nothing,
    Resize,
    /// Its runtime to listen, and its memory limit to be in force or to be watched by its fetcher.
    Readiness,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub facts: Arc<PodFacts>,
    /// Only `Ledger::advance` sets it, to what `life::transition` returns.
    pub stage: Stage,
    /// When it entered this stage.
    pub since: Timestamp,
    pub last_used: Timestamp,
    /// Empty while it is unclaimed.
    pub function: Uid,
    pub revision: String,
    /// Why it is draining, if because of a fault.
    pub problem: Option<Problem>,
    /// The end of its log, once that has been read.
    pub log_tail: Option<String>,
    /// Whether routers may have been given its address.
    pub published: bool,
    /// In a view: no router has a call on it, or will.
    pub drained: bool,
    pub awaits: Awaits,
    /// It is to be deleted unclaimed: its priming has failed, or is no longer wanted.
    pub discarded: bool,
    /// It was given a function with layers that it has yet to place.
    pub places_layers: bool,
    /// When it could first be claimed.
    pub(super) claimable_at: Option<Timestamp>,
    /// When this operator first told it to prime.
    pub(super) primed_at: Option<Timestamp>,
    /// An order to prime that its fetcher has yet to confirm.
    pub(super) ordered: Option<Primed>,
    /// Whether this operator has seen it from its start.
    pub(super) timed: bool,
    pub(super) drained_by: HashSet<Uid>,
    /// The fetcher's last word, while it is connected.
    pub(super) report: Option<FetcherReport>,
    pub(super) proven_ip: Option<IpAddr>,
}

impl Member {
    pub(super) fn unclaimed(facts: Arc<PodFacts>, timed: bool, now: Timestamp) -> Self {
        Self {
            facts,
            stage: Stage::Unclaimed,
            since: now,
            last_used: now,
            function: Uid::default(),
            revision: String::new(),
            problem: None,
            log_tail: None,
            published: false,
            drained: false,
            awaits: Awaits::Nothing,
            discarded: false,
            places_layers: false,
            claimable_at: None,
            primed_at: None,
            ordered: None,
            timed,
            drained_by: HashSet::new(),
            report: None,
            proven_ip: None,
        }
    }

    pub fn uid(&self) -> Uid {
        self.facts.uid.clone()
    }

    pub fn address(&self) -> Option<SocketAddr> {
        Some(SocketAddr::new(
            self.facts.ip.or(self.proven_ip)?,
            self.facts.port,
        ))
    }

    /// Its function, as routers know it.
    pub(super) fn function_id(&self) -> Uid {
        function_id(&self.facts.key.namespace, &self.function)
    }

    /// Tells a router to send it no new call.
    pub(super) fn retirement(&self) -> ToRouter {
        ToRouter::Retire {
            function: self.function_id(),
            pod: self.uid(),
        }
    }

    pub fn is_pooled(&self) -> bool {
        self.facts.executor == Executor::Poolmgr
    }

    /// Whether its fetcher is at work on the code.
    pub fn is_fetching(&self) -> bool {
        matches!(self.state(), Some(PodState::Loading(_)))
    }

    pub fn is_linked(&self) -> bool {
        self.report.is_some()
    }

    pub fn is_leaving(&self) -> bool {
        self.facts.terminating || self.report.as_ref().is_some_and(|report| report.leaving)
    }

    pub(super) fn state(&self) -> Option<&PodState> {
        self.report.as_ref().map(|report| &report.state)
    }

    /// What it is or was primed with.
    pub fn primed(&self) -> Option<&Primed> {
        self.ordered
            .as_ref()
            .or(self.report.as_ref()?.primed.as_ref())
    }

    pub fn is_spoiled(&self) -> bool {
        self.primed()
            .is_some_and(|it| matches!(it.progress, Progress::Spoiled { .. }))
    }

    pub fn abilities(&self) -> Abilities {
        self.report
            .as_ref()
            .map(|report| report.abilities)
            .unwrap_or_default()
    }

    /// Whether a pool plan can count on it. A Deployment's pod may never start.
    pub(super) fn is_here_or_coming(&self) -> bool {
        self.stage == Stage::Serving || (self.stage == Stage::Loading && self.is_pooled())
    }

    /// Whether a call could be sent to it once it held code.
    pub(super) fn is_reachable(&self) -> bool {
        !self.is_leaving()
            && !self.facts.finished
            && self.address().is_some()
            && (self.facts.ready || !self.facts.probed)
    }

    pub fn is_claimable(&self) -> bool {
        self.stage == Stage::Unclaimed
            && self.state() == Some(&PodState::Generic)
            && self.is_reachable()
            && !self.discarded
            && !self.is_spoiled()
    }

    /// Whether any function could claim it.
    pub fn is_generic(&self) -> bool {
        self.is_claimable() && self.primed().is_none()
    }

    /// Whether it holds a place under `concurrency`: it does until nothing can run on it.
    pub(super) fn occupies(&self, drained: bool) -> bool {
        let is_over = (self.facts.terminating && drained) || self.has_exited();
        self.stage != Stage::Draining || !is_over
    }

    pub fn has_exited(&self) -> bool {
        self.problem
            .as_ref()
            .is_some_and(|problem| problem.reason == Reason::RuntimeExited)
    }

    /// Whether a handler on it has run past its deadline.
    pub fn is_unresponsive(&self) -> bool {
        self.problem
            .as_ref()
            .is_some_and(|problem| problem.reason == Reason::Unresponsive)
    }
}
