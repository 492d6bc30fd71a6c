//! The task that notes what happens to functions, and answers questions about it.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use tokio::sync::{Mutex, mpsc};

use super::{
    figures::Book,
    groups::{self, Groups},
    inbox::{Inbox, Note},
};
use crate::{
    api::{Function, FunctionServiceRecord, reason::Reason, record::Failure},
    engine::{Cache, Delta},
    protocol::{
        history::{Counted, Exception, Question},
        router::ToRouter,
    },
    queries::{Shared, versions::Versions, watched},
    scheduler::{Event, Scheduler},
    support::{clock::age, kubernetes::Key},
};

/// Pods' time is counted this often, and at each change.
const TICK: Duration = Duration::from_secs(10);

pub struct Keeper {
    pub inbox: Inbox,
    notes: Mutex<mpsc::Receiver<Box<Note>>>,
    functions: Cache<Function>,
    records: Cache<FunctionServiceRecord>,
    versions: Versions,
    scheduler: Scheduler,
}

/// The pods of one record.
struct Running {
    function: Key,
    version: String,
    pods: usize,
    counted_until: Timestamp,
}

impl Running {
    fn count(&mut self, book: &mut Book, now: Timestamp) {
        let seconds = age(self.counted_until, now).as_secs_f64() * self.pods as f64;
        book.slot(&self.function, &self.version, now).pod_seconds += seconds;
        self.counted_until = now;
    }
}

struct Kept {
    book: Book,
    groups: Groups,
    /// By record, for those that have pods.
    running: HashMap<Key, Running>,
}

fn pods(record: Option<&FunctionServiceRecord>) -> usize {
    record
        .and_then(|it| it.status.as_ref())
        .map_or(0, |it| it.endpoints.len())
}

/// A pod that is retired for a call that it never answered is already counted, as that call's timeout.
fn failures(record: &FunctionServiceRecord) -> impl Iterator<Item = &Failure> {
    let all = record.status.iter().flat_map(|it| &it.failures);
    all.filter(|it| it.reason != Reason::Unresponsive)
}

fn record_changed(inbox: &Inbox, delta: &Delta<FunctionServiceRecord>) {
    let (old, new) = (delta.old.as_deref(), delta.new.as_deref());
    if pods(old) != pods(new) {
        inbox.tell(Note::PodsChanged(delta.key.clone()));
    }
    let Some((old, new)) = old.zip(new) else {
        return;
    };
    for failure in failures(new) {
        if !failures(old).any(|it| it == failure) {
            inbox.tell(Note::PodFailed(delta.key.clone(), failure.clone()));
        }
    }
}

impl Keeper {
    pub fn new(shared: &Shared) -> Self {
        let (inbox, notes) = Inbox::new(shared.term.clone());
        let keeper = Self {
            inbox,
            notes: notes.into(),
            functions: watched::functions(&shared.caches),
            records: watched::records(&shared.caches),
            versions: Versions::new(&shared.caches),
            scheduler: shared.scheduler.clone(),
        };
        let inbox = keeper.inbox.clone();
        keeper
            .records
            .on_change(move |delta| record_changed(&inbox, delta));
        let inbox = keeper.inbox.clone();
        keeper.functions.on_change(move |delta| {
            if delta.gone.is_some() {
                inbox.tell(Note::Deleted(delta.key.clone()));
            }
        });
        let inbox = keeper.inbox.clone();
        shared.scheduler.events().subscribe(move |event| {
            if let Event::Loaded {
                function,
                stages: Some(stages),
            } = event
            {
                inbox.tell(Note::Started(function.clone(), stages.kind));
            }
        });
        keeper
    }

    /// For the leader. Never returns.
    pub async fn run(&self) {
        let mut notes = self.notes.lock().await;
        let now = Timestamp::now();
        let mut kept = Kept {
            book: Book::new(now),
            groups: Groups::default(),
            running: HashMap::new(),
        };
        for record in self.records.each() {
            let key = Key::of(&record.metadata);
            // A function that is broken must not look sound to a new leader's users.
            for failure in failures(&record) {
                let time = failure.time.as_ref().map_or(now, |it| it.0);
                self.group(
                    &mut kept,
                    &key,
                    &failure.revision,
                    groups::of_pod(failure),
                    time,
                );
            }
            self.count_pods(&mut kept, key, now);
        }
        let mut ticks = tokio::time::interval(TICK);
        loop {
            tokio::select! {
                Some(note) = notes.recv() => self.note(&mut kept, *note, Timestamp::now()),
                _ = ticks.tick() => self.tick(&mut kept, Timestamp::now()),
            }
        }
    }

    fn tick(&self, kept: &mut Kept, now: Timestamp) {
        for record in Vec::from_iter(kept.running.keys().cloned()) {
            self.count_pods(kept, record, now);
        }
        kept.book.tidy(now);
        kept.groups.expire(now);
    }

    fn exists(&self, function: &Key) -> bool {
        self.functions.uid_of(function).is_some()
    }

    fn count_pods(&self, kept: &mut Kept, key: Key, now: Timestamp) {
        if let Some(mut running) = kept.running.remove(&key)
            && self.exists(&running.function)
        {
            running.count(&mut kept.book, now);
        }
        if let Some(record) = self.records.get(&key)
            && let pods @ 1.. = pods(Some(&record))
        {
            let running = Running {
                function: record.function(),
                version: record.spec.version.clone(),
                pods,
                counted_until: now,
            };
            kept.running.insert(key, running);
        }
    }

    fn note(&self, kept: &mut Kept, note: Note, now: Timestamp) {
        match note {
            Note::Counted(all) => {
                for counted in all {
                    self.count_calls(kept, counted, now);
                }
            }
            Note::Raised {
                record,
                revision,
                exception,
            } => self.group(kept, &record, &revision, exception, now),
            Note::PodFailed(record, failure) => {
                self.group(
                    kept,
                    &record,
                    &failure.revision,
                    groups::of_pod(&failure),
                    now,
                );
            }
            Note::Started(record, kind) => {
                if let Some(record) = self.records.get(&record) {
                    kept.book
                        .slot(&record.function(), &record.spec.version, now)
                        .started(kind);
                }
            }
            Note::PodsChanged(record) => self.count_pods(kept, record, now),
            Note::Deleted(function) => {
                kept.book.forget(&function);
                kept.groups.forget(&function);
            }
            Note::Asked {
                router,
                id,
                namespace,
                question,
            } => {
                let json = answer(kept, &namespace, &question, now).unwrap_or_default();
                self.scheduler
                    .routers()
                    .send(Some(&router), &ToRouter::Answer { id, json });
            }
        }
    }

    fn count_calls(&self, kept: &mut Kept, counted: Counted, now: Timestamp) {
        let function = Key::new(&counted.namespace, &counted.function);
        if !self.exists(&function) {
            return;
        }
        kept.book
            .slot(&function, &counted.version, now)
            .tally
            .add(&counted.tally);
        if let Some(timeouts) = counted.timeouts {
            kept.groups.add(&function, &counted.version, timeouts, now);
        }
    }

    fn group(
        &self,
        kept: &mut Kept,
        record: &Key,
        revision: &str,
        exception: Exception,
        now: Timestamp,
    ) {
        if let Some((_, version)) = self.versions.running(record, revision)
            && let Some(record) = self.records.get(record)
        {
            kept.groups
                .add(&record.function(), &version, exception, now);
        }
    }
}

fn answer(
    kept: &Kept,
    namespace: &str,
    question: &Question,
    now: Timestamp,
) -> serde_json::Result<String> {
    match question {
        Question::Overview(span) => {
            serde_json::to_string(&kept.book.overview(namespace, *span, now))
        }
        Question::Detail(name, span) => {
            serde_json::to_string(&kept.book.detail(&Key::new(namespace, name), *span, now))
        }
        Question::Errors(name) => serde_json::to_string(kept.groups.of(&Key::new(namespace, name))),
    }
}
