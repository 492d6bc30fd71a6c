//! What every call shares.

use std::sync::{Arc, atomic::AtomicBool};

use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    auth::Checks, capacity::Capacity, cycles::Cycles, directory::Directory, metrics::Metrics,
    traces::Traces,
};

pub struct Router {
    pub directory: Arc<Directory>,
    pub capacity: Arc<Capacity>,
    pub cycles: Cycles,
    pub checks: Checks,
    pub durable: super::durable_client::Client,
    pub metrics: Metrics,
    pub traces: Option<Traces>,
    pub access_log: bool,
    pub max_body_bytes: u64,
    /// Connections and tunnels that a graceful shutdown waits for.
    pub tasks: TaskTracker,
    /// Set once the router has been told to stop.
    pub draining: AtomicBool,
    /// Cancelled a little later, when connections must end after the calls that they have.
    pub close: CancellationToken,
}
