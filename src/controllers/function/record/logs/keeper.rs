//! Watches the pods, and starts a read for each log that is about to be lost.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::api::core::v1::Pod;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::{
    endings::{Started, may_need_reading},
    outbox::Outbox,
    reading::{Readers, Source},
    sending::Sender,
};
use crate::{
    api::reason::Reason,
    engine::{Cache, Writer},
    protocol::logs::{LogId, function_container},
    queries::{Shared, store::Store, versions::Versions, watched},
    scheduler::Scheduler,
    support::kubernetes::{Key, uid},
};

pub struct LogKeeper {
    pods: Cache<Pod>,
    versions: Versions,
    scheduler: Scheduler,
    store: Store,
    outbox: Arc<Outbox>,
    sender: Sender,
}

impl LogKeeper {
    pub fn new(shared: &Shared) -> Self {
        let outbox = Arc::<Outbox>::default();
        Self {
            pods: watched::pods(&shared.caches),
            versions: Versions::new(&shared.caches),
            scheduler: shared.scheduler.clone(),
            store: Store::new(shared),
            sender: Sender::new(shared, outbox.clone()),
            outbox,
        }
    }

    /// For the leader. Never returns.
    pub async fn run(&self, writer: Writer) {
        let lookout = Arc::new(Lookout {
            pods: self.pods.clone(),
            versions: self.versions.clone(),
            scheduler: self.scheduler.clone(),
            store: self.store.clone(),
            readers: Readers::new(writer.client().clone(), self.outbox.clone()).into(),
            runtime: Handle::current(),
            started: Mutex::default(),
        });
        let listener = lookout.clone();
        self.pods.on_change(move |delta| {
            if let Some(gone) = &delta.gone {
                listener.started.lock().remove(gone);
            }
            if delta.new.as_deref().is_some_and(may_need_reading) {
                listener.look_at(&delta.key);
            }
        });
        // The last leader may not have finished with these.
        for pod in self.pods.each() {
            if may_need_reading(&pod) {
                lookout.look_at(&Key::of(&pod.metadata));
            }
        }
        self.sender.run(&writer).await;
    }
}

struct Lookout {
    pods: Cache<Pod>,
    versions: Versions,
    scheduler: Scheduler,
    store: Store,
    readers: Arc<Readers>,
    runtime: Handle,
    /// By the pod's UID.
    started: Mutex<HashMap<String, Started>>,
}

impl Lookout {
    /// A store that is only starting will take the lines later.
    fn has_store(&self) -> bool {
        let problem = self.store.problem();
        problem.is_none_or(|problem| problem.reason != Reason::StoreUnavailable)
    }

    /// `None` for a pod that belongs to no function.
    fn source(&self, key: &Key) -> Option<Source> {
        let pod = self.pods.get(key)?;
        let (record, revision) = self.scheduler.read().owner_of(uid(&pod.metadata))?;
        // A function has one log for all its versions.
        let (function, version) = self.versions.running(&record, &revision)?;
        Some(Source {
            pod: key.clone(),
            container: function_container(&pod)?.to_owned(),
            log: LogId::new(&key.namespace, &function)?,
            version,
        })
    }

    fn look_at(&self, key: &Key) {
        let Some(source) = self.source(key).filter(|_| self.has_store()) else {
            return;
        };
        let mut started = self.started.lock();
        // It is read under the lock, so that a pod which has just gone leaves no entry behind.
        let Some(pod) = self.pods.get(key) else {
            return;
        };
        let of_pod = started.entry(uid(&pod.metadata).to_owned()).or_default();
        for read in of_pod.advance(&pod) {
            let readers = self.readers.clone();
            let source = source.clone();
            self.runtime
                .spawn(async move { readers.read(&source, read).await });
        }
    }
}
