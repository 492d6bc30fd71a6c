//! The sidecar: it places a function's code, has the runtime load it, and vouches for the pod.
//!
//! It accepts one assignment in the pod's life and only over the connection that it opened to the
//! operator, so it has no control port to defend.

mod bounds;
mod exceptions;
mod lifecycle;
mod links;
mod load;
mod loader;
mod oci;
mod operator;
mod place;
mod priming;
mod runtime;
mod saved;
mod server;
mod siblings;
mod sockets;
mod specialize;
mod stack;
#[cfg(test)]
mod tests;
mod usage;
mod volumes;

use std::{net::IpAddr, sync::Arc, time::Duration};

use self::{
    exceptions::Exceptions,
    lifecycle::Lifecycle,
    operator::{Inbox, stay_linked},
    runtime::Runtime,
    server::Server,
    siblings::Siblings,
    volumes::Volumes,
};
use crate::{
    protocol::{
        fetcher::{Assignment, FETCHER_PORT, RUNTIME_PORT},
        link::Dialer,
        sibling::LOCAL_PORT,
    },
    support::{net::Listener, shutdown, tasks::Supervisor},
};

/// Any pod can connect, and must not use up the fetcher's memory.
const MAX_CONNECTIONS: usize = 512;
/// The runtime's preStop hook is answered from here, so the fetcher outlasts it, by up to this.
const RUNTIME_EXIT_WAIT: Duration = Duration::from_secs(2);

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
    /// An assignment in JSON, to load at once and again whenever the runtime restarts, with no need
    /// of the operator.
    #[arg(long, value_parser = parse_assignment)]
    specialize: Option<Arc<Assignment>>,
}

fn parse_assignment(json: &str) -> serde_json::Result<Arc<Assignment>> {
    serde_json::from_str(json)
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let stop = shutdown::on_signal()?;
    let runtime = Runtime::new(RUNTIME_PORT);
    let volumes = Volumes::mounted();
    let lifecycle = Arc::new(Lifecycle::new(options.pod_ip, runtime, volumes.clone()));
    let siblings = Siblings::new(lifecycle.report.subscribe(), volumes.state);
    let has_service = options.specialize.is_some();
    let server = Server::new(lifecycle.clone(), &options.pod_uid, has_service)?;
    let server = Arc::new(server);
    let listener = Listener::bind(FETCHER_PORT, MAX_CONNECTIONS)?;
    let (inbox, orders) = Inbox::new(siblings.clone());

    let mut tasks = Supervisor::default();
    tasks.spawn("the HTTP server", server.clone().serve(listener));
    // Each call to a sibling takes two descriptors, and the soft limit is often 1,024.
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    match Listener::bind_loopback(LOCAL_PORT, siblings::MAX_ACCEPTED).await {
        Ok(listener) => tasks.spawn("the port for siblings", siblings.clone().serve(listener)),
        // Another container has the port, and the function can still be served.
        Err(error) => tracing::warn!("this pod cannot call other functions: {error:#}"),
    }
    let exceptions = Arc::<Exceptions>::default();
    let reported = exceptions.clone();
    tasks.spawn(
        "the port for exceptions",
        async move { reported.listen().await },
    );
    tasks.spawn(
        "the link to the operator",
        stay_linked(
            options.dialer,
            lifecycle.report.subscribe(),
            inbox,
            exceptions,
        ),
    );
    tasks.spawn(
        "the pod's lifecycle",
        lifecycle.clone().run(options.specialize, orders),
    );

    let drained = async {
        stop.cancelled().await;
        lifecycle.report.send_modify(|report| report.leaving = true);
        server.drained().await;
        let _ = tokio::time::timeout(RUNTIME_EXIT_WAIT, lifecycle.runtime.gone()).await;
        siblings.unused().await;
    };
    tasks.run_until(drained).await
}
