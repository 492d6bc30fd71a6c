//! The orders that one controller has given to its triggers' sources, and what has come of them.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::api::ObjectMeta;
use parking_lot::Mutex;

use super::metrics::{TriggerKind, TriggerMetrics};
use crate::{
    engine::{Cache, Delta, Target, Waker},
    protocol::trigger::Progress,
    support::{
        clock::{Clock, age},
        kubernetes::{Key, Watched, uid},
    },
};

/// How long a consumer may be unheard before it counts as gone. One that works reconnects to a new
/// leader sooner.
pub const SILENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct Run {
    /// When its order was given.
    pub given: Timestamp,
    /// When its source last reported.
    pub heard: Option<Timestamp>,
    pub progress: Progress,
}

impl Run {
    pub fn is_silent(&self, now: Timestamp) -> bool {
        self.heard.is_none_or(|heard| age(heard, now) >= SILENCE)
    }
}

struct Entry<Work> {
    trigger: Key,
    run: Run,
    work: Work,
}

/// `Work` is what carries out an order. Dropping it ends the run.
pub struct Runs<K: Watched, Work> {
    kind: TriggerKind,
    triggers: Cache<K>,
    clock: Clock,
    metrics: TriggerMetrics,
    wake: Waker,
    /// By the trigger's UID.
    entries: Mutex<HashMap<String, Entry<Work>>>,
}

impl<K: Watched, Work: Send + 'static> Runs<K, Work> {
    /// A trigger is woken when its run starts or has news, and its run ends when it is deleted.
    pub fn new(
        kind: TriggerKind,
        triggers: &Cache<K>,
        clock: &Clock,
        metrics: &TriggerMetrics,
        wake: &Waker,
    ) -> Arc<Self> {
        let runs = Arc::new(Self {
            kind,
            triggers: triggers.clone(),
            clock: clock.clone(),
            metrics: metrics.clone(),
            wake: wake.clone(),
            entries: Mutex::default(),
        });
        let weak = Arc::downgrade(&runs);
        triggers.on_change(move |delta| {
            if let Some(runs) = weak.upgrade() {
                runs.halt_deleted(delta);
            }
        });
        runs
    }

    pub fn current(&self, trigger: &ObjectMeta) -> Option<Run> {
        let entries = self.entries.lock();
        Some(entries.get(uid(trigger))?.run.clone())
    }

    /// The run that has this id, if it has been started.
    pub fn get(&self, trigger: &ObjectMeta, id: &str) -> Option<Run> {
        self.current(trigger).filter(|run| run.progress.id == id)
    }

    /// Looks at the name and the work of the trigger with this UID.
    pub fn inspect<T>(&self, trigger: &str, look: impl FnOnce(&Key, &Work) -> T) -> Option<T> {
        let entries = self.entries.lock();
        let entry = entries.get(trigger)?;
        Some(look(&entry.trigger, &entry.work))
    }

    /// Replaces the trigger's work with what `begin` makes of it. Its progress is kept while the id
    /// stays the same.
    pub fn start(&self, trigger: &Target, id: &str, begin: impl FnOnce(Option<Work>) -> Work) {
        let mut entries = self.entries.lock();
        // Under the lock, so that a deletion either is seen here or finds this entry.
        let cached = self.triggers.get(&trigger.key);
        if !is_live(cached.as_deref(), &trigger.uid) {
            return;
        }
        let previous = entries.remove(&trigger.uid);
        let run = match &previous {
            Some(previous) if previous.run.progress.id == id => previous.run.clone(),
            _ => Run {
                given: self.clock.now(),
                heard: None,
                progress: Progress {
                    id: id.to_owned(),
                    ..Default::default()
                },
            },
        };
        let entry = Entry {
            trigger: trigger.key.clone(),
            run,
            work: begin(previous.map(|previous| previous.work)),
        };
        entries.insert(trigger.uid.clone(), entry);
        self.wake.key(trigger.key.clone());
    }

    /// Ends the run of the trigger with this UID.
    pub fn halt(&self, trigger: &str) {
        let mut entries = self.entries.lock();
        if let Some(entry) = entries.remove(trigger) {
            self.metrics.forget(self.kind, &entry.trigger);
        }
    }

    /// Takes what the source of the trigger with this UID says.
    pub fn report(&self, trigger: &str, mut progress: Progress) {
        let mut entries = self.entries.lock();
        let Some(Entry { trigger, run, .. }) = entries.get_mut(trigger) else {
            return;
        };
        self.metrics.count(self.kind, trigger, &progress);
        if run.progress.id != progress.id {
            return;
        }
        progress.succeeded = 0;
        progress.failed = 0;
        let now = self.clock.now();
        let is_news = run.is_silent(now) || run.progress != progress;
        run.heard = Some(now);
        run.progress = progress;
        if is_news {
            self.wake.key(trigger.clone());
        }
    }

    fn halt_deleted(&self, delta: &Delta<K>) {
        for trigger in delta.both() {
            let uid = uid(trigger.meta());
            if !is_live(delta.new.as_deref(), uid) {
                self.halt(uid);
            }
        }
    }
}

fn is_live<K: Watched>(trigger: Option<&K>, wanted: &str) -> bool {
    trigger.is_some_and(|it| uid(it.meta()) == wanted && it.meta().deletion_timestamp.is_none())
}
