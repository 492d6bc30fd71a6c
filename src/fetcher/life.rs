//! The life of a function pod, as its fetcher leads it.
//!
//! `Starting -> Generic -> Loading -> Loaded -> Lost`, or `Loading -> Failed`. In a pool only `Generic` can go
//! back, when the runtime restarts before it holds anything. A Deployment's pod is never generic, and loads again.

use std::{
    net::IpAddr,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, watch};

use super::{
    place,
    runtime::{self, Process, Runtime},
};
use crate::{
    api::common::Problem,
    protocol::fetcher::{Assignment, Claim, FetcherReport, PodState, RUNTIME_EXITED, STATE_DIR},
    support::{Backoff, seconds},
};

pub struct Life {
    pub report: watch::Sender<FetcherReport>,
    pub runtime: Runtime,
}

/// What a restarted fetcher needs in order never to take a second assignment.
#[derive(Serialize, Deserialize)]
struct Saved {
    claim: Claim,
    /// The runtime's listening sockets once it had loaded the code.
    loaded_by: Option<Vec<u64>>,
}

impl Saved {
    fn read() -> Option<Self> {
        serde_json::from_slice(&std::fs::read(Path::new(STATE_DIR).join("claim.json")).ok()?).ok()
    }

    fn write(&self) -> std::io::Result<()> {
        let staged = Path::new(STATE_DIR).join("claim.new");
        std::fs::write(&staged, serde_json::to_vec(self)?)?;
        std::fs::rename(&staged, staged.with_extension("json"))
    }
}

impl Life {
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

    /// Waits generic for one assignment and holds it until the runtime exits. The operator then replaces the pod.
    pub async fn serve_pool(self: Arc<Self>, mut assignments: mpsc::Receiver<Arc<Assignment>>) {
        if let Some(saved) = Saved::read() {
            assignments.close();
            return self.resume(saved).await;
        }
        let (mut process, assignment) = loop {
            let mut process = self.runtime.listening().await;
            process.identify();
            let abilities = runtime::abilities().await;
            self.report.send_modify(|report| {
                (report.state, report.abilities) = (PodState::Generic, abilities)
            });
            tokio::select! {
                biased;
                () = process.exited() => self.enter(PodState::Starting),
                Some(assignment) = assignments.recv() => break (process, assignment),
            }
        };
        drop(assignments);
        _ = self.hold(assignment, &mut process).await;
    }

    /// Loads the same code into each run of the runtime.
    pub async fn serve_deployment(self: Arc<Self>, assignment: Arc<Assignment>) {
        if let Some(saved) = Saved::read() {
            self.resume(saved).await;
        }
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));
        loop {
            let mut process = self.runtime.listening().await;
            let abilities = runtime::abilities().await;
            self.report
                .send_modify(|report| report.abilities = abilities);
            match self.hold(assignment.clone(), &mut process).await {
                Ok(()) => backoff.reset(),
                Err(problem) if problem.reason == "FetchFailed" => {
                    tokio::time::sleep(backoff.next()).await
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
            loaded = self.load(&assignment) => loaded,
            () = process.exited() => Err(Problem::new(RUNTIME_EXITED, "the runtime exited while loading the code")),
        };
        drop(assignment);
        if let Err(problem) = loaded {
            tracing::warn!(function = claim.name, reason = problem.reason, "{problem}");
            self.enter(PodState::Failed(claim, problem.clone()));
            return Err(problem);
        }
        self.enter(PodState::Loaded(claim.clone()));
        // The bookkeeping can wait until the first call has gone through.
        if tokio::time::timeout(Duration::from_millis(20), process.exited())
            .await
            .is_err()
        {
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

    async fn load(&self, assignment: &Arc<Assignment>) -> Result<(), Problem> {
        let steps = async {
            let saved = Saved {
                claim: assignment.claim.clone(),
                loaded_by: None,
            }
            .write();
            saved.map_err(|error| {
                Problem::new(
                    "FetchFailed",
                    format!("cannot save the assignment: {error}"),
                )
            })?;
            let began = Instant::now();
            let path = place::everything(assignment).await?;
            if let Some(bytes) = assignment.memory_limit {
                runtime::memory_limit_becomes(bytes).await;
            }
            let placed = began.elapsed();
            self.runtime
                .specialize(assignment, &path)
                .await
                .map_err(|problem| match place::wrapping_folder(&path) {
                    Some(name) => Problem::new(
                        &problem.reason,
                        format!("(all of the zip is in the folder {name:?}) {problem}"),
                    ),
                    None => problem,
                })?;
            self.report.send_modify(|report| {
                report.took = (placed, began.elapsed().saturating_sub(placed))
            });
            Ok(())
        };
        let limit = if assignment.timeout_seconds == 0 {
            u32::MAX
        } else {
            assignment.timeout_seconds
        };
        tokio::time::timeout(seconds(limit), steps)
            .await
            .unwrap_or_else(|_| {
                let message =
                    format!("the code did not load within SpecializationTimeout ({limit} s)");
                Err(Problem::new("SpecializationTimeout", message))
            })
    }

    fn remember(&self, claim: &Claim, listeners: &[u64]) {
        tracing::info!(
            function = claim.name,
            revision = claim.revision,
            "specialized"
        );
        if let Err(error) = (Saved {
            claim: claim.clone(),
            loaded_by: Some(listeners.to_vec()),
        })
        .write()
        {
            tracing::warn!(
                "cannot save that the code is loaded, so a restart will give up this pod: {error}"
            );
        }
    }
}
