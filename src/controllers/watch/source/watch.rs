//! Follows one watch, and keeps its checkpoint.

use std::{collections::HashMap, time::Duration};

use futures::TryStreamExt;
use http::Method;
use kube::api::{DynamicObject, ObjectMeta, WatchEvent};
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    backlog::{Backlog, Change},
    objects::{Objects, explain},
    roster::Roster,
};
use crate::{
    api::{
        common::Problem,
        reason::Reason,
        watch_trigger::{Checkpoint, EventType, WatchedEvent},
    },
    delivery::{Courier, Event, Policy, backoff, cloud_event::CloudEvent, headers},
    support::{
        clock::{Clock, stamp},
        kubernetes::{Key, uid, version},
    },
};

/// A checkpoint lists every object, so one for each of them would take quadratic time.
const CHECKPOINTS_PER_LISTING: usize = 200;
/// For a new event. One that still fails goes to the backlog.
const FIRST_TRIES: Policy = Policy {
    retries: 2,
    delays: None,
    at_least_once: true,
    give_up: None,
    keep_answer: false,
};
const LATER_TRY: Policy = Policy {
    retries: 0,
    ..FIRST_TRIES
};
/// The API server sends a bookmark every minute.
const SILENCE_LIMIT: Duration = Duration::from_secs(150);
/// The API server no longer has the changes since the version that was asked for.
const GONE: u16 = 410;

pub struct Watch {
    objects: Objects,
    /// Its objects and held events are in the next two fields.
    checkpoint: Checkpoint,
    /// `None` until it has been made from a listing, if the checkpoint had none.
    roster: Option<Roster>,
    backlog: Backlog,
    /// By UID: objects that were delivered at a version ahead of the checkpoint. Their older events
    /// are left out.
    ahead: HashMap<String, u64>,
    courier: Courier,
    clock: Clock,
    /// The trigger, if its calls are CloudEvents.
    pub described_as: Option<Key>,
}

fn event(type_: EventType, meta: &ObjectMeta) -> WatchedEvent {
    let resource_version = version(meta).to_string();
    WatchedEvent {
        type_,
        name: Key::of(meta).name,
        uid: uid(meta).to_owned(),
        resource_version,
    }
}

impl Watch {
    pub fn new(
        objects: Objects,
        mut checkpoint: Checkpoint,
        courier: Courier,
        clock: Clock,
    ) -> Self {
        let roster = checkpoint
            .objects
            .take()
            .map(|saved| Roster::restore(&saved));
        let backlog = Backlog::restore(std::mem::take(&mut checkpoint.held), Instant::now());
        Self {
            described_as: None,
            objects,
            checkpoint,
            roster,
            backlog,
            ahead: HashMap::new(),
            courier,
            clock,
        }
    }

    /// Never returns. If it is dropped and run again, it goes on from its checkpoint.
    pub async fn run(&mut self) {
        let mut behind = self.checkpoint.time.is_none();
        let mut backoff = backoff();
        loop {
            match self.resume(behind).await {
                Ok(()) => {
                    behind = false;
                    backoff.reset();
                    continue;
                }
                Err(kube::Error::Api(status)) if status.code == GONE => behind = true,
                Err(error) => self.fail(explain(&error)),
            }
            sleep(backoff.next()).await;
        }
    }

    async fn resume(&mut self, behind: bool) -> kube::Result<()> {
        if self.roster.is_none() {
            self.roster = Some(self.rebuild_roster().await?);
        }
        if behind {
            self.catch_up().await
        } else {
            self.follow().await
        }
    }

    fn fail(&self, cause: String) {
        self.courier
            .reporter
            .source(Err(Problem::new(Reason::WatchFailed, cause)));
    }

    fn seen(&self) -> u64 {
        self.checkpoint.resource_version.parse().unwrap_or(0)
    }

    /// Returns when the API server ends the watch.
    async fn follow(&mut self) -> kube::Result<()> {
        let mut events = self
            .objects
            .watch(&self.checkpoint.resource_version)
            .await?;
        self.courier.reporter.source(Ok(()));
        let mut heard = Instant::now();
        loop {
            let retry_at = self.backlog.next().map(|(due, _)| due);
            // The choice is random when both are ready, so neither starves the other.
            let next = tokio::select! {
                next = events.try_next() => next?,
                () = sleep_until(heard + SILENCE_LIMIT) => None,
                () = sleep_until(retry_at.unwrap_or(heard)), if retry_at.is_some() => {
                    self.retry().await?;
                    continue;
                }
            };
            match next {
                None => return Ok(()),
                Some(WatchEvent::Added(object)) => {
                    self.take_watched(EventType::Added, object).await?
                }
                Some(WatchEvent::Modified(object)) => {
                    self.take_watched(EventType::Modified, object).await?
                }
                Some(WatchEvent::Deleted(object)) => {
                    self.take_watched(EventType::Deleted, object).await?
                }
                Some(WatchEvent::Error(status)) => return Err(kube::Error::Api(status)),
                // Keeping these is what lets a quiet watch resume.
                Some(WatchEvent::Bookmark(mark)) => self.advance(mark.metadata.resource_version),
            }
            heard = Instant::now();
        }
    }

    async fn take_watched(&mut self, type_: EventType, object: DynamicObject) -> kube::Result<()> {
        let event = event(type_, &object.metadata);
        let reached = event.resource_version.clone();
        let created = object.metadata.creation_timestamp.clone();
        let body = Some(self.objects.body(object));
        self.take(Change { event, body }).await?;
        self.checkpoint.time = self.checkpoint.time.take().max(created);
        self.advance(reached);
        Ok(())
    }

    /// The objects that the checkpoint covers. One made in the checkpoint's own second may be added
    /// twice.
    async fn rebuild_roster(&self) -> kube::Result<Roster> {
        let mut roster = Roster::default();
        let (present, _) = self.objects.list().await?;
        for meta in present {
            if version(&meta) <= self.seen() || meta.creation_timestamp < self.checkpoint.time {
                roster.note(&event(EventType::Added, &meta));
            }
        }
        Ok(roster)
    }

    async fn catch_up(&mut self) -> kube::Result<()> {
        let began = Some(stamp(self.clock.time_of_day()));
        let (mut present, listed) = self.objects.list().await?;
        self.courier.reporter.source(Ok(()));
        present.sort_by_key(version);
        let roster = self.roster.get_or_insert_default();
        let deletions = roster.deletions(&present.iter().map(uid).collect(), &listed);
        let stride = 1 + (deletions.len() + present.len()) / CHECKPOINTS_PER_LISTING;
        for (index, event) in deletions.into_iter().enumerate() {
            self.take(Change { event, body: None }).await?;
            if index % stride == 0 {
                self.publish();
            }
        }
        let seen = self.seen();
        for (index, meta) in present.into_iter().enumerate() {
            let is_known = self
                .roster
                .as_ref()
                .is_some_and(|roster| roster.has(uid(&meta)));
            if is_known && version(&meta) <= seen {
                continue;
            }
            let type_ = if is_known {
                EventType::Modified
            } else {
                EventType::Added
            };
            self.take(Change {
                event: event(type_, &meta),
                body: None,
            })
            .await?;
            // Until the first listing is through, a successor goes on with it rather than watching
            // from here.
            if self.checkpoint.time.is_none() {
                self.checkpoint.resource_version = version(&meta).max(seen).to_string();
            }
            if index % stride == 0 {
                self.publish();
            }
        }
        self.checkpoint.time = self.checkpoint.time.take().max(began);
        self.advance(listed);
        Ok(())
    }

    fn advance(&mut self, resource_version: String) {
        self.checkpoint.resource_version = resource_version;
        let reached = self.seen();
        self.ahead.retain(|_, delivered| *delivered > reached);
        self.publish();
    }

    fn publish(&self) {
        let objects = self.roster.as_ref().and_then(Roster::save);
        let checkpoint = Checkpoint {
            objects,
            held: self.backlog.events(),
            ..self.checkpoint.clone()
        };
        self.courier
            .reporter
            .note(|progress| progress.checkpoint = Some(checkpoint));
    }

    /// Delivers a new change, or holds it.
    async fn take(&mut self, change: Change) -> kube::Result<()> {
        while self.backlog.is_full() {
            self.retry().await?;
        }
        let event = change.event.clone();
        let is_news = self
            .ahead
            .get(&event.uid)
            .is_none_or(|delivered| change.version() > *delivered);
        if is_news {
            // It may not overtake a held event of the same object.
            let must_wait = self.backlog.holds(&event.name);
            if must_wait || self.deliver(&change, FIRST_TRIES).await?.is_none() {
                self.backlog.hold(change, Instant::now());
            }
        }
        self.roster.get_or_insert_default().note(&event);
        Ok(())
    }

    /// Tries the held event that is due first, once it is.
    async fn retry(&mut self) -> kube::Result<()> {
        let Some((due, change)) = self.backlog.next() else {
            return Ok(());
        };
        let change = change.clone();
        sleep_until(due).await;
        match self.deliver(&change, LATER_TRY).await? {
            Some(version) => self
                .backlog
                .settled(&change.event.name, version, Instant::now()),
            None => self.backlog.failed(&change.event.name, Instant::now()),
        }
        self.publish();
        Ok(())
    }

    /// The version up to which the function now knows the object, or `None` if the call failed.
    async fn deliver(&mut self, change: &Change, policy: Policy) -> kube::Result<Option<u64>> {
        let Some((body, version)) = self.objects.content(change).await? else {
            return Ok(Some(change.version()));
        };
        let type_ = change.event.type_.as_str();
        let kind = self.objects.kind();
        let pairs = [
            ("content-type", "application/json"),
            ("x-kubernetes-event-type", type_),
            ("x-kubernetes-object-type", kind),
        ];
        let mut headers = headers(pairs.map(|(name, value)| (name, value.as_bytes())));
        if let Some(trigger) = &self.described_as {
            let described = CloudEvent {
                plural: "kuberneteswatchtriggers",
                trigger,
                type_: &format!("watch.{}", type_.to_ascii_lowercase()),
                id: &format!("{}/{version}/{type_}", change.event.uid),
                subject: &change.event.name,
                time: "",
            };
            described.describe(&mut headers);
        }
        let event = Event {
            method: Method::POST,
            target: "/".into(),
            headers,
            body,
        };
        match self.courier.deliver(&event, policy).await {
            Ok(answer) => {
                self.courier.reporter.delivered(Ok(answer.summary()));
                if change.body.is_none() {
                    self.ahead.insert(change.event.uid.clone(), version);
                }
                Ok(Some(version))
            }
            Err(cause) => {
                let object = self.objects.key(&change.event.name);
                let summary = format!("{type_} of {kind} {object} will be tried again: {cause}");
                tracing::warn!("{summary}");
                self.courier.reporter.delivered(Err(summary));
                Ok(None)
            }
        }
    }
}
