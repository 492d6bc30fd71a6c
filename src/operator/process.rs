//! The operator's life: it waits, watches, stands by, leads and resigns.

use std::{
    os::unix::process::CommandExt,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::Context;
use futures::future::select_all;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::{task::JoinSet, time::Instant};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use super::{
    assembly::Operator,
    control, fission, guard,
    keys::{self, Keys},
    leader::Election,
    lost_routers,
    patience::patiently,
};
use crate::{
    protocol::OPERATOR_PORT,
    queries::{Settings, watched},
    support::{admin, api_server, clock::Clock, egress, memory, net::Listener, seconds, shutdown},
    workload::{KEYS_SECRET, OPERATOR},
};

/// Each function pod has one.
const MAX_CONNECTIONS: usize = 100_000;
const KEY_CHECKS_PER_ROTATION: u32 = 24;
const LONGEST_KEY_CHECK: Duration = Duration::from_secs(600);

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
    /// How often the CA is replaced. Pods need up to two minutes to see a new one, and get half of
    /// this.
    #[arg(long, default_value_t = 30 * 24 * 3600)]
    #[arg(value_parser = clap::value_parser!(u32).range(240..))]
    ca_rotation_seconds: u32,
}

impl Options {
    /// OLM sets the variable to nothing for all namespaces.
    fn served(&self) -> Option<&str> {
        self.watch_namespace.as_deref().filter(|it| !it.is_empty())
    }
}

struct Process {
    options: Options,
    client: Client,
    operator: Arc<Operator>,
    acceptor: Arc<Mutex<TlsAcceptor>>,
    is_synced: Arc<AtomicBool>,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    anyhow::ensure!(
        !options.served().is_some_and(|list| list.contains(',')),
        "Fissile serves one namespace or all, not a list"
    );
    let egress = egress::for_tenants()?;
    let stop = shutdown::on_signal()?;
    let client = api_server::client().await?;
    // It is alive while it waits for the API server, and the kubelet must not think otherwise.
    let waiting = admin::start(Default::default(), || false, || ())?;
    let prepared = stop.run_until_cancelled(prepare(&options, &client, egress));
    let Some((keys, settings)) = prepared.await else {
        return Ok(());
    };
    waiting.abort();
    let _ = waiting.await;

    // A new leader may have thousands of handshakes and steps ahead of its first renewal.
    let for_lease = api_server::client_apart().await?;
    let mut election = Election::new(&for_lease, &options.namespace, &options.pod_name);
    let process = Process {
        operator: Arc::new(Operator::new(settings, client.clone(), Clock::system())?),
        acceptor: Arc::new(Mutex::new(keys.acceptor)),
        is_synced: Arc::default(),
        options,
        client,
    };
    let admin = process.serve_admin()?;
    tokio::spawn(memory::keep_returning());
    let result = tokio::select! {
        result = process.serve(&mut election) => result,
        _ = admin => Err(anyhow::anyhow!("the health port has closed")),
        // On a standby too, so that it can take over with no read.
        () = process.keep_keys_fresh(keys.stored) => {
            tracing::warn!("Secret {KEYS_SECRET} has other keys now; restarting to use them");
            Ok(())
        }
        () = fission::arrival(&process.client) => {
            tracing::error!("Fission has been installed; restarting to wait until it has gone");
            Ok(())
        }
        () = stop.cancelled() => Ok(()),
    };
    let was_leading = process.operator.shared.term.holds();
    process.operator.step_down();
    if was_leading {
        election.resign().await;
    }
    match result {
        Err(error) if error.is::<LeaseLost>() => Err(start_over()),
        result => result,
    }
}

#[derive(Debug, thiserror::Error)]
#[error("it could not keep the Lease")]
struct LeaseLost;

/// Runs the program anew in this process, and returns only if that fails. Nothing of the lost term
/// is left, and the container does not restart, so an outage of the API server earns no back-off.
fn start_over() -> anyhow::Error {
    tracing::warn!("{LeaseLost}, and starts over as a standby");
    let error = Command::new("/proc/self/exe")
        .args(std::env::args_os().skip(1))
        .exec();
    anyhow::Error::new(error).context(LeaseLost)
}

async fn prepare(
    options: &Options,
    client: &Client,
    egress: egress::Variables,
) -> (Keys, Settings) {
    let secrets = Api::<Secret>::namespaced(client.clone(), &options.namespace);
    // First, as an install beside Fission may be taken back, and the CRDs hold Fission's objects.
    patiently("guarding the CRDs", || guard::apply(client)).await;
    fission::wait_until_gone(client, &secrets, options.served()).await;
    let keys = refresh_keys(options, client, &keys::Stored::new()).await;
    let settings = Settings {
        image: patiently("reading its image", || own_image(options, client)).await,
        instance: format!("{} {:08x}", options.pod_name, fastrand::u32(..)),
        namespace: options.namespace.clone(),
        watch_namespace: options.served().map(str::to_owned),
        egress,
        revision_key: keys.revision.clone(),
        store_key: keys.store.clone(),
        ca: keys.bundle.clone().into(),
        ca_changes: Default::default(),
        durable_is_asked_for: false.into(),
        durable_asks: Default::default(),
    };
    (keys, settings)
}

async fn refresh_keys(options: &Options, client: &Client, known: &keys::Stored) -> Keys {
    let secrets = Api::namespaced(client.clone(), &options.namespace);
    let rotation = seconds(options.ca_rotation_seconds);
    let refresh = || Keys::refresh(&secrets, &options.namespace, rotation, known);
    patiently("reading its keys", refresh).await
}

async fn own_image(options: &Options, client: &Client) -> anyhow::Result<String> {
    if let Some(image) = &options.image {
        return Ok(image.clone());
    }
    let pods = Api::<Pod>::namespaced(client.clone(), &options.namespace);
    let spec = pods.get(&options.pod_name).await?.spec.unwrap_or_default();
    let own = spec.containers.into_iter().find(|it| it.name == OPERATOR);
    own.and_then(|container| container.image)
        .context("it has no container named operator; pass --image")
}

impl Process {
    fn serve_admin(&self) -> anyhow::Result<tokio::task::JoinHandle<()>> {
        let is_synced = self.is_synced.clone();
        let operator = self.operator.clone();
        admin::start(
            self.operator.shared.registry.clone(),
            move || is_synced.load(Ordering::Relaxed),
            move || operator.refresh_metrics(),
        )
    }

    /// Returns only with an error. A cache whose watch had ended would freeze while all seemed
    /// well.
    async fn serve(&self, election: &mut Election) -> anyhow::Result<()> {
        let mut watches = JoinSet::new();
        let caches = &self.operator.shared.caches;
        caches.watch_all(&self.client, &mut watches).await?;
        // A standby has warm caches and is Ready, but steps nothing and accepts no peer.
        self.is_synced.store(true, Ordering::Relaxed);
        let routers = watched::router_pods(caches);
        let stand_by_then_lead = async {
            let until = election.win().await;
            self.lead(election, until).await
        };
        tokio::select! {
            ended = watches.join_next() => anyhow::bail!("a watch has ended: {ended:?}"),
            result = stand_by_then_lead => result,
            never = lost_routers::watch(&self.client, routers) => never,
        }
    }

    async fn lead(&self, election: &Election, until: Instant) -> anyhow::Result<()> {
        tracing::info!("leading");
        let operator = &self.operator;
        operator.begin_to_lead(until);
        let listener = Listener::bind(OPERATOR_PORT, MAX_CONNECTIONS)?;
        let keeping = operator.clone();
        let history =
            AbortOnDropHandle::new(tokio::spawn(async move { keeping.history.run().await }));
        let drivers = operator.controllers.drivers.iter().cloned();
        tokio::select! {
            (result, ..) = select_all(drivers.map(|driver| driver.run())) => result,
            () = control::serve(listener, self.acceptor.clone(), operator.clone()) => {
                anyhow::bail!("the operator's port has closed")
            }
            _ = history => anyhow::bail!("the keeper of figures has ended"),
            () = election.hold(until, &operator.shared.term) => {
                operator.step_down();
                Err(LeaseLost.into())
            }
        }
    }

    /// Returns only if the keys that revisions and grants rest on have been replaced.
    async fn keep_keys_fresh(&self, mut known: keys::Stored) {
        let period = seconds(self.options.ca_rotation_seconds) / KEY_CHECKS_PER_ROTATION;
        loop {
            tokio::time::sleep(period.min(LONGEST_KEY_CHECK)).await;
            let keys = refresh_keys(&self.options, &self.client, &known).await;
            if !keys::agree(&known, &keys.stored) {
                return;
            }
            known = keys.stored;
            *self.acceptor.lock() = keys.acceptor;
            self.operator.shared.settings.set_ca(keys.bundle);
        }
    }
}
