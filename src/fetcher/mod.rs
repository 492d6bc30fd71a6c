//! The sidecar: it places a function's code, has the runtime load it, and vouches for the pod.
//!
//! It accepts one assignment in the pod's life and only over the connection that it opened to the operator, so it
//! has no control port to defend.

mod door;
mod life;
mod oci;
mod place;
mod runtime;
mod sockets;

use std::{net::IpAddr, sync::Arc, time::Duration};

use tokio::sync::{mpsc, watch};

use self::{door::Door, life::Life};
use crate::{
    protocol::{
        Role,
        fetcher::{Assignment, FETCHER_PORT, FetcherReport, ToFetcher},
        link::{Dialer, Link},
    },
    support::{net::Listener, shutdown},
};

#[derive(Debug, clap::Args)]
pub struct Options {
    #[command(flatten)]
    dialer: Dialer,
    /// This pod's UID.
    #[arg(long, env = "POD_UID")]
    pod_uid: String,
    /// This pod's address.
    #[arg(long, env = "POD_IP")]
    pod_ip: Option<IpAddr>,
    /// An assignment in JSON, to load at once and again whenever the runtime restarts, with no need of the operator.
    #[arg(long, value_parser = |json: &str| serde_json::from_str::<Assignment>(json).map(Arc::new))]
    specialize: Option<Arc<Assignment>>,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let stop = shutdown::on_signal()?;
    let life = Arc::new(Life::new(options.pod_ip));
    let door = Arc::new(Door::new(
        life.clone(),
        &options.pod_uid,
        options.specialize.is_some(),
    )?);
    tokio::spawn(door.clone().serve(Listener::bind(FETCHER_PORT, 512)?));

    let (assign, assignments) = mpsc::channel(1);
    tokio::spawn(stay_linked(options.dialer, life.report.subscribe(), assign));
    match options.specialize {
        Some(assignment) => tokio::spawn(life.clone().serve_deployment(assignment)),
        None => tokio::spawn(life.clone().serve_pool(assignments)),
    };

    stop.cancelled().await;
    life.report.send_modify(|report| report.leaving = true);
    door.drained().await;
    // The runtime's preStop hook is answered from here, so outlast it.
    let _ = tokio::time::timeout(Duration::from_secs(2), runtime::gone()).await;
    Ok(())
}

async fn stay_linked(
    dialer: Dialer,
    mut reports: watch::Receiver<FetcherReport>,
    assign: mpsc::Sender<Arc<Assignment>>,
) {
    loop {
        let link = dialer.connect(Role::Fetcher).await;
        if let Err(error) = converse(link, &mut reports, &assign).await {
            tracing::info!("lost the operator: {error}");
        }
    }
}

async fn converse(
    mut link: Link,
    reports: &mut watch::Receiver<FetcherReport>,
    assign: &mpsc::Sender<Arc<Assignment>>,
) -> anyhow::Result<()> {
    reports.mark_changed();
    loop {
        tokio::select! {
            changed = reports.changed() => {
                changed?;
                let report = reports.borrow_and_update().clone();
                link.send(&report).await?;
            }
            message = link.receive() => {
                let ToFetcher::Assign(assignment) = message?;
                if assign.try_send(assignment).is_err() {
                    // Already assigned: tell this operator to what.
                    reports.mark_changed();
                }
            }
        }
    }
}
