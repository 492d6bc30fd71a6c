//! All that the router knows: routes, functions, and which generation of each.

use std::{collections::HashMap, sync::Arc};

use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use super::{
    auth::Keyring,
    backend::{Backend, Settings},
    failure::Failure,
    gate::{Gate, Limits},
    link::Outbox,
    peers::Peers,
    table::Table,
    upstream::Place,
};
use crate::{
    protocol::{Uid, router::REPORT_PERIOD},
    support::kubernetes::Key,
};

/// A watched kind.
#[derive(Clone, Copy, PartialEq)]
pub enum Feed {
    Routes,
    Records,
}

pub struct Directory {
    pub table: RwLock<Table>,
    pub outbox: Arc<Outbox>,
    pub peers: Peers,
    pub keyring: Keyring,
    pub queue_limit: usize,
    backends: RwLock<Backends>,
    /// Per feed, the UID and generation of each object.
    known: Mutex<[HashMap<Key, (Uid, i64)>; 2]>,
    listed: watch::Sender<[bool; 2]>,
}

#[derive(Default)]
struct Backends {
    by_name: HashMap<Key, Arc<Backend>>,
    by_uid: HashMap<Uid, Arc<Backend>>,
}

impl Directory {
    pub fn new(own: Uid, queue_limit: usize) -> Self {
        let (table, outbox, keyring, backends, known, listed) = Default::default();
        Self {
            table,
            outbox,
            peers: Peers::new(own),
            keyring,
            queue_limit,
            backends,
            known,
            listed,
        }
    }

    pub fn by_name(&self, function: &Key) -> Option<Arc<Backend>> {
        self.backends.read().by_name.get(function).cloned()
    }

    pub fn by_uid(&self, function: &str) -> Option<Arc<Backend>> {
        self.backends.read().by_uid.get(function).cloned()
    }

    pub fn each_backend(&self, mut visit: impl FnMut(&Key, &Arc<Backend>)) {
        self.backends
            .read()
            .by_name
            .iter()
            .for_each(|(key, backend)| visit(key, backend));
    }

    pub fn set_function(
        &self,
        key: &Key,
        uid: Uid,
        settings: Settings,
        limits: Limits,
        serving: &[(Uid, Place)],
    ) {
        let settings = Arc::new(settings);
        if let Some(backend) = self.by_name(key).filter(|backend| backend.uid == uid) {
            return backend.configure(settings, limits, serving);
        }
        self.remove_function(key);
        let backend = Arc::new(Backend::new(
            uid.clone(),
            settings.clone(),
            self.outbox.clone(),
        ));
        backend.configure(settings, limits, serving);
        let mut backends = self.backends.write();
        backends.by_name.insert(key.clone(), backend.clone());
        backends.by_uid.insert(uid, backend);
    }

    pub fn remove_function(&self, key: &Key) {
        let mut backends = self.backends.write();
        let Some(backend) = backends.by_name.remove(key) else {
            return;
        };
        backends.by_uid.remove(&backend.uid);
        drop(backends);
        backend.update(Gate::close_all);
        backend.refuse(&Failure::Unavailable("FunctionNotFound".into()));
    }

    /// Notes what the tables now hold of an object, for the operator's Ready conditions. Call it after changing them.
    pub fn note(&self, feed: Feed, key: &Key, now: Option<(Uid, i64)>) {
        let known = &mut self.known.lock()[feed as usize];
        let before = match &now {
            Some(now) => known.insert(key.clone(), now.clone()),
            None => known.remove(key),
        };
        if before != now {
            if let Some((gone, _)) = before
                .as_ref()
                .filter(|(old, _)| now.as_ref().is_none_or(|(new, _)| new != old))
            {
                self.keyring.set(gone.clone(), None);
            }
            self.outbox
                .learn(before.map(|(uid, _)| (uid, 0)).into_iter().chain(now));
        }
    }

    pub fn knows(&self, feed: Feed, key: &Key, version: &(Uid, i64)) -> bool {
        self.known.lock()[feed as usize].get(key) == Some(version)
    }

    pub fn keys(&self, feed: Feed) -> Vec<Key> {
        self.known.lock()[feed as usize].keys().cloned().collect()
    }

    /// Has the outbox tell a new operator everything.
    pub fn retell(&self) {
        self.outbox
            .learn(self.known.lock().iter().flat_map(HashMap::values).cloned());
    }

    pub fn mark_listed(&self, feed: Feed) {
        self.listed
            .send_modify(|listed| listed[feed as usize] = true);
    }

    pub fn is_synced(&self) -> bool {
        *self.listed.borrow() == [true; 2]
    }

    pub async fn synced(&self) {
        let _ = self
            .listed
            .subscribe()
            .wait_for(|listed| *listed == [true; 2])
            .await;
    }

    /// Closing idle connections is also what lets a deleted pod see that it has drained.
    pub async fn sweep_connections(self: Arc<Self>) {
        loop {
            tokio::time::sleep(REPORT_PERIOD).await;
            self.peers.close_idle();
            self.each_backend(|_, backend| {
                backend.inspect(|gate| gate.pods().for_each(|pod| pod.close_idle()))
            });
        }
    }
}
