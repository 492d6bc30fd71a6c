//! Runs any controller: steps the objects that are woken, carries out the actions, and backs off.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{FutureExt, Stream, StreamExt, future::BoxFuture, stream};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Resource, api::ObjectMeta, core::PartialObjectMeta};
use parking_lot::Mutex;
use tokio::{
    task::{JoinError, JoinSet},
    time::{Instant, sleep_until},
};

use super::{
    agenda::Agenda,
    cache::Cache,
    caches::Caches,
    controller::{Context, Controller},
    selection::Selection,
    step::{Action, Step, Write},
    waker::Waker,
    writer::Writer,
};
use crate::{
    api::{common::Problem, reason::Reason},
    support::{
        Backoff,
        clock::Clock,
        kubernetes::{Key, uid},
    },
};

/// Objects of one kind that are reconciled at once.
const CONCURRENCY: usize = 16;
/// A new leader looks at this many objects and then pauses, so that a function with a waiting call
/// need not queue behind thousands.
const SWEEP_BATCH: usize = 50;
const SWEEP_PAUSE: Duration = Duration::from_millis(5);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(15);
/// A step that asks for longer is simply run early.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// A [`Driver`] of any kind.
pub trait Running: Send + Sync {
    /// Returns only if something has ended that must not.
    fn run(self: Arc<Self>) -> BoxFuture<'static, anyhow::Result<()>>;

    fn refresh_metrics(&self);

    #[cfg(test)]
    fn name(&self) -> &'static str;

    #[cfg(test)]
    fn waker(&self) -> &Waker;

    #[cfg(test)]
    fn keys(&self) -> Vec<Key>;

    /// One turn of [`Self::run`]. Returns when the next is due.
    #[cfg(test)]
    fn reconcile_key(&self, key: &Key) -> BoxFuture<'_, Option<Duration>>;

    /// The writes that a step would ask for now.
    #[cfg(test)]
    fn pending_writes(&self, key: &Key) -> Vec<Write>;
}

/// The failed writes of one object.
struct Trouble {
    backoff: Backoff,
    /// With the generation for which it was refused.
    refusal: Option<(Option<i64>, Problem)>,
}

/// How a step's actions went.
#[derive(Default)]
struct Outcome {
    failed: bool,
    refusal: Option<Problem>,
}

pub struct Driver<C: Controller> {
    controller: Arc<C>,
    waker: Waker,
    writer: Writer,
    clock: Clock,
    namespaces: Cache<PartialObjectMeta<Namespace>>,
    /// By UID.
    troubles: Arc<Mutex<HashMap<String, Trouble>>>,
}

impl<C: Controller> Driver<C> {
    pub fn new(
        controller: Arc<C>,
        waker: Waker,
        caches: &Caches,
        writer: Writer,
        clock: Clock,
    ) -> Self {
        let troubles = Arc::new(Mutex::new(HashMap::new()));
        let known = troubles.clone();
        controller.objects().on_change(move |delta| {
            if let Some(gone) = &delta.gone {
                known.lock().remove(gone);
            }
        });
        waker.on(controller.objects(), |delta| [delta.key.clone()]);
        Self {
            controller,
            waker,
            writer,
            clock,
            namespaces: caches.metadata(Selection::cluster()),
            troubles,
        }
    }

    /// Returns only if a step has panicked.
    async fn drive(self: Arc<Self>) -> Result<(), JoinError> {
        // The waker keeps keys from here on, so none falls between it and the sweep.
        let mut woken = self.waker.stream().boxed();
        let mut unseen = sweep(self.controller.objects().all_keys()).boxed().fuse();
        let mut agenda = Agenda::default();
        let mut turns = JoinSet::new();
        loop {
            while turns.len() < CONCURRENCY
                && let Some(key) = agenda.begin(Instant::now())
            {
                let driver = self.clone();
                turns.spawn(async move { (driver.turn(&key).await, key) });
            }
            let has_room = turns.len() < CONCURRENCY;
            let next = agenda.next_time().filter(|_| has_room);
            tokio::select! {
                Some(ended) = turns.join_next() => {
                    let (again, key) = ended?;
                    agenda.end(key, again.map(|delay| Instant::now() + delay.min(LONGEST_WAIT)));
                }
                Some(key) = woken.next() => agenda.add(key, Instant::now()),
                Some(key) = unseen.next() => agenda.add(key, Instant::now()),
                () = sleep_until(next.unwrap_or_else(Instant::now)), if next.is_some() => {}
            }
        }
    }

    async fn turn(&self, key: &Key) -> Option<Duration> {
        let object = self.controller.objects().get(key)?;
        self.reconcile(&object).await
    }

    /// Returns when to look again if nothing changes.
    async fn reconcile(&self, object: &C::Object) -> Option<Duration> {
        let step = self.step(object)?;
        let outcome = self.perform(step.actions, object.meta()).await;
        self.writer.count_step(C::NAME, !outcome.failed);
        let retry = self.note(outcome, object.meta());
        step.again.into_iter().chain(retry).min()
    }

    /// `None` if the object or its namespace is being deleted, and so takes nothing new.
    fn step(&self, object: &C::Object) -> Option<Step<C::Effect>> {
        let meta = object.meta();
        let namespace = Key::new("", meta.namespace.as_deref().unwrap_or_default());
        let namespace = self.namespaces.get(&namespace);
        if is_deleted(meta) || namespace.is_some_and(|it| is_deleted(&it.metadata)) {
            return None;
        }
        let now = if C::WALL_CLOCK {
            self.clock.time_of_day()
        } else {
            self.clock.now()
        };
        let refusal = self.refusal(meta);
        Some(self.controller.step(object, &Context { now, refusal }))
    }

    fn refusal(&self, meta: &ObjectMeta) -> Option<Problem> {
        let troubles = self.troubles.lock();
        let (generation, problem) = troubles.get(uid(meta))?.refusal.as_ref()?;
        (*generation == meta.generation).then(|| problem.clone())
    }

    async fn perform(&self, actions: Vec<Action<C::Effect>>, meta: &ObjectMeta) -> Outcome {
        let mut outcome = Outcome::default();
        for action in actions {
            tracing::debug!(machine = C::NAME, ?action);
            let is_needed = !matches!(
                action,
                Action::Write(Write::Status { .. }) | Action::Optional(_)
            );
            let result = match action {
                Action::Write(write) | Action::Optional(write) => self.writer.write(write).await,
                Action::Effect(effect) => {
                    let performed = async { self.controller.perform(effect, &self.writer).await };
                    self.writer.as_leader(performed).await
                }
            };
            let Err(error) = result else { continue };
            outcome.failed = true;
            if let Some(kube::Error::Api(status)) = error.downcast_ref() {
                // The cache was behind, and the watch is about to say so.
                if matches!(status.code, 404 | 409) {
                    continue;
                }
                let is_refused = matches!(status.code, 400 | 403 | 413 | 422);
                if is_refused && is_needed && outcome.refusal.is_none() {
                    outcome.refusal = Some(Problem::new(Reason::Refused, &status.message));
                }
            }
            tracing::warn!(machine = C::NAME, object = %Key::of(meta), "{error}");
        }
        outcome
    }

    /// Returns when to try again, if something failed.
    fn note(&self, outcome: Outcome, meta: &ObjectMeta) -> Option<Duration> {
        // The first refusal's words are kept: ones that differ at each try would have the status
        // written for ever.
        let is_news = outcome.refusal.is_some() != self.refusal(meta).is_some();
        let mut troubles = self.troubles.lock();
        let mut retry = None;
        if outcome.failed {
            let trouble = troubles
                .entry(uid(meta).to_owned())
                .or_insert_with(|| Trouble {
                    backoff: Backoff::new(FIRST_RETRY, LONGEST_RETRY),
                    refusal: None,
                });
            if is_news {
                trouble.refusal = outcome.refusal.map(|problem| (meta.generation, problem));
            }
            retry = Some(trouble.backoff.next());
        } else {
            troubles.remove(uid(meta));
        }
        if is_news {
            self.waker.key(Key::of(meta));
        }
        retry
    }
}

fn is_deleted(meta: &ObjectMeta) -> bool {
    meta.deletion_timestamp.is_some()
}

fn sweep(keys: Vec<Key>) -> impl Stream<Item = Key> {
    stream::iter(keys).enumerate().then(async |(index, key)| {
        if index % SWEEP_BATCH == SWEEP_BATCH - 1 {
            tokio::time::sleep(SWEEP_PAUSE).await;
        }
        key
    })
}

impl<C: Controller> Running for Driver<C> {
    fn run(self: Arc<Self>) -> BoxFuture<'static, anyhow::Result<()>> {
        let background = self.controller.clone().run(self.writer.clone());
        async move {
            tokio::select! {
                result = self.drive() => result?,
                result = background => result?,
            }
            anyhow::bail!("the {} controller has stopped", C::NAME)
        }
        .boxed()
    }

    fn refresh_metrics(&self) {
        self.controller.refresh_metrics(self.clock.now());
    }

    #[cfg(test)]
    fn name(&self) -> &'static str {
        C::NAME
    }

    #[cfg(test)]
    fn waker(&self) -> &Waker {
        &self.waker
    }

    #[cfg(test)]
    fn keys(&self) -> Vec<Key> {
        self.controller.objects().all_keys()
    }

    #[cfg(test)]
    fn reconcile_key(&self, key: &Key) -> BoxFuture<'_, Option<Duration>> {
        let object = self.controller.objects().get(key);
        async move { self.reconcile(&*object?).await }.boxed()
    }

    #[cfg(test)]
    fn pending_writes(&self, key: &Key) -> Vec<Write> {
        let object = self.controller.objects().get(key);
        let step = object.and_then(|object| self.step(&object));
        let mut writes = Vec::new();
        for action in step.unwrap_or_default().actions {
            if let Action::Write(write) | Action::Optional(write) = action {
                writes.push(write);
            }
        }
        writes
    }
}
