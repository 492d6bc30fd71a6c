//! Notices when a long-lived task dies. Otherwise its share of the messages would wait for ever,
//! while the consumer reported that all was well.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

#[derive(Clone, Default)]
pub struct Supervisor {
    failed: CancellationToken,
}

impl Supervisor {
    /// Spawns work that must never panic, and must not return before `stop` is cancelled.
    pub fn spawn(
        &self,
        stop: CancellationToken,
        work: impl Future<Output = ()> + Send + 'static,
    ) -> AbortOnDropHandle<()> {
        let failed = self.failed.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            // Nothing uses the work's state after a panic, since the process then ends.
            let panicked = AssertUnwindSafe(work).catch_unwind().await.is_err();
            if panicked || !stop.is_cancelled() {
                failed.cancel();
            }
        }))
    }

    /// Runs `work` to its end, unless a task dies first.
    pub async fn run(&self, work: impl Future<Output = ()>) -> anyhow::Result<()> {
        self.failed.run_until_cancelled(work).await;
        anyhow::ensure!(
            !self.failed.is_cancelled(),
            "a task that handles messages has died"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn is_fatal(
        stop: CancellationToken,
        work: impl Future<Output = ()> + Send + 'static,
    ) -> bool {
        let supervisor = Supervisor::default();
        let task = supervisor.spawn(stop, work);
        supervisor.run(async { task.await.unwrap() }).await.is_err()
    }

    #[tokio::test]
    async fn a_task_may_only_return_and_only_once_it_is_told_to_stop() {
        let stop = CancellationToken::new();
        assert!(is_fatal(stop.clone(), async {}).await);
        assert!(is_fatal(stop.clone(), async { panic!("a bug") }).await);
        stop.cancel();
        assert!(!is_fatal(stop.clone(), async {}).await);
        assert!(is_fatal(stop, async { panic!("a bug") }).await);
    }
}
