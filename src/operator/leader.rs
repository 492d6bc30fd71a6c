//! One operator acts at a time. Even a single replica overlaps with its successor in a rolling update.

use std::time::Duration;

use kube::Client;
use kube_lease_manager::{LeaseManager, LeaseManagerBuilder};
use tokio::{sync::watch, task::JoinHandle};

pub const LEASE: &str = "fissile-operator";

pub struct Leadership {
    leading: watch::Receiver<bool>,
    task: JoinHandle<kube_lease_manager::Result<LeaseManager>>,
}

impl Leadership {
    /// The identity is the pod's name, so a container that restarts takes its own Lease back at once.
    pub async fn join(client: &Client, namespace: &str, pod: &str) -> anyhow::Result<Self> {
        let builder = LeaseManagerBuilder::new(client.clone(), LEASE).with_namespace(namespace).with_identity(pod);
        let (leading, task) = builder.with_duration(10).with_grace(7).build().await?.watch().await;
        Ok(Self { leading, task })
    }

    pub async fn won(&mut self) {
        if self.leading.wait_for(|leading| *leading).await.is_err() {
            std::future::pending::<()>().await;
        }
    }

    pub async fn lost(&mut self) {
        let _ = self.leading.wait_for(|leading| !*leading).await;
    }

    /// Frees the Lease, so that a successor need not wait for it to expire.
    pub async fn resign(self) {
        drop(self.leading);
        let _ = tokio::time::timeout(Duration::from_secs(3), self.task).await;
    }
}
