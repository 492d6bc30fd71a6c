//! The lifecycle of a function pod, which its fetcher drives.
//!
//! `Starting -> Generic -> Loading -> Loaded -> Lost`, or `Loading -> Failed`. In a pool only
//! `Generic` can go back, when the runtime restarts before it holds anything. A Deployment's pod is
//! never generic, and loads again.

use std::{
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{
    sync::{mpsc, watch},
    time::{sleep, timeout},
};

use super::{
    place,
    runtime::{self, Process, Runtime},
    saved::Saved,
};
use crate::{
    api::{common::Problem, reason::Reason},
    protocol::fetcher::{Assignment, Claim, FetcherReport, PodState},
    support::{Backoff, seconds},
};

const FIRST_FETCH_RETRY: Duration = Duration::from_secs(1);
const SLOWEST_FETCH_RETRY: Duration = Duration::from_secs(30);
/// The bookkeeping after a load can wait until the first call has gone through.
const BOOKKEEPING_DELAY: Duration = Duration::from_millis(20);

pub struct Lifecycle {
    pub report: watch::Sender<FetcherReport>,
    pub runtime: Runtime,
}

impl Lifecycle {
    pub fn new(ip: Option<IpAddr>) -> Self {
        let state =
            Saved::read().map_or(PodState::Starting, |saved| PodState::Loading(saved.claim));
        Self {
            report: watch::Sender::new(FetcherReport {
                state,
                ip,
                reads_store: true,
                ..Default::default()
            }),
            runtime: Runtime::default(),
        }
    }

    fn enter(&self, state: PodState) {
        self.report.send_modify(|report| report.state = state);
    }

    /// Never returns. `fixed` is the assignment of a Deployment's pod.
    pub async fn run(
        self: Arc<Self>,
        fixed: Option<Arc<Assignment>>,
        assignments: mpsc::Receiver<Arc<Assignment>>,
    ) {
        match fixed {
            Some(assignment) => self.serve_deployment(assignment).await,
            None => self.serve_pool(assignments).await,
        }
        // A spent pod keeps reporting its last state until the operator deletes it.
        std::future::pending().await
    }

    /// Waits generic for one assignment and holds it until the runtime exits. The operator then
    /// replaces the pod.
    async fn serve_pool(&self, mut assignments: mpsc::Receiver<Arc<Assignment>>) {
        if let Some(saved) = Saved::read() {
            assignments.close();
            return self.resume(saved).await;
        }
        let (mut process, assignment) = loop {
            let mut process = self.runtime.listening().await;
            process.identify();
            let abilities = runtime::abilities().await;
            self.report.send_modify(|report| {
                report.state = PodState::Generic;
                report.abilities = abilities;
            });
            tokio::select! {
                biased;
                () = process.exited() => self.enter(PodState::Starting),
                Some(assignment) = assignments.recv() => break (process, assignment),
            }
        };
        drop(assignments);
        // A failure is already in the report.
        let _ = self.hold(assignment, &mut process).await;
    }

    /// Loads the same code into each run of the runtime.
    async fn serve_deployment(&self, assignment: Arc<Assignment>) {
        if let Some(saved) = Saved::read() {
            self.resume(saved).await;
        }
        let mut backoff = Backoff::new(FIRST_FETCH_RETRY, SLOWEST_FETCH_RETRY);
        loop {
            let mut process = self.runtime.listening().await;
            let abilities = runtime::abilities().await;
            self.report
                .send_modify(|report| report.abilities = abilities);
            match self.hold(assignment.clone(), &mut process).await {
                Ok(()) => backoff.reset(),
                Err(problem) if problem.reason == Reason::FetchFailed => {
                    sleep(backoff.next()).await
                }
                // A runtime may refuse any second attempt.
                Err(_) => process.exited().await,
            }
        }
    }

    /// Loads the code, and returns when the runtime has lost it.
    async fn hold(
        &self,
        assignment: Arc<Assignment>,
        process: &mut Process<'_>,
    ) -> Result<(), Problem> {
        let claim = assignment.claim.clone();
        self.enter(PodState::Loading(claim.clone()));
        let loaded = tokio::select! {
            loaded = self.load_in_time(&assignment) => loaded,
            () = process.exited() => {
                let message = "the runtime exited while loading the code";
                Err(Problem::new(Reason::RuntimeExited, message))
            }
        };
        // It holds code and Secrets, which need not stay in memory.
        drop(assignment);
        if let Err(problem) = loaded {
            tracing::warn!(
                function = claim.name,
                reason = problem.reason.as_str(),
                "{problem}"
            );
            self.enter(PodState::Failed(claim, problem.clone()));
            return Err(problem);
        }
        self.enter(PodState::Loaded(claim.clone()));
        let exited = timeout(BOOKKEEPING_DELAY, process.exited()).await.is_ok();
        if !exited {
            self.remember(&claim, process.identify());
            process.exited().await;
        }
        self.enter(PodState::Lost(claim));
        Ok(())
    }

    async fn resume(&self, saved: Saved) {
        let mut process = self.runtime.listening().await;
        if saved
            .loaded_by
            .is_some_and(|listeners| !listeners.is_empty() && listeners == process.identify())
        {
            self.enter(PodState::Loaded(saved.claim.clone()));
            process.exited().await;
        }
        self.enter(PodState::Lost(saved.claim));
    }

    async fn load_in_time(&self, assignment: &Assignment) -> Result<(), Problem> {
        let limit = assignment.timeout_seconds;
        if limit == 0 {
            return self.load(assignment).await;
        }
        match timeout(seconds(limit), self.load(assignment)).await {
            Ok(loaded) => loaded,
            Err(_) => Err(Problem::new(
                Reason::SpecializationTimeout,
                format!("the code did not load within SpecializationTimeout ({limit} s)"),
            )),
        }
    }

    async fn load(&self, assignment: &Assignment) -> Result<(), Problem> {
        let saved = Saved {
            claim: assignment.claim.clone(),
            loaded_by: None,
        };
        if let Err(error) = saved.write() {
            let message = format!("cannot save the assignment: {error}");
            return Err(Problem::new(Reason::FetchFailed, message));
        }
        let began = Instant::now();
        let path = place::everything(assignment).await?;
        if let Some(bytes) = assignment.memory_limit {
            runtime::memory_limit_becomes(bytes).await;
        }
        let placing = began.elapsed();
        if let Err(problem) = self.runtime.specialize(assignment, &path).await {
            let Some(name) = place::wrapping_folder(&path) else {
                return Err(problem);
            };
            let message = format!("(all of the zip is in the folder {name:?}) {problem}");
            return Err(Problem::new(problem.reason, message));
        }
        let loading = began.elapsed().saturating_sub(placing);
        self.report
            .send_modify(|report| report.took = (placing, loading));
        Ok(())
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
        if let Err(error) = saved.write() {
            tracing::warn!(
                "cannot save that the code is loaded, so a restart will give up this pod: {error}"
            );
        }
    }
}
