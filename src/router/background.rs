//! The tasks that must run for as long as the router does. Without one it would go on looking
//! healthy, with a table that no longer changes or no way to ask for pods, so the first to end ends
//! the process.

use anyhow::anyhow;
use futures::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::task::JoinHandle;

#[derive(Default)]
pub struct Background {
    endings: FuturesUnordered<BoxFuture<'static, anyhow::Error>>,
}

impl Background {
    pub fn spawn(&mut self, name: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        self.adopt(name, tokio::spawn(task));
    }

    /// Takes a task that is already running.
    pub fn adopt(&mut self, name: &'static str, task: JoinHandle<()>) {
        self.endings.push(Box::pin(async move {
            match task.await {
                Ok(()) => anyhow!("the task `{name}` ended"),
                Err(error) => anyhow!("the task `{name}` failed: {error}"),
            }
        }));
    }

    /// Waits until a task returns or panics.
    pub async fn failure(&mut self) -> anyhow::Error {
        match self.endings.next().await {
            Some(error) => error,
            None => std::future::pending().await,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::timeout;

    use super::*;

    #[tokio::test]
    async fn a_task_that_returns_is_a_failure_and_one_that_runs_is_not() {
        let mut background = Background::default();
        background.spawn("steady", std::future::pending());
        assert!(
            timeout(Duration::from_millis(20), background.failure())
                .await
                .is_err()
        );

        background.spawn("brief", async {});
        let error = timeout(Duration::from_secs(10), background.failure())
            .await
            .unwrap();
        assert_eq!(error.to_string(), "the task `brief` ended");
    }
}
