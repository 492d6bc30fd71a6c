//! The control plane.
//!
//! Watches fill the [`world::World`]. State machines are pure steps from it to [`action::Action`]s, which one driver
//! carries out. The [`ledger`] is the part of the world that changes too fast for the API server: who holds which pod.

mod action;
mod archives;
mod cache;
mod canary;
mod conditions;
mod control;
mod driver;
mod environment;
mod fission;
mod function;
mod hub;
mod isolation;
mod keys;
mod leader;
mod ledger;
mod metrics;
mod package;
mod perform;
pub mod platform;
pub mod pod;
mod record;
mod route;
#[cfg(test)]
mod simulation;
mod sources;
#[cfg(test)]
mod testing;
mod trigger;
mod unsupported;
mod wiring;
mod world;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use anyhow::Context;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio_rustls::TlsAcceptor;

pub use self::environment::forecast::Forecast;
pub use self::{fission::WEBHOOKS as FISSION_WEBHOOKS, keys::KEYS_SECRET};
use self::{
    hub::Hub,
    keys::Keys,
    leader::Election,
    perform::Performer,
    world::{Settings, World},
};
use crate::{
    protocol::OPERATOR_PORT,
    support::{Backoff, admin, kubernetes, net::Listener, seconds, shutdown},
};

pub use crate::protocol::router::ROUTER;

/// The name of its Deployment and Service.
pub const OPERATOR: &str = "operator";

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The namespace that Fissile is installed in.
    #[arg(long, env = "POD_NAMESPACE")]
    namespace: String,
    /// This pod's name.
    #[arg(long, env = "POD_NAME")]
    pod_name: String,
    /// Serve this namespace only. Default: all.
    #[arg(long, env = "WATCH_NAMESPACE")]
    watch_namespace: Option<String>,
    /// The image of routers and fetchers. Default: this pod's own.
    #[arg(long)]
    image: Option<String>,
    /// How often the CA is replaced. Pods need up to two minutes to see a new one, and get half of this.
    #[arg(long, default_value_t = 30 * 24 * 3600, value_parser = clap::value_parser!(u32).range(240..))]
    ca_rotation_seconds: u32,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    anyhow::ensure!(
        !options
            .watch_namespace
            .iter()
            .any(|list| list.contains(',')),
        "Fissile serves one namespace or all, not a list"
    );
    let stop = shutdown::on_signal()?;
    let client = kubernetes::client().await?;
    let secrets = Api::<Secret>::namespaced(client.clone(), &options.namespace);
    let (rotation, none) = (seconds(options.ca_rotation_seconds), keys::Stored::new());
    // It is alive while it waits for the API server, and the kubelet must not think otherwise.
    let waiting = admin::start(Default::default(), || false, || ())?;
    let scope = options
        .watch_namespace
        .clone()
        .filter(|namespace| !namespace.is_empty());
    let reachable = async {
        fission::wait_until_gone(&client, &secrets, scope.as_deref()).await;
        (
            patiently("reading its keys", || {
                Keys::refresh(&secrets, &options.namespace, rotation, &none)
            })
            .await,
            patiently("reading its image", || own_image(&client, &options)).await,
        )
    };
    let Some((keys, image)) = stop.run_until_cancelled(reachable).await else {
        return Ok(());
    };
    let settings = Settings {
        image,
        instance: format!("{} {:08x}", options.pod_name, fastrand::u32(..)),
        namespace: options.namespace.clone(),
        watch_namespace: scope,
        ca: keys.bundle.into(),
        revision_key: keys.revision,
        store_key: keys.store,
    };
    let hub = Arc::new(Hub::new(World::new(settings))?);

    let synced = Arc::new(AtomicBool::new(false));
    let (ready, scraped) = (synced.clone(), hub.clone());
    waiting.abort();
    let _ = waiting.await;
    admin::start(
        hub.metrics.registry.clone(),
        move || ready.load(Ordering::Relaxed),
        move || scraped.metrics.refresh(&scraped.world, scraped.now()),
    )?;

    // A standby has warm caches and is Ready, but acts on nothing and accepts no peer.
    let watching = wiring::watch_all(&client, &hub);
    let Some(()) = stop.run_until_cancelled(watching).await else {
        return Ok(());
    };
    synced.store(true, Ordering::Relaxed);
    let mut election = Election::new(&client, &options.namespace, &options.pod_name);
    // Keys are kept fresh on a standby too, so that it can take over with no read.
    let acceptor = Arc::new(Mutex::new(keys.acceptor));
    let (refreshing, restart) = (
        keep_keys_fresh(
            secrets,
            rotation,
            keys.stored,
            hub.clone(),
            acceptor.clone(),
        ),
        stop.clone(),
    );
    tokio::spawn(async move {
        refreshing.await;
        tracing::warn!("Secret {KEYS_SECRET} has other keys now; restarting to use them");
        restart.cancel();
    });
    let until = tokio::select! {
        until = election.win() => until,
        () = fission::arrival(&client) => return Ok(()),
        () = stop.cancelled() => return Ok(()),
    };
    tracing::info!("leading");

    hub.lead_until(until);
    wiring::activate(&hub);
    let listener = Listener::bind(OPERATOR_PORT, 100_000)?;
    let work = async {
        tokio::join!(
            control::serve(listener, acceptor, client.clone(), hub.clone()),
            driver::run::<environment::EnvironmentMachine>(client.clone(), hub.clone()),
            driver::run::<function::FunctionMachine>(client.clone(), hub.clone()),
            driver::run::<record::RecordMachine>(client.clone(), hub.clone()),
            driver::run::<route::RouteMachine>(client.clone(), hub.clone()),
            driver::run::<platform::PlatformMachine>(client.clone(), hub.clone()),
            driver::run::<package::PackageMachine>(client.clone(), hub.clone()),
            driver::run::<trigger::timer::TimerMachine>(client.clone(), hub.clone()),
            driver::run::<trigger::watch::WatchMachine>(client.clone(), hub.clone()),
            driver::run::<trigger::queue::QueueMachine>(client.clone(), hub.clone()),
            driver::run::<canary::CanaryMachine>(client.clone(), hub.clone()),
            unsupported::run(
                client.clone(),
                hub.clone(),
                Performer::new(client.clone(), hub.clone())
            ),
            archives::keep_sweeping(hub.clone()),
            isolation::keep_probing(hub.clone()),
        )
    };
    tokio::select! {
        _ = work => anyhow::bail!("the state machines stopped"),
        () = election.hold(until, |until| hub.lead_until(until)) => anyhow::bail!("it could not keep the Lease"),
        () = fission::arrival(&client) => tracing::error!("Fission has been installed; restarting to wait until it has gone"),
        () = stop.cancelled() => {}
    }
    hub.step_down();
    election.resign().await;
    Ok(())
}

/// Exiting while the API server is down would earn the kubelet's back-off, which outlasts the outage by minutes.
async fn patiently<T, Attempt: Future<Output = anyhow::Result<T>>>(
    what: &str,
    attempt: impl Fn() -> Attempt,
) -> T {
    let mut backoff = Backoff::new(seconds(1) / 10, seconds(2));
    loop {
        match tokio::time::timeout(seconds(10), attempt())
            .await
            .map_err(anyhow::Error::from)
            .flatten()
        {
            Ok(value) => return value,
            Err(error) => tracing::warn!("{what}: {error}"),
        }
        tokio::time::sleep(backoff.next()).await;
    }
}

/// Returns only if the keys that revisions and grants rest on have been replaced.
async fn keep_keys_fresh(
    secrets: Api<Secret>,
    rotation: std::time::Duration,
    mut known: keys::Stored,
    hub: Arc<Hub>,
    acceptor: Arc<Mutex<TlsAcceptor>>,
) {
    loop {
        tokio::time::sleep((rotation / 24).min(seconds(600))).await;
        let namespace = &hub.world.settings.namespace;
        let keys = patiently("refreshing its keys", || {
            Keys::refresh(&secrets, namespace, rotation, &known)
        })
        .await;
        if !keys::agree(&known, &keys.stored) {
            return;
        }
        known = keys.stored;
        *acceptor.lock() = keys.acceptor;
        wiring::trust(&hub, keys.bundle);
    }
}

async fn own_image(client: &Client, options: &Options) -> anyhow::Result<String> {
    if let Some(image) = &options.image {
        return Ok(image.clone());
    }
    let pod = Api::<Pod>::namespaced(client.clone(), &options.namespace)
        .get(&options.pod_name)
        .await?;
    let own = pod
        .spec
        .into_iter()
        .flat_map(|spec| spec.containers)
        .find(|container| container.name == OPERATOR);
    own.and_then(|container| container.image)
        .context("it has no container named operator; pass --image")
}
