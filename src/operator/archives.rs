//! What the operator knows of the store's contents, and its two requests to the store.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use http::StatusCode;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::{hub::Hub, package, platform::store::obstacle, wiring, world::World};
use crate::{
    api::{archive::ArchiveId, labels},
    protocol::store::{Right, Sweep},
    support::{download::succeeded, kubernetes::annotation, seconds, sha256, web},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Presence {
    Present,
    Missing,
    /// The store did not answer, which is no reason to take a function out of service.
    Unknown,
}

#[derive(Default)]
pub struct Archives(Mutex<HashMap<ArchiveId, Presence>>);

impl Archives {
    /// `None` until the store has been asked.
    pub fn get(&self, id: &ArchiveId) -> Option<Presence> {
        self.0.lock().get(id).copied()
    }

    /// Says whether that is news. Silence does not replace an answer.
    pub fn set(&self, id: &ArchiveId, presence: Presence) -> bool {
        let mut known = self.0.lock();
        (presence != Presence::Unknown || !known.contains_key(id))
            && known.insert(id.clone(), presence) != Some(presence)
    }
}

/// The address of a right, with its grant.
pub fn url(right: Right, world: &World) -> String {
    right.url(&world.settings.namespace, &world.settings.store_key)
}

fn client(world: &World) -> anyhow::Result<web::Client> {
    web::client_trusting(&world.settings.ca.lock())
}

pub async fn probe(id: &ArchiveId, world: &World) -> anyhow::Result<Presence> {
    let request = client(world)?.head(url(Right::Read(id), world));
    Ok(match timeout(seconds(3), web::send(request)).await {
        Ok(Ok(response)) if response.status() == StatusCode::OK => Presence::Present,
        Ok(Ok(response)) if response.status() == StatusCode::NOT_FOUND => Presence::Missing,
        _ => Presence::Unknown,
    })
}

/// What Packages name or have built, and what a function's pod may still have to load.
fn referenced(world: &World) -> BTreeSet<ArchiveId> {
    let (pods, deployments) = (world.pods.all(), world.deployments.all());
    let templates = deployments
        .iter()
        .filter_map(|it| it.spec.as_ref()?.template.metadata.as_ref());
    let releases = world.own_config_maps.all();
    let loaded = pods
        .iter()
        .map(|pod| &pod.metadata)
        .chain(templates)
        .chain(releases.iter().map(|it| &it.metadata));
    let loaded = loaded.filter_map(|meta| ArchiveId::parse(annotation(meta, labels::ARCHIVE)));
    loaded
        .chain(
            world
                .packages
                .all()
                .iter()
                .flat_map(|found| package::archives(found, world)),
        )
        .collect()
}

/// Tells the store, a few times per grace period, what to keep. With no leader, nothing is collected.
pub async fn keep_sweeping(hub: Arc<Hub>) {
    let mut last = Instant::now();
    loop {
        tokio::time::sleep(seconds(1)).await;
        let grace = hub
            .world
            .platform()
            .map(|it| it.spec.store.clone())
            .unwrap_or_default()
            .grace();
        if last.elapsed() < seconds((grace / 4).min(60))
            || !hub.leads()
            || obstacle(&hub.world).is_some()
        {
            continue;
        }
        last = Instant::now();
        if let Err(error) = timeout(seconds(300), sweep(&hub, grace))
            .await
            .map_err(anyhow::Error::from)
            .flatten()
        {
            tracing::warn!("cannot sweep the store: {error:#}");
        }
    }
}

async fn sweep(hub: &Hub, grace_seconds: u32) -> anyhow::Result<()> {
    let (world, keep) = (&hub.world, referenced(&hub.world));
    world.archives.0.lock().retain(|id, _| keep.contains(id));
    let body = serde_json::to_vec(&Sweep {
        keep: keep.into_iter().collect(),
        grace_seconds,
    })?;
    let right = Right::Sweep {
        sha256: &sha256(&body),
        until: (Timestamp::now() + Duration::from_secs(300)).as_second(),
    };
    let response = web::send(client(world)?.post(url(right, world)).body(body)).await?;
    let missing: Vec<ArchiveId> =
        serde_json::from_slice(&web::collect(succeeded(response)?, 64 << 20).await?)?;
    if missing
        .iter()
        .filter(|id| world.archives.set(id, Presence::Missing))
        .count()
        > 0
    {
        wiring::wake_packages(hub, world.packages.all());
    }
    Ok(())
}
