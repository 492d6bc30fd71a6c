//! The durable role: asynchronous calls and workflow runs, over SQLite or PostgreSQL.
//!
//! Nothing is held only in memory. Whatever follows from the end of a call, such as a destination's
//! call or a run's next step, is written in the transaction that records that end.

mod backup;
mod calls;
mod chores;
mod courier;
mod database;
mod dedup;
mod directory;
mod error;
mod lanes;
mod metrics;
mod moving;
mod namespaces;
mod objects;
mod pins;
mod queue;
mod reader;
mod reports;
mod role;
mod runs;
mod server;
mod sql;
mod sweep;
#[cfg(test)]
mod tests;
mod transaction;
mod waiters;
mod worker;

use std::{
    fs::File,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::Context;

use k8s_openapi::api::core::v1::Namespace;
use kube::Api;
use parking_lot::Mutex;
use ring::hmac;
use tokio::{
    sync::mpsc::{self, UnboundedReceiver},
    task::spawn_blocking,
    time::timeout,
};
use tokio_util::task::TaskTracker;

use self::{
    database::Message,
    directory::{Callee, Directory, Flow, routing_of, weights_of},
    metrics::Metrics,
    queue::Claim,
    reader::Reader,
    role::Role,
    sql::Source,
    transaction::Limits,
    worker::Worker,
};
use crate::{
    delivery,
    protocol::{
        call::ROUTERS_KEY_FILE,
        durable::{FORWARDED_PORT, PORT, VOLUME_DIR, password},
    },
    support::{
        admin, api_server,
        kubernetes::{Key, scoped, uid},
        net::{self, Listener},
        shutdown,
        tasks::Supervisor,
    },
};

/// After SIGTERM, how long calls may go on. Those that are still running then are made again.
const DRAIN: Duration = Duration::from_secs(20);
/// Routers hold one for each caller that submits or waits.
const MAX_CONNECTIONS: usize = 8192;
const MAX_FORWARDED_CONNECTIONS: usize = 16;

#[derive(clap::Args)]
pub struct Options {
    /// The routers' URL.
    #[arg(long)]
    routers: String,
    /// Serve this namespace only. Default: all.
    #[arg(long)]
    watch_namespace: Option<String>,
    /// The most bytes of the database on the volume.
    #[arg(long, default_value_t = u64::MAX)]
    capacity: u64,
    /// Use this PostgreSQL database, and no volume.
    #[arg(long, env = "POSTGRES_URI", hide_env_values = true)]
    postgres: Option<String>,
    /// Its CA, in PEM. Default: the public ones.
    #[arg(long, env = "POSTGRES_CA", hide_env_values = true)]
    postgres_ca: Option<String>,
    #[command(flatten)]
    limits: Limits,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let stop = shutdown::on_signal()?;
    let _lock = options.postgres.is_none().then(lock_volume).transpose()?;
    let (claimed, claims) = mpsc::unbounded_channel();
    let role = Arc::new(open(options, claimed).await?);
    let is_ready = Arc::new(AtomicBool::new(false));
    let readiness = is_ready.clone();
    let mut tasks = Supervisor::default();
    let probes = admin::start(
        role.metrics.registry.clone(),
        move || readiness.load(Ordering::Relaxed),
        || (),
    )?;
    tasks.spawn("the server for probes and metrics", probes);
    tasks.spawn("the watches", follow_cluster(role.clone()));
    role.directory.listed().await;
    moving::close_if_awaited(&role).await?;
    namespaces::adopt(&role).await?;
    namespaces::reconcile(&role).await?;

    let for_routers = Listener::bind(PORT, MAX_CONNECTIONS)?;
    let forwarded = Listener::bind_loopback(FORWARDED_PORT, MAX_FORWARDED_CONNECTIONS).await?;
    let deliveries = TaskTracker::new();
    tasks.spawn(
        "the server for routers",
        net::serve_router(for_routers, server::api(role.clone())),
    );
    tasks.spawn(
        "the server for port-forwards",
        net::serve_router(forwarded, server::forwarded_api(role.clone())),
    );
    tasks.spawn(
        "the database's thread",
        dispatch(role.clone(), claims, deliveries.clone()),
    );
    tasks.spawn("the watch on WorkflowRuns", objects::follow(role.clone()));
    let poller = Reader::start(role.source.clone())?;
    tasks.spawn("the chores", chores::run(role.clone(), poller));
    is_ready.store(true, Ordering::Relaxed);
    tracing::info!("serving");
    let drained = async {
        stop.cancelled().await;
        role.database.tell(Message::Stop);
        deliveries.close();
        let _ = timeout(DRAIN, deliveries.wait()).await;
    };
    tasks.run_until(drained).await
}

/// A pod that is being replaced may still run, and each would take the other's calls for lost.
fn lock_volume() -> anyhow::Result<File> {
    let file =
        File::create(Path::new(VOLUME_DIR).join("lock")).context("the volume cannot be written")?;
    file.lock()?;
    Ok(file)
}

async fn open(options: Options, claimed: mpsc::UnboundedSender<Claim>) -> anyhow::Result<Role> {
    let source = match options.postgres {
        Some(uri) => Source::Postgres {
            uri,
            ca: options.postgres_ca,
        },
        None => Source::Sqlite {
            file: Path::new(VOLUME_DIR).join("durable.db"),
            capacity: options.capacity,
        },
    };
    let secret = std::fs::read(ROUTERS_KEY_FILE).context(ROUTERS_KEY_FILE)?;
    let key = hmac::Key::new(hmac::HMAC_SHA256, &secret);
    let directory = Arc::new(Directory::default());
    let known = directory.clone();
    let capacity = move |lane: &str| {
        let target = Key::new(lanes::namespace_of(lane), lanes::target_of(lane));
        known.callee(&target).map_or(usize::MAX, |it| it.capacity)
    };
    let limits = options.limits;
    let opened = source.clone();
    let database =
        spawn_blocking(move || Worker::start(opened, limits, Box::new(capacity), claimed));
    Ok(Role {
        database: database.await??,
        reader: Reader::start(source.clone())?,
        source,
        limits,
        directory,
        client: api_server::client().await?,
        watch_namespace: options.watch_namespace,
        routers: options.routers,
        password: password(&key).try_into()?,
        key,
        connections: delivery::connections(),
        metrics: Metrics::new()?,
        loading: Mutex::default(),
    })
}

async fn follow_cluster(role: Arc<Role>) {
    let Role {
        client, directory, ..
    } = &*role;
    let served = role.watch_namespace.as_deref();
    tokio::select! {
        () = directory.records.follow(scoped(client, served), Callee::of) => {}
        () = directory.aliases.follow(scoped(client, served), |it, _| weights_of(it)) => {}
        () = directory.releases.follow(scoped(client, served), |it, _| routing_of(it)) => {}
        () = directory.workflows.follow(scoped(client, served), |it, _| Flow::of(it)) => {}
        () = directory.namespaces.follow(Api::all(client.clone()), |it: Namespace, _| uid(&it.metadata).to_owned()) => {}
    }
}

async fn dispatch(role: Arc<Role>, mut claims: UnboundedReceiver<Claim>, deliveries: TaskTracker) {
    while let Some(claim) = claims.recv().await {
        deliveries.spawn(courier::deliver(role.clone(), claim));
    }
}
