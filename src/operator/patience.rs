//! Waits out the API server. Exiting while it is down would earn the kubelet's back-off, which
//! outlasts the outage by minutes.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::support::Backoff;

const ATTEMPT_LIMIT: Duration = Duration::from_secs(10);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

pub async fn patiently<T, Attempt>(what: &str, attempt: impl Fn() -> Attempt) -> T
where
    Attempt: Future<Output = anyhow::Result<T>>,
{
    let mut backoff = Backoff::new(FIRST_RETRY, LONGEST_RETRY);
    loop {
        match timeout(ATTEMPT_LIMIT, attempt()).await {
            Ok(Ok(value)) => return value,
            Ok(Err(error)) => tracing::warn!("{what}: {error}"),
            Err(late) => tracing::warn!("{what}: {late}"),
        }
        sleep(backoff.next()).await;
    }
}
