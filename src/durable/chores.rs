//! What the role does from time to time.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use super::{namespaces, pins, reader::Reader, reports, role::Role, sweep};

const PERIOD: Duration = Duration::from_secs(1);
/// A WorkflowRun's status is written no more often than this.
const REPORT_PERIOD: Duration = Duration::from_millis(500);
/// How late a caller hears of an end on another replica.
const POLL_PERIOD: Duration = Duration::from_millis(50);

/// Each goes on by itself, so that the API server's outage does not stop the sweep.
pub async fn run(role: Arc<Role>, poller: Reader) {
    let poll = async {
        if role.source.is_shared() {
            repeat("hear from other replicas", POLL_PERIOD, || {
                role.database.waiters.poll(&poller)
            })
            .await;
        }
    };
    tokio::join!(
        poll,
        repeat("sweep", PERIOD, || sweep(&role)),
        repeat("follow namespaces", PERIOD, || namespaces::reconcile(&role)),
        repeat("mark versions", PERIOD, || pins::reconcile(&role)),
        repeat("report", REPORT_PERIOD, || reports::report_all(&role)),
        repeat("delete runs", PERIOD, || reports::delete_expired(&role)),
    );
}

async fn repeat<F: Future<Output = anyhow::Result<()>>>(
    task: &str,
    period: Duration,
    chore: impl Fn() -> F,
) {
    loop {
        match chore().await {
            Ok(()) => sleep(period).await,
            Err(error) => {
                tracing::warn!("cannot {task}: {error:#}");
                sleep(PERIOD).await;
            }
        }
    }
}

async fn sweep(role: &Role) -> anyhow::Result<()> {
    while role.database.run(|tx| Ok(sweep::sweep(tx)?)).await? > 0 {}
    let usages = role.database.run(|tx| Ok(sweep::usages(tx)?)).await?;
    role.metrics.show(&usages);
    Ok(())
}
