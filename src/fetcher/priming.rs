//! Primes a generic pod: places layers, and has the runtime import from them.
//!
//! `Working -> Ready`, and back for each order that adds imports. Either can become `Spoiled`,
//! which is for good, because the layers and whatever the imports did cannot be taken back.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::Context;
use http::StatusCode;
use serde::Deserialize;
use serde_json::json;
use tokio::{
    sync::{Mutex, watch},
    time::timeout,
};

use super::{
    bounds,
    runtime::Runtime,
    saved,
    stack::{Hints, Stack},
    volumes::Volumes,
};
use crate::protocol::{
    fetcher::{FetcherReport, PodState},
    layers::{Layer, Primed, Priming, Progress, stack_id},
};

const PRIME_PATH: &str = "/fissile/prime";
/// For one order.
const TIME_LIMIT: Duration = Duration::from_secs(60);

/// The newest order. It has all the imports of those before it.
pub type Orders = watch::Receiver<Option<Arc<Priming>>>;

pub struct Primer {
    report: watch::Sender<FetcherReport>,
    volumes: Volumes,
    /// Locked while an order is carried out, so an assignment waits for that.
    stack: Mutex<Option<Stack>>,
    placed: AtomicBool,
}

#[derive(Deserialize)]
struct Success {
    memory: u64,
}

#[derive(Deserialize)]
struct Refusal {
    import: Option<String>,
    cause: String,
}

impl Primer {
    pub fn new(report: watch::Sender<FetcherReport>, volumes: Volumes) -> Self {
        // An assigned pod is past priming, whatever came of it.
        let is_assigned = report.borrow().state.claim().is_some();
        if !is_assigned && let Some(stack) = saved::primed_stack(&volumes.state) {
            let primed = Primed {
                stack,
                imports: Vec::new(),
                progress: spoiled(None, false, "the fetcher restarted"),
            };
            report.send_modify(|report| report.primed = Some(primed));
        }
        Self {
            report,
            volumes,
            stack: Mutex::default(),
            placed: AtomicBool::new(false),
        }
    }

    pub async fn follow(&self, mut orders: Orders, runtime: &Runtime) {
        let mut reports = self.report.subscribe();
        while orders.changed().await.is_ok() {
            let has_started = |report: &FetcherReport| report.state != PodState::Starting;
            let _ = reports.wait_for(has_started).await;
            let mut stack = self.stack.lock().await;
            let order = orders.borrow_and_update().clone();
            let Some(order) = order.filter(|order| self.takes(order)) else {
                // The operator is mistaken about this pod, so it is told again.
                self.report.send_modify(|_| {});
                continue;
            };
            let primed = Primed {
                stack: stack_id(&order.layers),
                imports: bounds::imports(order.imports.clone()),
                progress: Progress::Working,
            };
            self.report
                .send_modify(|report| report.primed = Some(primed));
            match timeout(TIME_LIMIT, self.prime(&order, &mut stack, runtime)).await {
                Ok(Ok(progress)) => self.advance(progress),
                Ok(Err(error)) => self.spoil(&format!("{error:#}")),
                Err(_) => self.spoil(&format!("priming took more than {TIME_LIMIT:?}")),
            }
        }
    }

    fn takes(&self, order: &Priming) -> bool {
        let is_generic = self.report.borrow().state == PodState::Generic;
        is_generic && self.objection(&order.layers).is_none()
    }

    /// Why the pod is of no use for these layers, if it is not.
    fn objection(&self, layers: &[Layer]) -> Option<String> {
        let report = self.report.borrow();
        let primed = report.primed.as_ref()?;
        if let Progress::Spoiled { cause, .. } = &primed.progress {
            return Some(format!("priming the pod failed: {cause}"));
        }
        (primed.stack != stack_id(layers)).then(|| "the pod is primed with other layers".into())
    }

    async fn prime(
        &self,
        order: &Priming,
        stack: &mut Option<Stack>,
        runtime: &Runtime,
    ) -> anyhow::Result<Progress> {
        let stack = match stack {
            Some(stack) => stack,
            None => stack.insert(self.place(order).await?),
        };
        let body = json!({"layers": stack.folders, "imports": order.imports});
        let (status, answer) = runtime
            .post_json(PRIME_PATH, body.to_string())
            .await
            .context("the runtime hung up while priming")?;
        let unreadable = || {
            let text = String::from_utf8_lossy(&answer);
            format!("the runtime answered {status} to priming: {}", text.trim())
        };
        if status == StatusCode::OK {
            let Success { memory } = serde_json::from_slice(&answer).with_context(unreadable)?;
            return Ok(Progress::Ready { memory });
        }
        let Refusal { import, cause } = serde_json::from_slice(&answer).with_context(unreadable)?;
        Ok(spoiled(import, true, &cause))
    }

    async fn place(&self, order: &Priming) -> anyhow::Result<Stack> {
        let can_be_primed = self.report.borrow().abilities.prime;
        anyhow::ensure!(can_be_primed, "the runtime does not offer priming");
        saved::save_primed_stack(&self.volumes.state, &stack_id(&order.layers))
            .context("saving that the pod is primed")?;
        let all_at_once = Hints::default();
        let stack = Stack::place(&self.volumes, &order.layers, &order.logins, all_at_once).await?;
        self.placed.store(true, Ordering::Relaxed);
        Ok(stack)
    }

    fn advance(&self, progress: Progress) {
        self.report
            .send_if_modified(|report| match &mut report.primed {
                Some(primed) if !matches!(primed.progress, Progress::Spoiled { .. }) => {
                    primed.progress = progress;
                    true
                }
                _ => false,
            });
    }

    /// It does nothing to a pod that has had no order.
    pub fn spoil(&self, cause: &str) {
        self.advance(spoiled(None, self.placed.load(Ordering::Relaxed), cause));
    }

    /// Whether an order is being carried out or has failed, so that no function has been tried.
    pub fn is_unfinished(&self) -> bool {
        let report = self.report.borrow();
        let progress = report.primed.as_ref().map(|primed| &primed.progress);
        matches!(progress, Some(Progress::Working | Progress::Spoiled { .. }))
    }

    /// Waits for the order in hand. Gives the layers of a primed pod, or why it cannot take a
    /// function with these.
    pub async fn take_stack(&self, layers: &[Layer]) -> Result<Option<Stack>, String> {
        if let Some(objection) = self.objection(layers) {
            return Err(objection);
        }
        let stack = self.stack.lock().await.take();
        self.objection(layers).map_or(Ok(stack), Err)
    }
}

fn spoiled(import: Option<String>, placed: bool, cause: &str) -> Progress {
    Progress::Spoiled {
        import: import.as_deref().map(bounds::line),
        placed,
        cause: bounds::line(cause),
    }
}
