//! All that the router knows: routes, names, functions, and which generation of each.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock, Weak, atomic::AtomicBool},
};

use parking_lot::{Mutex, RwLock};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout_at},
};

use super::{
    auth::Keyring,
    backend::{Backend, Stirred},
    failure::Failure,
    gate::{Gate, Limits},
    kept_logs::KeptLogs,
    names::Names,
    outbox::Outbox,
    peers::Peers,
    questions::Questions,
    settings::Settings,
    silence,
    table::Table,
    tallies::Tallies,
    upstream::Place,
};
use crate::{
    api::{reason::Reason, target::workflow_of},
    protocol::{Uid, router::REPORT_PERIOD},
    support::kubernetes::Key,
};

/// A watched kind.
#[derive(Clone, Copy, PartialEq)]
pub enum Feed {
    Routes,
    Records,
    Aliases,
    Releases,
}

const FEEDS: usize = 4;

pub struct Directory {
    pub table: RwLock<Table>,
    pub names: RwLock<Names>,
    pub outbox: Arc<Outbox>,
    pub peers: Peers,
    pub keyring: Keyring,
    pub kept_logs: KeptLogs,
    pub tallies: Tallies,
    pub questions: Questions,
    pub queue_limit: usize,
    /// Until the operator has been told.
    pub wants_durable: AtomicBool,
    /// The router's own, if its node has one.
    pub zone: OnceLock<String>,
    backends: RwLock<Backends>,
    stirred: Arc<Stirred>,
    /// Wakes the calls that wait for a record or a name.
    function_added: Notify,
    /// Per feed, the UID and generation of each object.
    known: Mutex<[HashMap<Key, (Uid, i64)>; FEEDS]>,
    listed: watch::Sender<[bool; FEEDS]>,
}

#[derive(Default)]
struct Backends {
    by_name: HashMap<Key, Arc<Backend>>,
    by_uid: HashMap<Uid, Arc<Backend>>,
}

impl Directory {
    pub fn new(own: Uid, queue_limit: usize) -> Self {
        Self {
            table: RwLock::default(),
            names: RwLock::default(),
            outbox: Arc::default(),
            peers: Peers::new(own),
            keyring: Keyring::default(),
            kept_logs: KeptLogs::default(),
            tallies: Tallies::default(),
            questions: Questions::default(),
            queue_limit,
            wants_durable: false.into(),
            zone: OnceLock::new(),
            backends: RwLock::default(),
            stirred: Arc::default(),
            function_added: Notify::new(),
            known: Mutex::default(),
            listed: watch::Sender::default(),
        }
    }

    pub fn by_name(&self, function: &Key) -> Option<Arc<Backend>> {
        self.backends.read().by_name.get(function).cloned()
    }

    /// Looks again whenever a record or a name has come, until it finds something or the deadline
    /// has passed.
    pub async fn wait_for<T>(&self, deadline: Instant, look: impl Fn() -> Option<T>) -> Option<T> {
        loop {
            // Made before looking, so that one that comes in between still wakes this call.
            let added = self.function_added.notified();
            let found = look();
            if found.is_some() || Instant::now() >= deadline {
                return found;
            }
            timeout_at(deadline, added).await.ok()?;
        }
    }

    pub fn change_names(&self, change: impl FnOnce(&mut Names)) {
        change(&mut self.names.write());
        self.function_added.notify_waiters();
    }

    /// Whether a caller can name this function, alias or version. Only the durable role knows which
    /// workflows there are.
    pub fn has_target(&self, target: &Key) -> bool {
        self.by_name(target).is_some()
            || workflow_of(&target.name).is_some()
            || self.names.read().binding(target).is_some()
    }

    pub fn by_uid(&self, function: &str) -> Option<Arc<Backend>> {
        self.backends.read().by_uid.get(function).cloned()
    }

    pub fn each_backend(&self, visit: impl FnMut(&Arc<Backend>)) {
        self.backends.read().by_name.values().for_each(visit);
    }

    /// Visits the functions that have pods, calls or anything to report.
    pub fn each_stirred(&self, visit: impl FnMut(&Arc<Backend>)) {
        let stirred = Vec::from_iter(self.stirred.lock().iter().filter_map(Weak::upgrade));
        stirred.iter().for_each(visit);
    }

    /// The list is not locked meanwhile, since a backend locks it under its own lock.
    fn forget_those_at_rest(&self) {
        let stirred = self.stirred.lock().clone();
        let has_settled = |it: &Weak<Backend>| it.upgrade().is_none_or(|it| it.comes_to_rest());
        let mut settled = Vec::from_iter(stirred.iter().map(has_settled)).into_iter();
        // Others only add to its end.
        self.stirred.lock().retain(|_| settled.next() != Some(true));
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
        if let Some(backend) = self.by_name(key)
            && backend.uid == uid
        {
            return backend.configure(settings, limits, serving);
        }
        self.remove_function(key);
        let backend = Arc::new(Backend::new(
            uid.clone(),
            settings.clone(),
            self.outbox.clone(),
            self.stirred.clone(),
        ));
        backend.configure(settings, limits, serving);
        let mut backends = self.backends.write();
        backends.by_name.insert(key.clone(), backend.clone());
        backends.by_uid.insert(uid, backend);
        drop(backends);
        self.function_added.notify_waiters();
    }

    pub fn remove_function(&self, key: &Key) {
        let mut backends = self.backends.write();
        let Some(backend) = backends.by_name.remove(key) else {
            return;
        };
        backends.by_uid.remove(&backend.uid);
        drop(backends);
        backend.update(Gate::close_all);
        backend.refuse(&Failure::Unavailable(Reason::FunctionNotFound.into()));
    }

    /// Notes what the tables now hold of an object, for the operator's Ready conditions. Call it
    /// after changing them.
    pub fn note(&self, feed: Feed, key: &Key, now: Option<(Uid, i64)>) {
        let known = &mut self.known.lock()[feed as usize];
        let before = match &now {
            Some(now) => known.insert(key.clone(), now.clone()),
            None => known.remove(key),
        };
        if before == now {
            return;
        }
        if let Some((old, _)) = before {
            let is_gone = now.as_ref().is_none_or(|(new, _)| *new != old);
            if is_gone {
                self.keyring.set(old.clone(), None);
                self.outbox.learn([(old, 0)]);
            }
        }
        if let Some(now) = now {
            self.outbox.learn([now]);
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
        *self.listed.borrow() == [true; FEEDS]
    }

    pub async fn synced(&self) {
        let mut listed = self.listed.subscribe();
        // This cannot fail, as `self` holds the sender.
        let _ = listed.wait_for(|listed| *listed == [true; FEEDS]).await;
    }

    /// Closing idle connections is also what lets a deleted pod see that it has drained.
    pub async fn sweep_connections(self: Arc<Self>) {
        loop {
            tokio::time::sleep(REPORT_PERIOD).await;
            self.peers.close_idle();
            self.forget_those_at_rest();
            self.each_stirred(|backend| {
                backend.update(Gate::review_loans);
                backend.inspect(|gate| {
                    gate.close_unused_room();
                    for pod in gate.pods() {
                        pod.close_idle();
                    }
                    for pod in gate.busy_pods() {
                        silence::check(backend, pod, &self.outbox);
                    }
                })
            });
        }
    }
}
