//! The operator's port: it authenticates peers, and joins them to the scheduler or their trigger.

use std::{
    io,
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, ensure};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use tokio::{net::TcpStream, sync::mpsc, time::timeout};
use tokio_rustls::TlsAcceptor;

use super::{
    assembly::Operator,
    door,
    history::{Inbox, Note},
    reviews::Reviews,
};
use crate::{
    protocol::{
        Hello, Role, Uid, VERSION, Welcome,
        access::SERVICE,
        fetcher::{Blob, FetcherReport, FromFetcher, ToFetcher},
        link::Link,
        router::{FromRouter, ToRouter},
        sibling::{self, Pass},
        store::log_readers_secret,
    },
    queries::{Settings, Shared},
    scheduler::{Ledger, Peers, Scheduler},
    support::net::{Accepted, Listener},
    workload::{ROUTER, platform::builders::qualified},
};

const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// The most that a stranger, or a peer that runs in a tenant's pod, may send at once.
const SMALL_FRAME: usize = 32 << 10;
const ROUTER_FRAME: usize = 16 << 20;

struct Control {
    acceptor: Arc<Mutex<TlsAcceptor>>,
    reviews: Reviews,
    operator: Arc<Operator>,
}

pub async fn serve(listener: Listener, acceptor: Arc<Mutex<TlsAcceptor>>, operator: Arc<Operator>) {
    let control = Arc::new(Control {
        acceptor,
        reviews: Reviews::new(operator.writer.client().clone()),
        operator,
    });
    let attend = |Accepted { stream, peer }| {
        let control = control.clone();
        async move {
            if let Err(error) = control.attend(stream, peer).await {
                tracing::debug!(%peer, "a peer left: {error:#}");
            }
        }
    };
    door::admit(listener, attend).await;
}

impl Control {
    async fn attend(&self, stream: TcpStream, address: IpAddr) -> anyhow::Result<()> {
        let greeting = timeout(GREETING_TIMEOUT, self.greet(stream, address));
        let (mut link, role, pod) = greeting.await??;
        let shared = &self.operator.shared;
        let history = &self.operator.history.inbox;
        match role {
            Role::Router => {
                link.allow_incoming(ROUTER_FRAME);
                link.send(&log_access(&shared.settings)).await?;
                converse(
                    RouterPeer { shared, history },
                    link,
                    &pod,
                    &shared.scheduler,
                )
                .await
            }
            Role::Fetcher => {
                let peer = CallingPeer {
                    fetcher: FetcherPeer { address },
                    shared,
                    history,
                    has_pass: AtomicBool::new(false),
                };
                let ended = converse(peer, link, &pod, &shared.scheduler).await;
                if ended.as_ref().is_err_and(is_silence) {
                    let scheduler = &shared.scheduler;
                    scheduler.apply(|ledger, now| ledger.fetcher_vanished(&pod, now));
                }
                ended
            }
            Role::Consumer => self.operator.controllers.queues.converse(link, &pod).await,
        }
    }

    async fn greet(&self, stream: TcpStream, address: IpAddr) -> anyhow::Result<(Link, Role, Uid)> {
        let handshake = self.acceptor.lock().accept(stream);
        let mut link = Link::new(handshake.await?, SMALL_FRAME);
        let hello: Hello = link.receive().await?;
        let pod = self.authenticate(&hello, address).await;
        let welcome = match &pod {
            Ok(_) => Welcome::Accepted,
            Err(error) => Welcome::Refused(error.to_string()),
        };
        link.send(&welcome).await?;
        Ok((link, hello.role, pod?))
    }

    /// The UID of the pod that the token is bound to.
    async fn authenticate(&self, hello: &Hello, address: IpAddr) -> anyhow::Result<Uid> {
        ensure!(
            hello.version == VERSION,
            "this operator speaks protocol {VERSION}, not {}",
            hello.version
        );
        let identity = self
            .reviews
            .review(&hello.token, hello.role, address)
            .await?;
        let shared = &self.operator.shared;
        match hello.role {
            Role::Router => {
                let home = &shared.settings.namespace;
                let router = format!("system:serviceaccount:{home}:{}", qualified(ROUTER));
                ensure!(identity.user == router, "the token is not a router's");
            }
            Role::Fetcher => {
                let is_known = shared.scheduler.read().has_pod(&identity.pod);
                ensure!(is_known, "the token is not a function pod's");
            }
            Role::Consumer => self.operator.controllers.queues.authorize(&identity.pod)?,
        }
        Ok(identity.pod)
    }
}

fn is_silence(error: &anyhow::Error) -> bool {
    let cause = error.downcast_ref::<io::Error>();
    cause.is_some_and(|it| it.kind() == io::ErrorKind::TimedOut)
}

fn log_access(settings: &Settings) -> ToRouter {
    let secret = log_readers_secret(&settings.store_key);
    ToRouter::LogAccess {
        store_namespace: settings.namespace.clone(),
        secret: Blob(secret.as_ref().to_vec().into()),
    }
}

/// What a connection of one role means to the ledger.
pub trait Peer {
    type In: DeserializeOwned;
    type Out: Serialize + Clone;
    /// One that falls this many messages behind is dropped.
    const QUEUE: usize;

    fn peers(scheduler: &Scheduler) -> &Peers<Self::Out>;
    fn joined(&self, ledger: &mut Ledger, pod: &Uid, now: Timestamp);
    fn said(&self, ledger: &mut Ledger, pod: &Uid, message: Self::In, now: Timestamp);
    fn left(&self, ledger: &mut Ledger, pod: &Uid, now: Timestamp);
}

pub struct RouterPeer<'a> {
    pub shared: &'a Shared,
    pub history: &'a Inbox,
}

impl Peer for RouterPeer<'_> {
    type In = FromRouter;
    type Out = ToRouter;
    /// One that joins is sent the keys of every closed route at once.
    const QUEUE: usize = 1 << 20;

    fn peers(scheduler: &Scheduler) -> &Peers<ToRouter> {
        scheduler.routers()
    }

    fn joined(&self, ledger: &mut Ledger, pod: &Uid, now: Timestamp) {
        ledger.router_joined(pod, now);
        self.shared.route_keys.send_all(pod);
    }

    fn said(&self, ledger: &mut Ledger, pod: &Uid, message: FromRouter, now: Timestamp) {
        match message {
            FromRouter::Samples(samples) => {
                for sample in samples {
                    self.shared.samples.add(sample);
                }
            }
            FromRouter::UnknownKey { jwks_url } => self.shared.route_keys.outdated.emit(&jwks_url),
            FromRouter::WantsDurable => self.shared.settings.ask_for_durable(),
            FromRouter::Counted(counted) => self.history.tell(Note::Counted(counted)),
            FromRouter::Ask {
                id,
                namespace,
                question,
            } => {
                self.history.tell(Note::Asked {
                    router: pod.clone(),
                    id,
                    namespace,
                    question,
                });
            }
            message => ledger.router_said(pod, message, now),
        }
    }

    fn left(&self, ledger: &mut Ledger, pod: &Uid, now: Timestamp) {
        ledger.router_left(pod, now);
    }
}

pub struct FetcherPeer {
    pub address: IpAddr,
}

impl Peer for FetcherPeer {
    type In = FetcherReport;
    type Out = ToFetcher;
    const QUEUE: usize = 4;

    fn peers(scheduler: &Scheduler) -> &Peers<ToFetcher> {
        scheduler.fetchers()
    }

    /// What it said on an earlier connection no longer counts.
    fn joined(&self, ledger: &mut Ledger, pod: &Uid, now: Timestamp) {
        ledger.fetcher_left(pod, now);
    }

    fn said(&self, ledger: &mut Ledger, pod: &Uid, report: FetcherReport, now: Timestamp) {
        ledger.fetcher_said(pod, report, self.address, now);
    }

    fn left(&self, ledger: &mut Ledger, pod: &Uid, now: Timestamp) {
        ledger.fetcher_left(pod, now);
    }
}

/// A fetcher, which is also sent its pod's means of calling other functions, and reports exceptions.
struct CallingPeer<'a> {
    fetcher: FetcherPeer,
    shared: &'a Shared,
    history: &'a Inbox,
    has_pass: AtomicBool,
}

impl Peer for CallingPeer<'_> {
    type In = FromFetcher;
    type Out = ToFetcher;
    const QUEUE: usize = FetcherPeer::QUEUE + 1;

    fn peers(scheduler: &Scheduler) -> &Peers<ToFetcher> {
        FetcherPeer::peers(scheduler)
    }

    fn joined(&self, ledger: &mut Ledger, pod: &Uid, now: Timestamp) {
        self.fetcher.joined(ledger, pod, now);
    }

    fn said(&self, ledger: &mut Ledger, pod: &Uid, message: FromFetcher, now: Timestamp) {
        match message {
            FromFetcher::Report(report) => self.fetcher.said(ledger, pod, *report, now),
            FromFetcher::Exception { exception } => {
                // The pod cannot choose whose exception it is.
                if let Some((record, revision)) = ledger.owner_of(pod) {
                    self.history.tell(Note::Raised {
                        record,
                        revision,
                        exception,
                    });
                }
            }
        }
        if !self.has_pass.load(Ordering::Relaxed)
            && let Some(holder) = ledger.holder(pod)
        {
            self.has_pass.store(true, Ordering::Relaxed);
            let settings = &self.shared.settings;
            let credential = holder.credential(&settings.routers_key());
            let pass = ToFetcher::Pass(Pass {
                routers: format!("{SERVICE}.{}.svc:{}", settings.namespace, sibling::PORT),
                credential: Blob(credential.into()),
            });
            self.shared.scheduler.fetchers().send(Some(pod), &pass);
        }
    }

    fn left(&self, ledger: &mut Ledger, pod: &Uid, now: Timestamp) {
        self.fetcher.left(ledger, pod, now);
    }
}

/// A pod has one connection: a newer one replaces the older, which from then on changes nothing.
async fn converse<P: Peer>(
    peer: P,
    mut link: Link,
    pod: &Uid,
    scheduler: &Scheduler,
) -> anyhow::Result<()> {
    let peers = P::peers(scheduler);
    let (sender, mut outgoing) = mpsc::channel(P::QUEUE);
    let own = sender.downgrade();
    let is_current = || own.strong_count() > 0;
    scheduler.apply(|ledger, now| {
        peers.insert(pod.clone(), sender);
        peer.joined(ledger, pod, now);
    });
    let conversation = async {
        loop {
            tokio::select! {
                biased;
                message = outgoing.recv() => link.send(&message.context("it was dropped")?).await?,
                message = link.receive() => {
                    let message = message?;
                    scheduler.apply(|ledger, now| {
                        if is_current() {
                            peer.said(ledger, pod, message, now);
                        }
                    });
                }
            }
        }
    };
    let result = conversation.await;
    scheduler.apply(|ledger, now| {
        if is_current() || !peers.contains(pod) {
            peers.remove(pod);
            peer.left(ledger, pod, now);
        }
    });
    result
}
