//! The operator's port: it authenticates peers, and joins them to the ledger or to their trigger.

use std::{net::IpAddr, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use jiff::Timestamp;
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec};
use kube::{Api, Client, api::PostParams};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    net::TcpStream,
    sync::{Semaphore, mpsc},
    time::timeout,
};
use tokio_rustls::TlsAcceptor;

use super::{
    ROUTER,
    hub::{Hub, Peers},
    ledger::Ledger,
    platform::builders::qualified,
    trigger::runner,
};
use crate::{
    protocol::{AUDIENCE, Hello, Role, Uid, VERSION, Welcome, link::Link},
    support::{
        net::{Accepted, Listener},
        shares::Shares,
    },
};

const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// The most that a stranger, or a peer that runs in a tenant's pod, may send at once.
const SMALL_FRAME: usize = 16 << 10;
const ROUTER_FRAME: usize = 16 << 20;
const CONCURRENT_REVIEWS: usize = 32;
/// Functions can reach this port, and their bad tokens must not hold up real peers.
const REVIEWS_PER_ADDRESS: usize = 2;

struct Control {
    acceptor: Arc<Mutex<TlsAcceptor>>,
    reviews: Api<TokenReview>,
    reviewing: Semaphore,
    shares: Shares<IpAddr>,
    hub: Arc<Hub>,
}

pub async fn serve(
    listener: Listener,
    acceptor: Arc<Mutex<TlsAcceptor>>,
    client: Client,
    hub: Arc<Hub>,
) {
    let (reviewing, shares) = (
        Semaphore::new(CONCURRENT_REVIEWS),
        Shares::new(REVIEWS_PER_ADDRESS),
    );
    let (control, room) = (
        Control {
            acceptor,
            reviews: Api::all(client),
            reviewing,
            shares,
            hub,
        },
        listener.room(),
    );
    let control = Arc::new(control);
    loop {
        let permit = room.clone().acquire_owned().await;
        let (Accepted { stream, peer }, control) = (listener.accept().await, control.clone());
        tokio::spawn(async move {
            if let Err(error) = control.attend(stream, peer).await {
                tracing::debug!(%peer, "a peer left: {error:#}");
            }
            drop(permit);
        });
    }
}

impl Control {
    async fn attend(&self, stream: TcpStream, peer: IpAddr) -> anyhow::Result<()> {
        let (mut link, role, pod) = timeout(GREETING_TIMEOUT, self.greet(stream, peer)).await??;
        let hub = &self.hub;
        match role {
            Role::Router => {
                link.allow_incoming(ROUTER_FRAME);
                let peer = Peer {
                    hub,
                    peers: &hub.routers,
                    pod: &pod,
                    queue: 65_536,
                };
                peer.converse(
                    link,
                    Ledger::router_joined,
                    Ledger::router_said,
                    Ledger::router_left,
                )
                .await
            }
            Role::Fetcher => {
                let said = |ledger: &mut Ledger, pod: &Uid, report, now| {
                    ledger.fetcher_said(pod, report, peer, now)
                };
                let peer = Peer {
                    hub,
                    peers: &hub.fetchers,
                    pod: &pod,
                    queue: 2,
                };
                peer.converse(link, Ledger::fetcher_left, said, Ledger::fetcher_left)
                    .await
            }
            Role::Consumer => runner::converse(hub, link, &pod).await,
        }
    }

    async fn greet(&self, stream: TcpStream, peer: IpAddr) -> anyhow::Result<(Link, Role, Uid)> {
        let handshake = self.acceptor.lock().accept(stream);
        let mut link = Link::new(handshake.await?, SMALL_FRAME);
        let hello: Hello = link.receive().await?;
        let _share = self.shares.take(peer).await;
        let pod = self.authenticate(&hello).await;
        link.send(&pod.as_ref().map_or_else(
            |error| Welcome::Refused(error.to_string()),
            |_| Welcome::Accepted,
        ))
        .await?;
        Ok((link, hello.role, pod?))
    }

    /// The UID of the pod that the token is bound to.
    async fn authenticate(&self, hello: &Hello) -> anyhow::Result<Uid> {
        ensure!(
            hello.version == VERSION,
            "this operator speaks protocol {VERSION}, not {}",
            hello.version
        );
        let spec = TokenReviewSpec {
            audiences: Some(vec![AUDIENCE.into()]),
            token: Some(hello.token.clone()),
        };
        let _turn = self.reviewing.acquire().await?;
        let review = self
            .reviews
            .create(
                &PostParams::default(),
                &TokenReview {
                    spec,
                    ..Default::default()
                },
            )
            .await;
        let status = review
            .context("the token could not be reviewed")?
            .status
            .unwrap_or_default();
        let for_us = status
            .audiences
            .iter()
            .flatten()
            .any(|audience| audience == AUDIENCE);
        let user = status
            .user
            .filter(|_| for_us && status.authenticated == Some(true))
            .context("the token is not valid")?;
        let pod = user
            .extra
            .as_ref()
            .and_then(|extra| extra.get("authentication.kubernetes.io/pod-uid")?.first());
        let pod = Uid::from(pod.context("the token is not bound to a pod")?.as_str());
        let world = &self.hub.world;
        match hello.role {
            Role::Router => {
                let router = format!(
                    "system:serviceaccount:{}:{}",
                    world.settings.namespace,
                    qualified(ROUTER)
                );
                ensure!(user.username == Some(router), "the token is not a router's");
            }
            Role::Fetcher => ensure!(
                world.ledger.lock().has_pod(&pod),
                "the token is not a function pod's"
            ),
            Role::Consumer => drop(runner::orders_for(&self.hub, &pod)?),
        }
        Ok(pod)
    }
}

struct Peer<'a, Out> {
    hub: &'a Hub,
    peers: &'a Peers<Out>,
    pod: &'a Uid,
    queue: usize,
}

impl<Out: Serialize> Peer<'_, Out> {
    /// A pod has one connection: a newer one replaces the older, which from then on changes nothing.
    async fn converse<In: DeserializeOwned>(
        &self,
        mut link: Link,
        joined: fn(&mut Ledger, &Uid, Timestamp),
        said: impl Fn(&mut Ledger, &Uid, In, Timestamp),
        left: fn(&mut Ledger, &Uid, Timestamp),
    ) -> anyhow::Result<()> {
        let Self {
            hub,
            peers,
            pod,
            queue,
        } = *self;
        let (sender, mut outgoing) = mpsc::channel(queue);
        let own = sender.downgrade();
        hub.apply(|ledger, now| {
            peers.lock().insert(pod.clone(), sender);
            joined(ledger, pod, now);
        });
        let result = async {
            loop {
                tokio::select! {
                    biased;
                    message = outgoing.recv() => link.send(&message.context("it was dropped")?).await?,
                    message = link.receive() => {
                        let message = message?;
                        hub.apply(|ledger, now| own.upgrade().map(|_| said(ledger, pod, message, now)));
                    }
                }
            }
        };
        let result = result.await;
        hub.apply(|ledger, now| {
            if own.upgrade().is_some() || !peers.lock().contains_key(pod) {
                peers.lock().remove(pod);
                left(ledger, pod, now);
            }
        });
        result
    }
}
