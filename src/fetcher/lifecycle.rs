//! The lifecycle of a function pod, which its fetcher drives.
//!
//! `Starting -> Generic -> Loading -> Loaded -> Lost`, or `Loading -> Failed`, or on a primed pod
//! `Loading -> Declined`. In a pool only `Generic` can go back, when the runtime restarts before it
//! holds any code. A Deployment's pod is never generic, and loads again.

use std::{
    future::pending,
    net::IpAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use tokio::{
    sync::{mpsc, watch},
    time::{sleep, timeout},
};

use super::{
    loader::{Loaded, Loader, NotLoaded},
    priming::{self, Primer},
    runtime::{Offer, Process, Runtime},
    saved::Saved,
    stack::Stack,
    usage,
    volumes::Volumes,
};
use crate::{
    api::{common::Problem, reason::Reason},
    protocol::{
        fetcher::{Assignment, Claim, FetcherReport, PodState},
        obtain::remove_staged,
    },
    support::{Backoff, seconds},
};

const FIRST_FETCH_RETRY: Duration = Duration::from_secs(1);
const SLOWEST_FETCH_RETRY: Duration = Duration::from_secs(30);
/// The bookkeeping after a load can wait until the first call has gone through.
const BOOKKEEPING_DELAY: Duration = Duration::from_millis(20);
const EXITED_WHILE_PRIMED: &str = "the runtime exited";

pub struct Lifecycle {
    pub report: watch::Sender<FetcherReport>,
    pub runtime: Runtime,
    /// The digest of the assigned function's call token.
    pub call_token_sha256: OnceLock<String>,
    volumes: Volumes,
    primer: Primer,
}

/// What the operator sends.
pub struct Orders {
    pub assignments: mpsc::Receiver<Arc<Assignment>>,
    pub primings: priming::Orders,
}

impl Lifecycle {
    pub fn new(ip: Option<IpAddr>, runtime: Runtime, volumes: Volumes) -> Self {
        let state = Saved::read(&volumes.state)
            .map_or(PodState::Starting, |saved| PodState::Loading(saved.claim));
        let report = watch::Sender::new(FetcherReport {
            state,
            ip,
            reads_store: true,
            ..Default::default()
        });
        Self {
            primer: Primer::new(report.clone(), volumes.clone()),
            report,
            runtime,
            call_token_sha256: OnceLock::new(),
            volumes,
        }
    }

    fn enter(&self, state: PodState) {
        self.report.send_modify(|report| report.state = state);
    }

    fn loader<'a>(&'a self, offer: &'a Offer, may_defer: bool) -> Loader<'a> {
        Loader {
            volumes: &self.volumes,
            runtime: &self.runtime,
            primer: &self.primer,
            offer,
            may_defer,
        }
    }

    /// Never returns. `fixed` is the assignment of a Deployment's pod.
    pub async fn run(self: Arc<Self>, fixed: Option<Arc<Assignment>>, orders: Orders) {
        remove_staged(&self.volumes.code);
        remove_staged(&self.volumes.layers());
        match fixed {
            Some(assignment) => self.serve_deployment(assignment).await,
            None => {
                tokio::join!(
                    biased;
                    self.serve_pool(orders.assignments),
                    self.primer.follow(orders.primings, &self.runtime),
                );
            }
        }
        // A spent pod keeps reporting its last state until the operator deletes it.
        pending().await
    }

    /// Waits generic for one assignment and holds it until the runtime exits. The operator then
    /// replaces the pod.
    async fn serve_pool(&self, mut assignments: mpsc::Receiver<Arc<Assignment>>) {
        if let Some(saved) = Saved::read(&self.volumes.state) {
            assignments.close();
            return self.resume(saved).await;
        }
        let (mut process, offer, assignment) = loop {
            let mut process = self.runtime.listening().await;
            process.identify();
            let offer = self.runtime.offer().await;
            self.report.send_modify(|report| {
                report.state = PodState::Generic;
                report.abilities = offer.abilities;
            });
            tokio::select! {
                biased;
                () = process.exited() => {
                    self.primer.spoil(EXITED_WHILE_PRIMED);
                    self.enter(PodState::Starting);
                }
                Some(assignment) = assignments.recv() => break (process, offer, assignment),
            }
        };
        drop(assignments);
        let loader = self.loader(&offer, true);
        // A failure is already in the report.
        let _ = self.hold(assignment, &mut process, loader).await;
    }

    /// Loads the same code into each run of the runtime.
    async fn serve_deployment(&self, assignment: Arc<Assignment>) {
        if let Some(saved) = Saved::read(&self.volumes.state) {
            self.resume(saved).await;
        }
        let mut backoff = Backoff::new(FIRST_FETCH_RETRY, SLOWEST_FETCH_RETRY);
        loop {
            let mut process = self.runtime.listening().await;
            let offer = self.runtime.offer().await;
            self.report
                .send_modify(|report| report.abilities = offer.abilities);
            let loader = self.loader(&offer, false);
            match self.hold(assignment.clone(), &mut process, loader).await {
                Ok(()) => backoff.reset(),
                Err(NotLoaded::Failed(problem)) if problem.reason == Reason::FetchFailed => {
                    sleep(backoff.next()).await
                }
                // A runtime may refuse any second attempt.
                Err(_) => process.exited().await,
            }
        }
    }

    /// Loads the code, and returns when the pod has lost it.
    async fn hold(
        &self,
        assignment: Arc<Assignment>,
        process: &mut Process<'_>,
        loader: Loader<'_>,
    ) -> Result<(), NotLoaded> {
        let claim = assignment.claim.clone();
        self.call_token_sha256
            .get_or_init(|| assignment.call_token_sha256.clone());
        self.enter(PodState::Loading(claim.clone()));
        let loaded = tokio::select! {
            loaded = self.load_in_time(&loader, &assignment) => loaded,
            () = process.exited() => Err(self.exited_while_loading()),
        };
        // It holds code and Secrets, which need not stay in memory.
        drop(assignment);
        let Loaded { stack, took } = loaded.inspect_err(|why| self.give_up(&claim, why))?;
        self.report.send_modify(|report| {
            report.state = PodState::Loaded(claim.clone());
            report.took = took;
        });
        tokio::select! {
            () = self.until_exit(&claim, process) => {}
            error = self.tend(stack, loader.offer) => {
                tracing::warn!(function = claim.name, "giving up the pod: {error:#}");
            }
        }
        self.enter(PodState::Lost(claim));
        Ok(())
    }

    async fn load_in_time(
        &self,
        loader: &Loader<'_>,
        assignment: &Assignment,
    ) -> Result<Loaded, NotLoaded> {
        let saved = Saved {
            claim: assignment.claim.clone(),
            loaded_by: None,
        };
        if let Err(error) = saved.write(&self.volumes.state) {
            let message = format!("cannot save the assignment: {error}");
            return Err(Problem::new(Reason::FetchFailed, message).into());
        }
        let limit = assignment.timeout_seconds;
        if limit == 0 {
            return loader.load(assignment).await;
        }
        let Ok(loaded) = timeout(seconds(limit), loader.load(assignment)).await else {
            let message = format!("the code did not load within SpecializationTimeout ({limit} s)");
            return Err(Problem::new(Reason::SpecializationTimeout, message).into());
        };
        loaded
    }

    /// A function that was still waiting for priming is not to blame.
    fn exited_while_loading(&self) -> NotLoaded {
        if self.primer.is_unfinished() {
            self.primer.spoil(EXITED_WHILE_PRIMED);
            return NotLoaded::Declined("the runtime exited while the pod was primed".into());
        }
        let message = "the runtime exited while loading the code";
        Problem::new(Reason::RuntimeExited, message).into()
    }

    fn give_up(&self, claim: &Claim, why: &NotLoaded) {
        match why {
            NotLoaded::Failed(problem) => {
                let reason = problem.reason.as_str();
                tracing::warn!(function = claim.name, reason, "{problem}");
                self.enter(PodState::Failed(claim.clone(), problem.clone()));
            }
            NotLoaded::Declined(why) => {
                tracing::info!(function = claim.name, "declined: {why}");
                self.enter(PodState::Declined(claim.clone(), why.clone()));
            }
        }
    }

    async fn until_exit(&self, claim: &Claim, process: &mut Process<'_>) {
        let exited = timeout(BOOKKEEPING_DELAY, process.exited()).await.is_ok();
        if !exited {
            self.remember(claim, process.identify());
            process.exited().await;
        }
    }

    /// Learns what is used of the layers. It resolves only if they cannot be completed.
    async fn tend(&self, mut stack: Stack, offer: &Offer) -> anyhow::Error {
        if stack.folders.is_empty() {
            return pending().await;
        }
        if offer.waits_for.is_empty() {
            stack.read_folders.clear();
        }
        tokio::select! {
            error = stack.finishing.failure() => return error,
            () = usage::learn(&self.report, &self.runtime, stack.read_folders) => {}
        }
        stack.finishing.failure().await
    }

    async fn resume(&self, saved: Saved) {
        let mut process = self.runtime.listening().await;
        // The files that were pending went with the last fetcher's memory.
        let is_whole = !self.volumes.pending().exists();
        let is_same_run = saved
            .loaded_by
            .is_some_and(|listeners| !listeners.is_empty() && listeners == process.identify());
        if is_whole && is_same_run {
            self.enter(PodState::Loaded(saved.claim.clone()));
            process.exited().await;
        }
        self.enter(PodState::Lost(saved.claim));
    }

    fn remember(&self, claim: &Claim, listeners: &[u64]) {
        tracing::info!(
            function = claim.name,
            revision = claim.revision,
            "specialized"
        );
        let saved = Saved {
            claim: claim.clone(),
            loaded_by: Some(listeners.to_vec()),
        };
        if let Err(error) = saved.write(&self.volumes.state) {
            tracing::warn!(
                "cannot save that the code is loaded, so a restart will give up this pod: {error}"
            );
        }
    }
}
