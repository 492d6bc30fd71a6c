//! The archives themselves. Format 1: the object `v1/SHA256/HOLDER` holds the bytes as they were uploaded.

use std::{
    collections::{HashMap, HashSet},
    io,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt};
use jiff::Timestamp;
use object_store::{GetResultPayload, ObjectStore, ObjectStoreExt, WriteMultipart, path::Path};
use parking_lot::Mutex;
use prometheus::{IntGauge, Registry};
use ring::{digest, rand};
use tokio::{
    sync::{RwLock, Semaphore},
    time::timeout,
};

use super::collector::{Collector, Room, Unwanted};
use crate::{
    api::archive::ArchiveId,
    protocol::store::{MAX_ARCHIVE_BYTES, Sweep},
    support::{admin::register, seconds, shares::Shares, web},
};

const FORMAT: &str = "v1";
/// Since when nothing has named each archive. Losing it only makes archives stay longer.
const UNWANTED: &str = "unwanted.json";
/// Uploads are written here, and renamed once whole.
pub const INCOMING: &str = "incoming";
/// The least that S3 takes. An upload holds about three of them in memory.
const PART_BYTES: usize = 5 << 20;
const UPLOADS: usize = 4;
/// So that one tenant's slow uploads leave turns for the others.
const UPLOADS_PER_HOLDER: usize = 2;
const UPLOAD_WAIT: Duration = Duration::from_secs(30);
const SILENCE_LIMIT: Duration = Duration::from_secs(30);
/// After a minute's start, an upload must have averaged this many bytes a second, or it would hold its turn for ever.
const SLOWEST: u64 = 16 << 10;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no such archive")]
    NotFound,
    #[error("the archive is over the limit of {MAX_ARCHIVE_BYTES} bytes")]
    TooLarge,
    #[error(
        "the namespace's archives would exceed its quota of {0} bytes; delete Packages and wait an hour, or raise the Platform's store.namespaceQuota"
    )]
    OverQuota(u64),
    #[error("the upload did not arrive whole: {0}")]
    Broken(String),
    #[error("the upload has SHA-256 {0}, not the one announced")]
    WrongDigest(String),
    #[error("too many uploads are under way; try again")]
    Busy,
    #[error("{0}")]
    Storage(object_store::Error),
}

impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Self {
        if matches!(error, object_store::Error::NotFound { .. }) {
            Self::NotFound
        } else {
            Self::Storage(error)
        }
    }
}

/// Whose an upload is to be.
pub enum Destination<'a> {
    Exactly(&'a ArchiveId),
    Holder(&'a str),
    Bearer,
}

pub struct Shelf {
    objects: Arc<dyn ObjectStore>,
    turns: Semaphore,
    shares: Shares<String>,
    collector: Mutex<Collector>,
    /// What [`UNWANTED`] holds.
    saved: Mutex<Unwanted>,
    /// Held for writing while an archive is collected, so that none goes just after its upload was acknowledged.
    removal: RwLock<()>,
    count: IntGauge,
    bytes: IntGauge,
}

fn path(id: &ArchiveId) -> Path {
    Path::from_iter([FORMAT, &id.sha256, &id.holder])
}

fn random() -> Result<String, Error> {
    let bytes = rand::generate::<[u8; 16]>(&rand::SystemRandom::new());
    Ok(hex::encode(
        bytes
            .map_err(|_| Error::Broken("no source of randomness".into()))?
            .expose(),
    ))
}

impl Shelf {
    pub fn new(
        objects: Arc<dyn ObjectStore>,
        room: Room,
        registry: &Registry,
    ) -> prometheus::Result<Self> {
        let gauge = |name: &str, help: &str| register(registry, IntGauge::new(name, help)?);
        Ok(Self {
            objects,
            turns: Semaphore::new(UPLOADS),
            shares: Shares::new(UPLOADS_PER_HOLDER),
            collector: Mutex::new(Collector {
                room,
                held: HashMap::new(),
                unwanted: Unwanted::new(),
            }),
            saved: Mutex::default(),
            removal: RwLock::default(),
            count: gauge(
                "fission_archives",
                "Archives in the store at the last sweep.",
            )?,
            bytes: gauge("fissile_archive_bytes", "Their size.")?,
        })
    }

    /// Fails on a wrong bucket, key or owner. A full volume can still be read and swept, so nothing is put in the file.
    pub async fn check(&self) -> object_store::Result<()> {
        let probe = Path::from_iter([INCOMING, "probe"]);
        self.objects.put(&probe, Bytes::new().into()).await?;
        let left: Vec<_> = self
            .objects
            .list(Some(&INCOMING.into()))
            .try_collect()
            .await?;
        futures::future::try_join_all(
            left.iter()
                .map(|object| self.objects.delete(&object.location)),
        )
        .await
        .map(drop)
    }

    /// Reads what an earlier run has left.
    pub async fn open(&self) -> Result<(), Error> {
        let held = self.list().await?;
        let unwanted = match self.objects.get(&UNWANTED.into()).await {
            Ok(found) => serde_json::from_slice(&found.bytes().await?).unwrap_or_default(),
            Err(object_store::Error::NotFound { .. }) => Unwanted::new(),
            Err(error) => return Err(error.into()),
        };
        self.saved.lock().clone_from(&unwanted);
        let mut collector = self.collector.lock();
        (collector.held, collector.unwanted) = (held, unwanted);
        Ok(())
    }

    /// Once it returns, the archive survives a crash.
    pub async fn put(
        &self,
        to: Destination<'_>,
        chunks: impl Stream<Item = io::Result<Bytes>>,
    ) -> Result<ArchiveId, Error> {
        let holder = match to {
            Destination::Exactly(id) => &id.holder,
            Destination::Holder(holder) => holder,
            Destination::Bearer => "_",
        };
        let turn = async {
            (
                self.shares.take(holder.to_owned()).await,
                self.turns.acquire().await,
            )
        };
        let _turn = timeout(UPLOAD_WAIT, turn).await.map_err(|_| Error::Busy)?;
        let staged = Path::from_iter([INCOMING, &random()?]);
        let mut writer = WriteMultipart::new_with_chunk_size(
            self.objects.put_multipart(&staged).await?,
            PART_BYTES,
        );
        let named = async {
            let (sha256, bytes) = receive(chunks, &mut writer).await?;
            let id = self.name(to, &sha256).await?;
            let collector = self.collector.lock();
            if !collector.has_room_for(&id, bytes, Timestamp::now()) {
                return Err(Error::OverQuota(collector.room.namespace_quota));
            }
            Ok((id, bytes))
        };
        let (id, bytes) = match named.await {
            Ok(named) => named,
            Err(error) => {
                let _ = writer.abort().await;
                return Err(error);
            }
        };
        writer.finish().await?;
        let _no_removal = self.removal.read().await;
        self.collector.lock().add(&id, bytes);
        if let Err(error) = self.objects.rename(&staged, &path(&id)).await {
            let _ = self.objects.delete(&staged).await;
            return Err(Error::Storage(error));
        }
        Ok(id)
    }

    async fn name(&self, to: Destination<'_>, sha256: &str) -> Result<ArchiveId, Error> {
        let id = match to {
            Destination::Exactly(id) => Some(id.clone()).filter(|id| id.sha256 == sha256),
            Destination::Holder(holder) => ArchiveId::new(sha256, holder),
            // Whoever has the bytes may as well share the copy.
            Destination::Bearer => {
                let twin = self
                    .list_under(Path::from_iter([FORMAT, sha256]))
                    .await?
                    .into_keys()
                    .find(|id| !id.has_namespace());
                twin.or(ArchiveId::new(sha256, &format!("_{}", random()?)))
            }
        };
        id.ok_or_else(|| Error::WrongDigest(sha256.to_owned()))
    }

    pub async fn size(&self, id: &ArchiveId) -> Result<u64, Error> {
        Ok(self.objects.head(&path(id)).await?.size)
    }

    pub async fn get(
        &self,
        id: &ArchiveId,
    ) -> Result<(u64, impl Stream<Item = io::Result<Bytes>> + use<>), Error> {
        let found = self.objects.get(&path(id)).await?;
        let chunks = match found.payload {
            GetResultPayload::File(file, _) => web::chunks(file).left_stream(),
            GetResultPayload::Stream(chunks) => chunks.map_err(io::Error::from).right_stream(),
        };
        Ok((found.meta.size, chunks))
    }

    pub async fn delete(&self, id: &ArchiveId) -> Result<(), Error> {
        self.objects.delete(&path(id)).await?;
        self.collector.lock().remove(id);
        Ok(())
    }

    /// Each archive and its size.
    pub async fn list(&self) -> Result<HashMap<ArchiveId, u64>, Error> {
        self.list_under(FORMAT.into()).await
    }

    async fn list_under(&self, folder: Path) -> Result<HashMap<ArchiveId, u64>, Error> {
        let archive = |object: object_store::ObjectMeta| {
            let name = object
                .location
                .as_ref()
                .strip_prefix(FORMAT)
                .and_then(|name| name.get(1..)?.split_once('/'));
            let id = name.and_then(|(sha256, holder)| ArchiveId::new(sha256, holder));
            std::future::ready(Ok(id.map(|id| (id, object.size))))
        };
        self.objects
            .list(Some(&folder))
            .try_filter_map(archive)
            .try_collect()
            .await
            .map_err(Error::Storage)
    }

    /// Collects what is due, and returns what should be here and is not.
    pub async fn sweep(
        &self,
        Sweep {
            keep,
            grace_seconds,
        }: Sweep,
    ) -> Result<Vec<ArchiveId>, Error> {
        let (mut held, keep) = (self.list().await?, HashSet::from_iter(keep));
        let due = {
            let mut collector = self.collector.lock();
            collector.observe(held.clone(), &keep, Timestamp::now());
            collector.due(seconds(grace_seconds), Timestamp::now())
        };
        for id in due {
            let _alone = self.removal.write().await;
            if self.collector.lock().unwanted.contains_key(&id) {
                self.delete(&id).await?;
                tracing::info!(
                    sha256 = id.sha256,
                    "collected an archive that nothing refers to"
                );
                held.remove(&id);
            }
        }
        let unwanted = self.collector.lock().unwanted.clone();
        if unwanted != *self.saved.lock() {
            self.objects
                .put(
                    &UNWANTED.into(),
                    serde_json::json!(unwanted).to_string().into(),
                )
                .await?;
            *self.saved.lock() = unwanted;
        }
        self.count.set(held.len().try_into().unwrap_or(i64::MAX));
        self.bytes
            .set(held.values().sum::<u64>().try_into().unwrap_or(i64::MAX));
        Ok(keep
            .into_iter()
            .filter(|id| !held.contains_key(id))
            .collect())
    }
}

/// Returns the SHA-256 and the size of what it wrote.
async fn receive(
    chunks: impl Stream<Item = io::Result<Bytes>>,
    writer: &mut WriteMultipart,
) -> Result<(String, u64), Error> {
    let (mut chunks, mut hash, mut bytes) =
        (pin!(chunks), digest::Context::new(&digest::SHA256), 0);
    let (began, too_slow) = (Instant::now(), || Error::Broken("it was too slow".into()));
    while let Some(chunk) = timeout(SILENCE_LIMIT, chunks.next())
        .await
        .map_err(|_| too_slow())?
    {
        let chunk = chunk.map_err(|error| Error::Broken(error.to_string()))?;
        bytes += chunk.len() as u64;
        if bytes > MAX_ARCHIVE_BYTES {
            return Err(Error::TooLarge);
        }
        if began.elapsed().as_secs() > 60 + bytes / SLOWEST {
            return Err(too_slow());
        }
        hash.update(&chunk);
        writer.wait_for_capacity(2).await?;
        writer.write(&chunk);
        // A source that is always ready would otherwise be read far ahead of the disk.
        tokio::task::consume_budget().await;
    }
    Ok((hex::encode(hash.finish()), bytes))
}

#[cfg(test)]
mod tests {
    use object_store::local::LocalFileSystem;

    use super::*;

    const HELLO: &str = "2cf24dba5fb0a30e26e83b2ac5b9e29e1b161e5c1fa7425e73043362938b9824";

    fn shelf(folder: &tempfile::TempDir) -> Shelf {
        let room = Room {
            namespace_quota: 8,
            capacity: u64::MAX,
        };
        Shelf::new(
            Arc::new(LocalFileSystem::new_with_prefix(folder).unwrap()),
            room,
            &Registry::new(),
        )
        .unwrap()
    }

    fn body(text: &'static str) -> impl Stream<Item = io::Result<Bytes>> {
        futures::stream::iter([Ok(text.into())])
    }

    #[tokio::test]
    async fn format_1_opens() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(folder.path().join("v1").join(HELLO)).unwrap();
        std::fs::write(folder.path().join(format!("v1/{HELLO}/team")), "hello").unwrap();
        let (size, chunks) = shelf(&folder)
            .get(&ArchiveId::parse(&format!("{HELLO}.team")).unwrap())
            .await
            .unwrap();
        assert_eq!(
            (size, chunks.try_collect::<Vec<_>>().await.unwrap().concat()),
            (5, b"hello".into())
        );
    }

    #[tokio::test]
    async fn wrong_or_broken_bytes_leave_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let (shelf, id) = (shelf(&folder), ArchiveId::new(HELLO, "ns").unwrap());
        assert!(matches!(
            shelf.put(Destination::Exactly(&id), body("other")).await,
            Err(Error::WrongDigest(_))
        ));
        let cut = body("hello").chain(futures::stream::iter([Err(
            io::ErrorKind::UnexpectedEof.into()
        )]));
        assert!(matches!(
            shelf.put(Destination::Holder("ns"), cut).await,
            Err(Error::Broken(_))
        ));
        assert!(shelf.list().await.unwrap().is_empty());
        assert_eq!(
            std::fs::read_dir(folder.path().join(INCOMING))
                .unwrap()
                .count(),
            0
        );
    }

    #[tokio::test]
    async fn a_restart_forgets_neither_a_namespaces_use_nor_how_long_an_archive_has_been_unwanted()
    {
        let folder = tempfile::tempdir().unwrap();
        let (before, after) = (shelf(&folder), shelf(&folder));
        let id = before
            .put(Destination::Holder("ns"), body("hello"))
            .await
            .unwrap();
        before
            .sweep(Sweep {
                keep: Vec::new(),
                grace_seconds: 60,
            })
            .await
            .unwrap();
        after.open().await.unwrap();
        assert_eq!(
            after.collector.lock().unwanted[&id],
            before.collector.lock().unwanted[&id]
        );
        assert!(matches!(
            after.put(Destination::Holder("ns"), body("other")).await,
            Err(Error::OverQuota(8))
        ));
        assert_eq!(
            after
                .put(Destination::Holder("ns"), body("hello"))
                .await
                .unwrap(),
            id
        );
        after
            .put(Destination::Holder("next"), body("other"))
            .await
            .unwrap();
    }

    #[tokio::test]
    async fn one_holders_stalled_uploads_do_not_hold_up_anothers() {
        let folder = tempfile::tempdir().unwrap();
        let shelf = shelf(&folder);
        let stalled = (0..UPLOADS)
            .map(|_| shelf.put(Destination::Holder("slow"), futures::stream::pending()));
        tokio::select! {
            biased;
            _ = futures::future::join_all(stalled) => panic!("the other upload waited for them"),
            stored = shelf.put(Destination::Holder("other"), body("hello")) => assert_eq!(stored.unwrap().sha256, HELLO),
        }
    }

    #[tokio::test]
    async fn holders_have_their_own_copies_and_a_sweep_keeps_only_those_referred_to() {
        let folder = tempfile::tempdir().unwrap();
        let (shelf, lost) = (shelf(&folder), ArchiveId::new(HELLO, "other").unwrap());
        let own = shelf
            .put(Destination::Holder("ns"), body("hello"))
            .await
            .unwrap();
        let bearer = shelf.put(Destination::Bearer, body("hello")).await.unwrap();
        assert!(
            !bearer.has_namespace()
                && bearer == shelf.put(Destination::Bearer, body("hello")).await.unwrap()
        );
        assert!(matches!(shelf.size(&lost).await, Err(Error::NotFound)));
        let missing = shelf
            .sweep(Sweep {
                keep: vec![own.clone(), lost.clone()],
                grace_seconds: 0,
            })
            .await
            .unwrap();
        assert_eq!(
            (missing, shelf.list().await.unwrap()),
            (vec![lost], [(own, 5)].into())
        );
    }
}
