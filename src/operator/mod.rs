//! The control plane.
//!
//! Watches fill the [`world::World`]. State machines are pure steps from it to [`action::Action`]s, which one driver
//! carries out. The [`ledger`] is the part of the world that changes too fast for the API server: who holds which pod.

mod action;
mod cache;
mod conditions;
mod control;
mod driver;
mod environment;
mod function;
mod hub;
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
mod sources;
#[cfg(test)]
mod testing;
mod wiring;
mod world;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use anyhow::Context;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client};

use self::{
    hub::Hub,
    keys::Keys,
    leader::Leadership,
    world::{Settings, World},
};
use crate::{
    protocol::OPERATOR_PORT,
    support::{admin, kubernetes, net::Listener, shutdown},
};

/// The names of the Services and Deployments of the two roles.
pub const OPERATOR: &str = "operator";
pub const ROUTER: &str = "router";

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
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    anyhow::ensure!(
        !options.watch_namespace.iter().any(|list| list.contains(',')),
        "Fissile serves one namespace or all, not a list"
    );
    let stop = shutdown::on_signal()?;
    let client = kubernetes::client().await?;
    let keys = Keys::load_or_create(&client, &options.namespace).await?;
    let settings = Settings {
        image: match options.image.clone() {
            Some(image) => image,
            None => own_image(&client, &options).await.context("reading this pod's image")?,
        },
        namespace: options.namespace.clone(),
        watch_namespace: options.watch_namespace.clone().filter(|namespace| !namespace.is_empty()),
        ca: keys.ca.clone(),
        revision_key: keys.revision.clone(),
    };
    let hub = Arc::new(Hub::new(World::new(settings))?);

    let synced = Arc::new(AtomicBool::new(false));
    let (ready, scraped) = (synced.clone(), hub.clone());
    admin::start(
        hub.metrics.registry.clone(),
        move || ready.load(Ordering::Relaxed),
        move || scraped.metrics.refresh(&scraped.world),
    )?;

    // A standby has warm caches and is Ready, but acts on nothing and accepts no peer.
    let watching = wiring::watch_all(&client, &hub);
    let Some(()) = stop.run_until_cancelled(watching).await else { return Ok(()) };
    synced.store(true, Ordering::Relaxed);
    let mut leadership = Leadership::join(&client, &options.namespace, &options.pod_name).await?;
    let Some(()) = stop.run_until_cancelled(leadership.won()).await else { return Ok(()) };
    tracing::info!("leading");

    wiring::activate(&hub);
    let listener = Listener::bind(OPERATOR_PORT, 100_000)?;
    let work = async {
        tokio::join!(
            control::serve(listener, keys.acceptor, client.clone(), hub.clone()),
            driver::run::<environment::EnvironmentMachine>(client.clone(), hub.clone()),
            driver::run::<function::FunctionMachine>(client.clone(), hub.clone()),
            driver::run::<record::RecordMachine>(client.clone(), hub.clone()),
            driver::run::<route::RouteMachine>(client.clone(), hub.clone()),
            driver::run::<platform::PlatformMachine>(client.clone(), hub.clone()),
            driver::run::<package::PackageMachine>(client.clone(), hub.clone()),
        )
    };
    tokio::select! {
        _ = work => anyhow::bail!("the state machines stopped"),
        () = leadership.lost() => anyhow::bail!("another replica took the Lease"),
        () = stop.cancelled() => {}
    }
    hub.disconnect_all();
    leadership.resign().await;
    Ok(())
}

async fn own_image(client: &Client, options: &Options) -> anyhow::Result<String> {
    let pod = Api::<Pod>::namespaced(client.clone(), &options.namespace).get(&options.pod_name).await?;
    let own = pod.spec.into_iter().flat_map(|spec| spec.containers).find(|container| container.name == OPERATOR);
    own.and_then(|container| container.image).context("it has no container named operator; pass --image")
}
