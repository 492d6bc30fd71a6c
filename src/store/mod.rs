//! The store: it keeps archives by digest, on a volume or in S3, and streams them in and out.

mod collector;
mod s3;
mod service;
mod shelf;

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::Context;
use object_store::local::LocalFileSystem;
use prometheus::Registry;
use tokio_util::task::TaskTracker;

use self::{
    service::{Door, Service},
    shelf::{INCOMING, Shelf},
};
use crate::{
    protocol::store::{FORWARDED_PORT, GRANTED_PORT, IDENTITY, KEY, VOLUME_DIR},
    support::{
        admin,
        net::{self, Listener},
        shutdown, tls,
    },
};

/// After SIGTERM, how long transfers may go on. The next store cannot start before this one has gone.
const DRAIN: Duration = Duration::from_secs(20);

#[derive(Debug, clap::Args)]
pub struct Options {
    #[command(flatten)]
    s3: s3::Options,
    #[command(flatten)]
    room: collector::Room,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let (stop, registry) = (shutdown::on_signal()?, Registry::new());
    let objects = match options.s3.connect()? {
        Some(bucket) => bucket,
        None => {
            // What a crash has left half written is hidden from a listing.
            let _ = std::fs::remove_dir_all(Path::new(VOLUME_DIR).join(INCOMING));
            Arc::new(LocalFileSystem::new_with_prefix(VOLUME_DIR)?.with_fsync(true))
        }
    };
    let shelf = Shelf::new(objects, options.room, &registry)?;
    shelf.check().await.context("the store cannot write")?;
    shelf.open().await.context("the store cannot read")?;
    let service = Arc::new(Service {
        shelf,
        transfers: TaskTracker::new(),
    });
    // It is read each time, because the kubelet renews it.
    let identity = || tls::acceptor(&std::fs::read(Path::new(KEY.1).join(IDENTITY))?);
    let doors = [
        (
            Listener::bind(GRANTED_PORT, 1024)?.with_tls(Arc::new(identity)),
            Door::Granted,
        ),
        (
            Listener::bind_loopback(FORWARDED_PORT, 64).await?,
            Door::Forwarded,
        ),
    ];
    for (listener, door) in doors {
        let service = service.clone();
        tokio::spawn(net::serve(listener, move |request| {
            service.clone().answer(door, request)
        }));
    }
    admin::start(registry, || true, || ())?;
    tracing::info!("serving");
    stop.cancelled().await;
    service.transfers.close();
    let _ = tokio::time::timeout(DRAIN, service.transfers.wait()).await;
    Ok(())
}
