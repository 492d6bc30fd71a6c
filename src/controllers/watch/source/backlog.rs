//! Events that have failed and wait to be tried again. Each object has a queue of its own, so its
//! events stay in order and hold up no other object's.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use bytes::Bytes;
use tokio::time::Instant;

use crate::{
    api::watch_trigger::{EventType, WatchedEvent},
    support::Backoff,
};

/// The checkpoint lists them all. At this many the watch is read no further.
const MAX_EVENTS: usize = 1000;
/// Past this many events of one object, or this many bytes in all, only an object's newest state is
/// delivered.
const MAX_EVENTS_EACH: usize = 100;
const MAX_BYTES: usize = 8 << 20;
/// The same once an event has failed for this long, since the function may never take that state.
const PATIENCE: Duration = Duration::from_secs(3600);
/// An event gets here after its first, quick tries, so these pauses are longer than a call's.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct Change {
    pub event: WatchedEvent,
    /// The object as it was. Without it, the object is delivered as it is by then.
    pub body: Option<Bytes>,
}

impl Change {
    pub fn version(&self) -> u64 {
        self.event.resource_version.parse().unwrap_or(0)
    }
}

struct Queue {
    changes: VecDeque<Change>,
    failing_since: Instant,
    due: Instant,
    backoff: Backoff,
}

impl Queue {
    fn new(now: Instant) -> Self {
        let mut backoff = Backoff::new(FIRST_PAUSE, LONGEST_PAUSE);
        Self {
            changes: VecDeque::new(),
            failing_since: now,
            due: now + backoff.next(),
            backoff,
        }
    }

    /// Forgets the bodies, and with them the changes that would then deliver the same again.
    fn condense(&mut self) {
        let mut kept = VecDeque::<Change>::new();
        for Change { event, .. } in self.changes.drain(..) {
            let is_covered = kept.back().is_some_and(|last| {
                last.event.uid == event.uid && last.event.type_ != EventType::Deleted
            });
            if event.type_ != EventType::Modified || !is_covered {
                kept.push_back(Change { event, body: None });
            }
        }
        self.changes = kept;
    }
}

/// By the object's name.
#[derive(Default)]
pub struct Backlog(BTreeMap<String, Queue>);

impl Backlog {
    pub fn restore(events: Vec<WatchedEvent>, now: Instant) -> Self {
        let mut backlog = Self::default();
        for event in events {
            backlog.hold(Change { event, body: None }, now);
        }
        backlog
    }

    fn changes(&self) -> impl Iterator<Item = &Change> {
        self.0.values().flat_map(|queue| &queue.changes)
    }

    pub fn events(&self) -> Vec<WatchedEvent> {
        self.changes().map(|change| change.event.clone()).collect()
    }

    pub fn is_full(&self) -> bool {
        self.changes().count() >= MAX_EVENTS
    }

    pub fn holds(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn hold(&mut self, change: Change, now: Instant) {
        let bytes: usize = self
            .changes()
            .chain([&change])
            .filter_map(|it| it.body.as_ref())
            .map(Bytes::len)
            .sum();
        let queue = self
            .0
            .entry(change.event.name.clone())
            .or_insert_with(|| Queue::new(now));
        queue.changes.push_back(change);
        if bytes > MAX_BYTES || queue.changes.len() > MAX_EVENTS_EACH {
            queue.condense();
        }
    }

    /// The change to try next, and when.
    pub fn next(&self) -> Option<(Instant, &Change)> {
        let queue = self.0.values().min_by_key(|queue| queue.due)?;
        Some((queue.due, queue.changes.front()?))
    }

    pub fn failed(&mut self, name: &str, now: Instant) {
        let Some(queue) = self.0.get_mut(name) else {
            return;
        };
        queue.due = now + queue.backoff.next();
        let is_outdated = queue.changes.len() > 1;
        if is_outdated && now >= queue.failing_since + PATIENCE {
            queue.condense();
        }
    }

    /// The first of this object's changes is done with, and has told the function of it up to
    /// `version`.
    pub fn settled(&mut self, name: &str, version: u64, now: Instant) {
        let Some(mut queue) = self.0.remove(name) else {
            return;
        };
        let Some(first) = queue.changes.pop_front() else {
            return;
        };
        queue
            .changes
            .retain(|later| later.event.uid != first.event.uid || later.version() > version);
        if !queue.changes.is_empty() {
            self.0.insert(
                name.to_owned(),
                Queue {
                    changes: queue.changes,
                    due: now,
                    ..Queue::new(now)
                },
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use EventType::{Added, Deleted, Modified};

    use super::*;

    fn change(type_: EventType, name: &str, version: u64) -> Change {
        let event = WatchedEvent {
            type_,
            name: name.into(),
            uid: name.into(),
            resource_version: version.to_string(),
        };
        Change {
            event,
            body: Some("body".into()),
        }
    }

    fn types(backlog: &Backlog) -> Vec<EventType> {
        backlog.events().iter().map(|event| event.type_).collect()
    }

    #[test]
    fn every_event_is_delivered_in_its_objects_order_beside_one_that_always_fails() {
        for seed in 0..50 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut backlog = Backlog::default();
            let mut now = Instant::now();
            let mut sent = BTreeMap::<String, Vec<u64>>::new();
            let mut delivered = sent.clone();
            backlog.hold(change(Added, "poison", 1), now);
            for version in 2..400 {
                if version < 60 && rng.bool() {
                    let name = rng.choice(["a", "b", "c"]).unwrap();
                    backlog.hold(change(Modified, name, version), now);
                    sent.entry(name.into()).or_default().push(version);
                }
                let (due, next) = backlog.next().unwrap();
                let name = next.event.name.clone();
                let at = next.version();
                now = now.max(due);
                if name == "poison" || rng.u32(..3) == 0 {
                    backlog.failed(&name, now);
                } else {
                    backlog.settled(&name, at, now);
                    delivered.entry(name).or_default().push(at);
                }
                if seed % 2 == 1 && version % 25 == 0 {
                    backlog = Backlog::restore(backlog.events(), now);
                }
            }
            assert_eq!(delivered, sent, "seed {seed}");
            assert_eq!(types(&backlog), [Added], "seed {seed}");
        }
    }

    #[test]
    fn a_state_that_fails_for_an_hour_gives_way_to_the_newest_and_no_deletion_is_lost() {
        let mut backlog = Backlog::default();
        let now = Instant::now();
        for (version, type_) in (1..).zip([Added, Modified, Modified, Deleted]) {
            backlog.hold(change(type_, "a", version), now);
        }
        backlog.failed("a", now + PATIENCE / 2);
        assert_eq!(types(&backlog).len(), 4);
        backlog.failed("a", now + PATIENCE);
        assert_eq!(types(&backlog), [Added, Deleted]);
        assert_eq!(backlog.next().unwrap().1.body, None);
    }

    #[test]
    fn one_busy_object_does_not_fill_it_and_many_objects_do() {
        let mut backlog = Backlog::default();
        let now = Instant::now();
        for version in 0..2000 {
            backlog.hold(change(Modified, "busy", version), now);
        }
        assert!(backlog.events().len() <= MAX_EVENTS_EACH);
        // It has been delivered as it now is, so the changes before that are not.
        backlog.settled("busy", 1998, now);
        assert_eq!(backlog.events(), [change(Modified, "busy", 1999).event]);
        for index in 1..MAX_EVENTS {
            assert!(!backlog.is_full());
            backlog.hold(change(Added, &index.to_string(), 1), now);
        }
        assert!(backlog.is_full());
    }
}
