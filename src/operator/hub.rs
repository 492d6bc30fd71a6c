//! The edge around the ledger: the clock, the connected peers, and the waking of state machines.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{Stream, StreamExt, stream};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};

use super::{
    action::MachineId,
    ledger::{Effect, Ledger},
    metrics::Metrics,
    trigger::runner::Runner,
    world::World,
};
use crate::{
    protocol::{Uid, fetcher::ToFetcher, router::ToRouter},
    support::kubernetes::Key,
};

/// How long the bookkeeping of a cold start is held back. Its API writes and the pool's refill would otherwise
/// compete for the CPU with the call itself.
const AFTER_THE_CALL: Duration = Duration::from_millis(30);

/// The senders of connected peers, by pod UID. A peer whose sender is dropped is disconnected.
pub type Peers<Message> = Mutex<HashMap<Uid, mpsc::Sender<Message>>>;

pub struct Hub {
    pub world: World,
    pub metrics: Metrics,
    pub routers: Peers<ToRouter>,
    pub fetchers: Peers<ToFetcher>,
    pub runner: Runner,
    alarms: Mutex<HashMap<MachineId, Arc<Alarm>>>,
    clock: Box<dyn Fn() -> Timestamp + Send + Sync>,
    /// When its right to act ends, unless it renews the Lease.
    term: Mutex<Option<tokio::time::Instant>>,
}

#[derive(Default)]
struct Alarm {
    due: Mutex<HashSet<Key>>,
    bell: Notify,
}

impl Alarm {
    fn ring(&self, key: Key) {
        self.due.lock().insert(key);
        self.bell.notify_one();
    }
}

impl Hub {
    /// Its clock never jumps: a corrected wall clock must not make every pod idle.
    pub fn new(world: World) -> prometheus::Result<Self> {
        let (then, started) = (Timestamp::now(), Instant::now());
        Self::with_clock(world, move || {
            then.saturating_add(started.elapsed()).unwrap_or(then)
        })
    }

    pub fn with_clock(
        world: World,
        clock: impl Fn() -> Timestamp + Send + Sync + 'static,
    ) -> prometheus::Result<Self> {
        let (routers, fetchers, runner, alarms, term) = Default::default();
        Ok(Self {
            world,
            metrics: Metrics::new()?,
            routers,
            fetchers,
            runner,
            alarms,
            clock: Box::new(clock),
            term,
        })
    }

    pub fn now(&self) -> Timestamp {
        (self.clock)()
    }

    pub fn lead_until(&self, until: tokio::time::Instant) {
        *self.term.lock() = Some(until);
    }

    /// Checked before every write and message, because a process that was paused wakes up believing that it leads.
    pub fn leads(&self) -> bool {
        self.term
            .lock()
            .is_some_and(|until| tokio::time::Instant::now() < until)
    }

    /// A machine that is not running, as on a standby, looks at everything when it starts.
    pub fn wake(&self, machine: MachineId, key: Key) {
        if let Some(alarm) = self.alarms.lock().get(&machine) {
            alarm.ring(key);
        }
    }

    pub fn wakes(&self, machine: MachineId) -> impl Stream<Item = Key> + Send + use<> {
        let alarm = self.alarms.lock().entry(machine).or_default().clone();
        let batches = stream::unfold(alarm, |alarm| async {
            alarm.bell.notified().await;
            let due = std::mem::take(&mut *alarm.due.lock());
            Some((stream::iter(due), alarm))
        });
        batches.flatten()
    }

    /// Changes the ledger and carries out what follows. Messages are queued under its lock, so they keep its order.
    pub fn apply<T>(&self, change: impl FnOnce(&mut Ledger, Timestamp) -> T) -> T {
        let mut ledger = self.world.ledger.lock();
        let result = change(&mut ledger, self.now());
        for effect in ledger.take_effects().into_iter().filter(|_| self.leads()) {
            match effect {
                Effect::Assign(pod, assignment) => {
                    send(&self.fetchers, Some(&pod), &ToFetcher::Assign(assignment))
                }
                Effect::Tell(router, message) => send(&self.routers, router.as_ref(), &message),
                Effect::Wake(machine, key) => self.wake(machine, key),
                // The simulation has no runtime, and keeps its own time.
                Effect::WakeSoon(machine, key)
                    if tokio::runtime::Handle::try_current().is_err() =>
                {
                    self.wake(machine, key)
                }
                Effect::WakeSoon(machine, key) => {
                    if let Some(alarm) = self.alarms.lock().get(&machine).cloned() {
                        tokio::spawn(async move {
                            tokio::time::sleep(AFTER_THE_CALL).await;
                            alarm.ring(key);
                        });
                    }
                }
                Effect::Loaded { function, stages } => self.metrics.cold_start(&function, stages),
                Effect::BackgroundWorkCut(function) => {
                    tracing::warn!(%function, "a pod ended before the work that its calls had left running");
                    self.metrics.background_work_cut(&function);
                }
            }
        }
        result
    }

    pub fn step_down(&self) {
        *self.term.lock() = None;
        self.routers.lock().clear();
        self.fetchers.lock().clear();
    }
}

/// Sends to one peer or to all. One that has fallen a whole queue behind is dropped, and catches up by reconnecting.
fn send<Message: Clone>(peers: &Peers<Message>, only: Option<&Uid>, message: &Message) {
    let mut peers = peers.lock();
    match only {
        Some(peer)
            if peers
                .get(peer)
                .is_some_and(|to| to.try_send(message.clone()).is_err()) =>
        {
            drop(peers.remove(peer))
        }
        Some(_) => {}
        None => peers.retain(|_, to| to.try_send(message.clone()).is_ok()),
    }
}
