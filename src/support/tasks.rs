//! Tasks that must run for as long as their process does.

use std::collections::HashMap;

use anyhow::bail;
use tokio::task::{Id, JoinSet};

/// A process that has lost one of these would look healthy and do part of its work. It is better
/// ended, so that the kubelet starts it again. Dropping this aborts the tasks.
#[derive(Default)]
pub struct Supervisor {
    tasks: JoinSet<()>,
    names: HashMap<Id, &'static str>,
}

impl Supervisor {
    pub fn spawn(&mut self, name: &'static str, task: impl Future + Send + 'static) {
        let handle = self.tasks.spawn(async move {
            task.await;
        });
        self.names.insert(handle.id(), name);
    }

    /// Waits for `work`, and fails if a task ends or panics first.
    pub async fn run_until<T>(mut self, work: impl Future<Output = T>) -> anyhow::Result<T> {
        let ended = tokio::select! {
            value = work => return Ok(value),
            Some(ended) = self.tasks.join_next_with_id() => ended,
        };
        match ended {
            Ok((id, ())) => bail!("{} has stopped", self.name(id)),
            Err(error) => bail!("{} has stopped: {error}", self.name(error.id())),
        }
    }

    fn name(&self, id: Id) -> &'static str {
        self.names.get(&id).copied().unwrap_or("a task")
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    async fn error_beside_a_healthy_task(task: impl Future + Send + 'static) -> String {
        let mut supervisor = Supervisor::default();
        supervisor.spawn("the server", pending::<()>());
        supervisor.spawn("the link", task);
        let result = supervisor.run_until(pending::<()>()).await;
        result.unwrap_err().to_string()
    }

    #[tokio::test]
    async fn a_task_that_ends_is_an_error() {
        let error = error_beside_a_healthy_task(async {}).await;
        assert_eq!(error, "the link has stopped");
    }

    #[tokio::test]
    async fn a_task_that_panics_is_an_error() {
        let error = error_beside_a_healthy_task(async { panic!("broken") }).await;
        assert!(error.starts_with("the link has stopped"), "{error}");
        assert!(error.contains("broken"), "{error}");
    }

    #[tokio::test]
    async fn work_that_ends_first_is_no_error() {
        let mut supervisor = Supervisor::default();
        supervisor.spawn("the server", pending::<()>());
        assert_eq!(supervisor.run_until(async { 7 }).await.unwrap(), 7);
    }
}
