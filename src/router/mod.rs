//! The data plane: match a route, take a slot on a pod, proxy the call.
//!
//! Tables come from watches on HTTPTriggers and records, so warm calls need neither the operator
//! nor the API server.

mod abandoned;
mod access;
mod account;
mod arrival;
mod auth;
mod backend;
mod background;
mod burst;
mod call;
mod caller;
mod capacity;
mod clock;
mod cors;
mod cycles;
mod delivery;
mod dial;
mod direct;
mod directory;
mod durable_client;
mod failure;
mod fair;
pub mod gate;
mod gauge;
mod handler;
mod handoff;
mod headers;
mod held;
mod invoke;
mod kept_logs;
mod lead;
mod link;
mod loan_messages;
mod loans;
mod metrics;
pub mod names;
mod outbox;
mod peers;
mod proof;
mod pulse;
mod questions;
mod relay;
mod reply;
mod reserved;
mod review;
mod same_release;
mod server;
mod settings;
mod shared;
mod sibling;
mod silence;
mod sizes;
mod socket;
pub mod split;
pub mod table;
mod tallies;
#[cfg(test)]
mod tests;
mod traces;
mod tunnel;
mod upload;
mod upstream;
mod watches;

use std::sync::{Arc, atomic::AtomicBool};

use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{
    background::Background, capacity::Capacity, directory::Directory, metrics::Metrics,
    shared::Router, sizes::Sizes, traces::Traces,
};
use crate::{
    protocol::{
        self,
        call::ROUTERS_KEY_FILE,
        link::Dialer,
        router::{DIRECT_PORT, PUBLIC_PORT},
    },
    support::{admin, api_server, memory, net::Listener, shutdown, tls},
};

/// Only port-forwards reach the direct port.
const MAX_DIRECT_CONNECTIONS: usize = 256;
/// Any pod can connect to the access port. A connection to a function stops counting here once it
/// counts against its namespace.
const MAX_ACCESS_CONNECTIONS: usize = 256;

#[derive(Debug, clap::Args)]
pub struct Options {
    #[command(flatten)]
    dialer: Dialer,
    /// The durable role's URL.
    #[arg(long)]
    durable: String,
    /// This pod's UID.
    #[arg(long, env = "POD_UID")]
    pod_uid: String,
    /// This pod's node.
    #[arg(long, env = "NODE_NAME")]
    node: Option<String>,
    /// Serve this namespace only. Default: all.
    #[arg(long)]
    watch_namespace: Option<String>,
    /// How many calls may wait for one function before the next gets 429.
    #[arg(long, default_value_t = 1000)]
    queue_limit: usize,
    /// The largest request body.
    #[arg(long, default_value_t = 1 << 30)]
    max_body_bytes: u64,
    /// How many callers' connections may be open at once, if the process has the descriptors and
    /// memory for them.
    #[arg(long, default_value_t = 20_000)]
    max_connections: usize,
    /// Threads that serve calls. Each one more costs wake-ups, so it follows the CPU that the pod
    /// asks for.
    #[arg(long, env = "CPU_REQUEST", default_value_t = 1)]
    pub threads: usize,
    /// Log every call, not only those that fail.
    #[arg(long)]
    access_log: bool,
    /// The base URL of an OTLP/HTTP receiver for traces.
    #[arg(long)]
    otlp_endpoint: Option<String>,
    /// The share of calls that are traced, where the caller has not decided.
    #[arg(long, default_value_t = 100)]
    trace_percent: u8,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let stop = shutdown::on_signal()?;
    let directory = Arc::new(Directory::new(options.pod_uid.into(), options.queue_limit));
    // The operator sends it too, but warm calls must not wait for one.
    match std::fs::read(ROUTERS_KEY_FILE) {
        Ok(secret) => directory.peers.update(&secret, Vec::new()),
        Err(error) => tracing::warn!(
            "cannot read {ROUTERS_KEY_FILE}, so calls need the operator's key: {error}"
        ),
    }
    let sizes = Sizes::of_this_process(options.max_connections)?;
    let router = Arc::new(Router {
        directory: directory.clone(),
        capacity: Capacity::new(sizes).into(),
        metrics: Metrics::new()?,
        traces: options
            .otlp_endpoint
            .map(|endpoint| Traces::new(&endpoint, options.trace_percent))
            .transpose()?,
        access_log: options.access_log,
        max_body_bytes: options.max_body_bytes,
        tasks: TaskTracker::new(),
        draining: AtomicBool::new(false),
        close: CancellationToken::new(),
        cycles: Default::default(),
        checks: Default::default(),
        durable: durable_client::Client::new(options.durable),
    });
    let ready = directory.clone();
    let stopping = stop.clone();
    let scraped = router.clone();
    let admin_server = admin::start(
        router.metrics.registry.clone(),
        move || ready.is_synced() && !stopping.is_cancelled(),
        move || {
            scraped
                .metrics
                .refresh(&scraped.directory, &scraped.capacity)
        },
    )?;

    let client = api_server::client().await?;
    let _ = router
        .checks
        .reviews
        .set(review::Reviews::new(client.clone()));
    if let Some(node) = &options.node {
        watches::learn_zone(&client, node, &directory).await;
    }
    let mut background = Background::default();
    background.adopt("probes and metrics", admin_server);
    watches::start(
        &mut background,
        &client,
        options.watch_namespace.as_deref(),
        &directory,
    );
    background.spawn(
        "link to the operator",
        link::stay_linked(options.dialer, directory.clone()),
    );
    background.spawn("connection sweep", directory.sweep_connections());
    background.spawn("return of memory", memory::keep_returning());
    let result = tokio::select! {
        result = serve_once_synced(&router, client, stop) => result,
        error = background.failure() => Err(error),
    };
    if let Some(traces) = &router.traces {
        traces.flush().await;
    }
    result
}

/// Listening before the tables are whole would answer 404 for routes that exist.
async fn serve_once_synced(
    router: &Arc<Router>,
    client: kube::Client,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    if stop
        .run_until_cancelled(router.directory.synced())
        .await
        .is_none()
    {
        return Ok(());
    }
    let connections = router.capacity.sizes.connections;
    tracing::info!(connections, "serving");
    let public = Listener::bind(PUBLIC_PORT, connections)?;
    let direct = Listener::bind_loopback(DIRECT_PORT, MAX_DIRECT_CONNECTIONS).await?;
    let acceptor = tls::self_signed_acceptor()?;
    let for_tenants = Listener::bind(protocol::access::PORT, MAX_ACCESS_CONNECTIONS)?
        .with_tls(Arc::new(move || Ok(acceptor.clone())));
    let tenants = access::Port::new(router.clone(), client).serve(for_tenants);
    let siblings = Listener::bind(protocol::sibling::PORT, connections)?;
    let listeners = server::Listeners {
        public,
        direct,
        siblings,
    };
    server::serve(listeners, tenants, router.clone(), stop).await;
    Ok(())
}
