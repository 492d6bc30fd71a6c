//! The archives themselves. Format 1: the object `v1/SHA256/HOLDER` holds the bytes as they were
//! uploaded.

use std::{
    collections::{HashMap, HashSet},
    io,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt};
use jiff::Timestamp;
use object_store::{GetResultPayload, ObjectStore, ObjectStoreExt, WriteMultipart, path::Path};
use parking_lot::Mutex;
use prometheus::{IntGauge, Registry};
use ring::rand;
use tokio::{
    sync::{RwLock, Semaphore},
    time::timeout,
};

use super::{
    collector::{Collector, Limits, Unwanted},
    error::Error,
    upload::{self, Received},
};
use crate::{
    api::archive::ArchiveId,
    protocol::store::Sweep,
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
/// So that one tenant's slow uploads leave slots for the others.
const UPLOADS_PER_HOLDER: usize = 2;
const UPLOAD_WAIT: Duration = Duration::from_secs(30);

/// Whose an upload is to be.
pub enum Destination<'a> {
    Exactly(&'a ArchiveId),
    Holder(&'a str),
    /// No namespace's: Fission's CLI names none, so whoever knows the random id may use it.
    Bearer,
}

pub struct Archives {
    objects: Arc<dyn ObjectStore>,
    upload_slots: Semaphore,
    holder_slots: Shares<String>,
    collector: Mutex<Collector>,
    /// What [`UNWANTED`] holds.
    saved: Mutex<Unwanted>,
    /// Held for writing while an archive is collected, so that none goes just after its upload was
    /// acknowledged.
    removal: RwLock<()>,
    count: IntGauge,
    bytes: IntGauge,
}

fn path(id: &ArchiveId) -> Path {
    Path::from_iter([FORMAT, &id.sha256, &id.holder])
}

/// The inverse of [`path`]. `None` for an object that is no archive.
fn archive_at(path: &Path) -> Option<ArchiveId> {
    let name = path.as_ref().strip_prefix(FORMAT)?.strip_prefix('/')?;
    let (sha256, holder) = name.split_once('/')?;
    ArchiveId::new(sha256, holder)
}

/// 128 bits, in hex.
fn random() -> Result<String, Error> {
    let bytes = rand::generate::<[u8; 16]>(&rand::SystemRandom::new())
        .map_err(|_| Error::Broken("no source of randomness".into()))?;
    Ok(hex::encode(bytes.expose()))
}

impl Archives {
    pub fn new(
        objects: Arc<dyn ObjectStore>,
        limits: Limits,
        registry: &Registry,
    ) -> prometheus::Result<Self> {
        let gauge = |name: &str, help: &str| register(registry, IntGauge::new(name, help)?);
        Ok(Self {
            objects,
            upload_slots: Semaphore::new(UPLOADS),
            holder_slots: Shares::new(UPLOADS_PER_HOLDER),
            collector: Mutex::new(Collector {
                limits,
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

    /// Fails on a wrong bucket, key or owner. A full volume can still be read and swept, so nothing
    /// is put in the file.
    pub async fn check(&self) -> object_store::Result<()> {
        let probe = Path::from_iter([INCOMING, "probe"]);
        self.objects.put(&probe, Bytes::new().into()).await?;
        let left: Vec<_> = self
            .objects
            .list(Some(&INCOMING.into()))
            .try_collect()
            .await?;
        let deletes = left
            .iter()
            .map(|object| self.objects.delete(&object.location));
        futures::future::try_join_all(deletes).await?;
        Ok(())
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
        collector.held = held;
        collector.unwanted = unwanted;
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
        let slots = async {
            let of_holder = self.holder_slots.take(holder.to_owned()).await;
            let of_store = self.upload_slots.acquire().await;
            (of_holder, of_store)
        };
        let _slots = timeout(UPLOAD_WAIT, slots).await.map_err(|_| Error::Busy)?;
        let staged = Path::from_iter([INCOMING, &random()?]);
        let parts = self.objects.put_multipart(&staged).await?;
        let mut writer = WriteMultipart::new_with_chunk_size(parts, PART_BYTES);
        let (id, bytes) = match self.accept(to, chunks, &mut writer).await {
            Ok(accepted) => accepted,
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
            return Err(Error::storage(error));
        }
        Ok(id)
    }

    /// Reads an upload, and returns its id and size if it may stay.
    async fn accept(
        &self,
        to: Destination<'_>,
        chunks: impl Stream<Item = io::Result<Bytes>>,
        writer: &mut WriteMultipart,
    ) -> Result<(ArchiveId, u64), Error> {
        let Received { sha256, bytes } = upload::receive(chunks, writer).await?;
        let id = self.name(to, &sha256).await?;
        let collector = self.collector.lock();
        if !collector.has_room_for(&id, bytes, Timestamp::now()) {
            return Err(Error::OverQuota(collector.limits.namespace_quota));
        }
        Ok((id, bytes))
    }

    async fn name(&self, to: Destination<'_>, sha256: &str) -> Result<ArchiveId, Error> {
        let id = match to {
            Destination::Exactly(id) => (id.sha256 == sha256).then(|| id.clone()),
            Destination::Holder(holder) => ArchiveId::new(sha256, holder),
            // Whoever has the bytes may as well share the copy.
            Destination::Bearer => {
                let copies = self.list_under(Path::from_iter([FORMAT, sha256])).await?;
                match copies.into_keys().find(|id| !id.has_namespace()) {
                    Some(shared) => Some(shared),
                    None => ArchiveId::new(sha256, &format!("_{}", random()?)),
                }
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
        let mut found = HashMap::new();
        let mut objects = self.objects.list(Some(&folder));
        while let Some(object) = objects.try_next().await.map_err(Error::storage)? {
            if let Some(id) = archive_at(&object.location) {
                found.insert(id, object.size);
            }
        }
        Ok(found)
    }

    /// Collects what is due, and returns what should be here and is not.
    pub async fn sweep(&self, sweep: Sweep) -> Result<Vec<ArchiveId>, Error> {
        let mut held = self.list().await?;
        let keep = HashSet::from_iter(sweep.keep);
        let due = {
            let mut collector = self.collector.lock();
            collector.observe(held.clone(), &keep, Timestamp::now());
            collector.due(seconds(sweep.grace_seconds), Timestamp::now())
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
        self.save_unwanted().await?;
        self.count.set(held.len().try_into().unwrap_or(i64::MAX));
        self.bytes
            .set(held.values().sum::<u64>().try_into().unwrap_or(i64::MAX));
        Ok(keep
            .into_iter()
            .filter(|id| !held.contains_key(id))
            .collect())
    }

    async fn save_unwanted(&self) -> Result<(), Error> {
        let unwanted = self.collector.lock().unwanted.clone();
        if unwanted != *self.saved.lock() {
            let text = serde_json::json!(unwanted).to_string();
            self.objects.put(&UNWANTED.into(), text.into()).await?;
            *self.saved.lock() = unwanted;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use object_store::local::LocalFileSystem;

    use super::*;

    const HELLO: &str = "2cf24dba5fb0a30e26e83b2ac5b9e29e1b161e5c1fa7425e73043362938b9824";

    fn archives_in(folder: &tempfile::TempDir) -> Archives {
        let limits = Limits {
            namespace_quota: 8,
            capacity: u64::MAX,
        };
        Archives::new(
            Arc::new(LocalFileSystem::new_with_prefix(folder).unwrap()),
            limits,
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
        let (size, chunks) = archives_in(&folder)
            .get(&ArchiveId::parse(&format!("{HELLO}.team")).unwrap())
            .await
            .unwrap();
        assert_eq!(size, 5);
        assert_eq!(
            chunks.try_collect::<Vec<_>>().await.unwrap().concat(),
            b"hello"
        );
    }

    #[tokio::test]
    async fn wrong_or_broken_bytes_leave_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let archives = archives_in(&folder);
        let id = ArchiveId::new(HELLO, "ns").unwrap();
        assert!(matches!(
            archives.put(Destination::Exactly(&id), body("other")).await,
            Err(Error::WrongDigest(_))
        ));
        let cut = body("hello").chain(futures::stream::iter([Err(
            io::ErrorKind::UnexpectedEof.into()
        )]));
        assert!(matches!(
            archives.put(Destination::Holder("ns"), cut).await,
            Err(Error::Broken(_))
        ));
        assert!(archives.list().await.unwrap().is_empty());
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
        let before = archives_in(&folder);
        let after = archives_in(&folder);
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
        let archives = archives_in(&folder);
        let stalled = (0..UPLOADS)
            .map(|_| archives.put(Destination::Holder("slow"), futures::stream::pending()));
        let other = archives.put(Destination::Holder("other"), body("hello"));
        tokio::select! {
            biased;
            _ = futures::future::join_all(stalled) => panic!("the other upload waited for them"),
            stored = other => assert_eq!(stored.unwrap().sha256, HELLO),
        }
    }

    #[tokio::test]
    async fn holders_have_their_own_copies_and_a_sweep_keeps_only_those_referred_to() {
        let folder = tempfile::tempdir().unwrap();
        let archives = archives_in(&folder);
        let lost = ArchiveId::new(HELLO, "other").unwrap();
        let own = archives
            .put(Destination::Holder("ns"), body("hello"))
            .await
            .unwrap();
        let bearer = archives
            .put(Destination::Bearer, body("hello"))
            .await
            .unwrap();
        assert!(!bearer.has_namespace());
        let again = archives.put(Destination::Bearer, body("hello")).await;
        assert_eq!(again.unwrap(), bearer);
        assert!(matches!(archives.size(&lost).await, Err(Error::NotFound)));
        let missing = archives
            .sweep(Sweep {
                keep: vec![own.clone(), lost.clone()],
                grace_seconds: 0,
            })
            .await
            .unwrap();
        assert_eq!(missing, [lost]);
        assert_eq!(archives.list().await.unwrap(), [(own, 5)].into());
    }
}
