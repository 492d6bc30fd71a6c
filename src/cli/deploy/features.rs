//! What an Environment's runtime can do, as its status says.

use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use crate::cli::{
    cluster::Cluster,
    deadline::Deadline,
    output::name,
    state::{State, state},
};

pub const LAYERS: &str = "layers";
/// It tells how busy it is, which is what makes sharing a pod safe.
pub const LOAD: &str = "load";

/// A pod can be Ready a moment before its fetcher has reported.
const REPORT_WAIT: Duration = Duration::from_secs(2);

/// `None` while no pod of the runtime has started.
pub type Features = Option<Vec<String>>;

pub fn of(environment: &Value) -> Features {
    serde_json::from_value(environment["status"]["features"].clone()).ok()
}

/// Waits for a new Environment's first pod, as the function would have to anyway. Otherwise the
/// first deploy would differ from the second.
pub async fn await_known(
    cluster: &Cluster,
    environment: &Value,
    deadline: &Deadline,
) -> anyhow::Result<Features> {
    let mut live = environment.clone();
    let mut filling_at = Instant::now();
    loop {
        let features = of(&live);
        if features.is_some() || live.is_null() || live["status"]["wantedPods"] == 0 {
            return Ok(features);
        }
        match state(&live) {
            State::InProgress(_) => filling_at = Instant::now(),
            State::Ready if filling_at.elapsed() < REPORT_WAIT => {}
            State::Ready | State::Stuck(_) => return Ok(None),
        }
        let awaited = format!("the first pod of {}", name(environment));
        deadline.pause(&awaited).await?;
        live = cluster.refresh(environment).await?;
    }
}
