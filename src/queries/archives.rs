//! What the operator knows of the store's contents, and its two requests to the store.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use http::StatusCode;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::settings::Settings;
use crate::{
    api::archive::ArchiveId,
    protocol::store::{Right, Sweep},
    support::{download::succeeded, sha256, signal::Signal, web},
};

const PROBE_LIMIT: Duration = Duration::from_secs(3);
/// How long the grant for one sweep is good.
const SWEEP_GRANT: Duration = Duration::from_secs(300);
const MAX_ANSWER_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Presence {
    Present,
    Missing,
    /// The store did not answer, which is no reason to take a function out of service.
    Unknown,
}

#[derive(Clone)]
pub struct Archives {
    settings: Arc<Settings>,
    known: Arc<Mutex<BTreeMap<ArchiveId, Presence>>>,
    changes: Signal<ArchiveId>,
}

impl Archives {
    pub(super) fn new(settings: Arc<Settings>) -> Self {
        Self {
            settings,
            known: Arc::default(),
            changes: Signal::default(),
        }
    }

    /// The listener hears of each archive for which [`Self::get`] has another answer.
    pub fn on_change(&self, listener: impl Fn(&ArchiveId) + Send + Sync + 'static) {
        self.changes.subscribe(listener);
    }

    /// `None` until the store has been asked.
    pub fn get(&self, id: &ArchiveId) -> Option<Presence> {
        self.known.lock().get(id).copied()
    }

    /// The address of a right, with its grant.
    pub fn url(&self, right: Right) -> String {
        right.url(&self.settings.namespace, &self.settings.store_key)
    }

    /// Silence does not replace an answer.
    fn set(&self, id: &ArchiveId, presence: Presence) {
        let mut known = self.known.lock();
        if presence == Presence::Unknown && known.contains_key(id) {
            return;
        }
        let before = known.insert(id.clone(), presence);
        drop(known);
        if before != Some(presence) {
            self.changes.emit(id);
        }
    }

    #[cfg(test)]
    pub fn put(&self, id: &ArchiveId, presence: Presence) {
        self.set(id, presence);
    }

    /// A Package may have come to name an archive since `keep` was drawn up, so this is news too.
    fn forget_all_but(&self, keep: &BTreeSet<ArchiveId>) {
        let mut known = self.known.lock();
        let forgotten: Vec<_> = known.extract_if(.., |id, _| !keep.contains(id)).collect();
        drop(known);
        for (id, _) in forgotten {
            self.changes.emit(&id);
        }
    }

    /// Asks the store whether it has the archive.
    pub async fn probe(&self, id: &ArchiveId) -> anyhow::Result<()> {
        let request = web::client_trusting(&self.settings.ca())?.head(self.url(Right::Read(id)));
        let presence = match timeout(PROBE_LIMIT, web::send(request)).await {
            Ok(Ok(response)) if response.status() == StatusCode::OK => Presence::Present,
            Ok(Ok(response)) if response.status() == StatusCode::NOT_FOUND => Presence::Missing,
            _ => Presence::Unknown,
        };
        self.set(id, presence);
        Ok(())
    }

    /// Tells the store what to keep, and learns which of those it lacks.
    pub async fn sweep(&self, keep: BTreeSet<ArchiveId>, grace_seconds: u32) -> anyhow::Result<()> {
        self.forget_all_but(&keep);
        let body = serde_json::to_vec(&Sweep {
            keep: keep.into_iter().collect(),
            grace_seconds,
        })?;
        let url = self.url(Right::Sweep {
            sha256: &sha256(&body),
            until: (Timestamp::now() + SWEEP_GRANT).as_second(),
        });
        let client = web::client_trusting(&self.settings.ca())?;
        let response = succeeded(web::send(client.post(url).body(body)).await?)?;
        let answer = web::collect(response, MAX_ANSWER_BYTES).await?;
        for id in serde_json::from_slice::<Vec<ArchiveId>>(&answer)? {
            self.set(&id, Presence::Missing);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::queries::testing::Scene;

    #[test]
    fn an_archive_that_a_sweep_forgets_wakes_those_who_wait_on_it() {
        let archives = Scene::new().shared.archives;
        let id = ArchiveId::parse(&format!("{}.ns", "0".repeat(64))).unwrap();
        archives.put(&id, Presence::Present);
        let heard = Arc::new(Mutex::new(Vec::new()));
        let log = heard.clone();
        archives.on_change(move |id| log.lock().push(id.clone()));

        archives.forget_all_but(&BTreeSet::from([id.clone()]));
        assert!(heard.lock().is_empty());
        archives.forget_all_but(&BTreeSet::new());
        assert_eq!(archives.get(&id), None);
        assert_eq!(*heard.lock(), [id]);
    }
}
