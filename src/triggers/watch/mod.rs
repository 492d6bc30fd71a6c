//! Delivers changes to objects, one at a time and from a checkpoint.
//!
//! While the function is slow the watch is not read, and the API server holds the rest. If it no longer has the changes
//! since the checkpoint, a listing shows what has changed or gone. Only events that have failed are queued here.

mod backlog;
mod roster;

use std::{collections::HashMap, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use http::Method;
use kube::{
    Api,
    api::{ApiResource, DynamicObject, ListParams, ObjectMeta, TypeMeta, WatchEvent, WatchParams},
};
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until};

use self::{
    backlog::{Backlog, Change},
    roster::Roster,
};
use super::{
    delivery::{Courier, Event, Policy, answered, backoff, headers},
    report::now,
};
use crate::{
    api::{
        common::Problem,
        watch_trigger::{Checkpoint, EventType, WatchedEvent},
    },
    support::kubernetes::{Key, uid, version},
};

const CHECKPOINTS_PER_LISTING: usize = 200;
/// For a new event. One that still fails goes to the backlog.
const FIRST_TRIES: Policy = Policy {
    retries: 2,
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
const GONE: u16 = 410;

pub struct Watch {
    api: Api<DynamicObject>,
    types: TypeMeta,
    selector: String,
    /// Its objects and held events are in the next two fields.
    checkpoint: Checkpoint,
    /// `None` until it has been made from a listing, if the checkpoint had none.
    roster: Option<Roster>,
    backlog: Backlog,
    /// By UID: objects that were delivered at a version ahead of the checkpoint. Their older events are left out.
    ahead: HashMap<String, u64>,
    courier: Courier,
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
        api: Api<DynamicObject>,
        resource: &ApiResource,
        selector: String,
        mut checkpoint: Checkpoint,
        courier: Courier,
    ) -> Self {
        let types = TypeMeta {
            api_version: resource.api_version.clone(),
            kind: resource.kind.clone(),
        };
        let roster = checkpoint
            .objects
            .take()
            .map(|saved| Roster::restore(&saved));
        let backlog = Backlog::restore(std::mem::take(&mut checkpoint.held), Instant::now());
        Self {
            api,
            types,
            selector,
            checkpoint,
            roster,
            backlog,
            ahead: HashMap::new(),
            courier,
        }
    }

    pub async fn run(mut self) {
        let (mut behind, mut backoff) = (self.checkpoint.time.is_none(), backoff());
        loop {
            let outcome = async {
                if self.roster.is_none() {
                    self.roster = Some(self.guess_roster().await?);
                }
                if behind {
                    self.catch_up().await
                } else {
                    self.follow().await
                }
            };
            match outcome.await {
                Ok(()) => {
                    behind = false;
                    backoff.reset();
                    continue;
                }
                Err(kube::Error::Api(status)) if status.code == GONE => behind = true,
                Err(kube::Error::Api(status)) => self.fail(&status.message),
                Err(_) => self.fail("the API server cannot be reached"),
            }
            sleep(backoff.next()).await;
        }
    }

    fn fail(&self, cause: &str) {
        self.courier
            .reporter
            .source(Err(Problem::new("WatchFailed", cause)));
    }

    fn seen(&self) -> u64 {
        self.checkpoint.resource_version.parse().unwrap_or(0)
    }

    /// Returns when the API server ends the watch.
    async fn follow(&mut self) -> kube::Result<()> {
        let params = WatchParams::default().labels(&self.selector);
        let mut events = self
            .api
            .watch(&params, &self.checkpoint.resource_version)
            .await?
            .boxed();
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
        self.take(Change {
            event,
            body: Some(self.body(object)),
        })
        .await?;
        self.checkpoint.time = self.checkpoint.time.take().max(created);
        self.advance(reached);
        Ok(())
    }

    /// Only what names them is held, so that a namespace full of large objects costs one object's memory. Also gives
    /// the version of the listing.
    async fn list(&self) -> kube::Result<(Vec<ObjectMeta>, String)> {
        let mut page = ListParams::default().labels(&self.selector).limit(100);
        let mut all = Vec::new();
        loop {
            let list = self.api.list_metadata(&page).await?;
            for item in list.items {
                let ObjectMeta {
                    name,
                    uid,
                    resource_version,
                    creation_timestamp,
                    ..
                } = item.metadata;
                all.push(ObjectMeta {
                    name,
                    uid,
                    resource_version,
                    creation_timestamp,
                    ..Default::default()
                });
            }
            page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
            if page.continue_token.is_none() {
                return Ok((all, list.metadata.resource_version.unwrap_or_default()));
            }
        }
    }

    /// The objects that the checkpoint covers. One made in the checkpoint's own second may be added twice.
    async fn guess_roster(&self) -> kube::Result<Roster> {
        let mut roster = Roster::default();
        for meta in self.list().await?.0 {
            if version(&meta) <= self.seen() || meta.creation_timestamp < self.checkpoint.time {
                roster.note(&event(EventType::Added, &meta));
            }
        }
        Ok(roster)
    }

    async fn catch_up(&mut self) -> kube::Result<()> {
        let began = now();
        let (mut present, listed) = self.list().await?;
        self.courier.reporter.source(Ok(()));
        present.sort_by_key(version);
        let roster = self.roster.get_or_insert_default();
        let deletions = roster.deletions(&present.iter().map(uid).collect(), &listed);
        // A checkpoint lists every object, so one for each of them would take quadratic time.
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
            // Until the first listing is through, a successor goes on with it rather than watching from here.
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
        if is_news
            && (self.backlog.holds(&event.name)
                || self.deliver(&change, FIRST_TRIES).await?.is_none())
        {
            self.backlog.hold(change, Instant::now());
        }
        self.roster.get_or_insert_default().note(&event);
        Ok(())
    }

    /// Tries the held event that is due first, once it is.
    async fn retry(&mut self) -> kube::Result<()> {
        let Some((due, change)) = self
            .backlog
            .next()
            .map(|(due, change)| (due, change.clone()))
        else {
            return Ok(());
        };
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

    fn body(&self, mut object: DynamicObject) -> Bytes {
        object.types = Some(self.types.clone());
        serde_json::to_vec(&object).unwrap_or_default().into()
    }

    /// What to send for a change, and the object's version in it. `None` if the object has gone since, which a later
    /// event says.
    async fn content(&self, change: &Change) -> kube::Result<Option<(Bytes, u64)>> {
        let WatchedEvent {
            type_,
            name,
            uid: wanted,
            ..
        } = &change.event;
        if let Some(body) = &change.body {
            return Ok(Some((body.clone(), change.version())));
        }
        if *type_ == EventType::Deleted {
            let metadata = json!({"name": name, "namespace": self.api.namespace(), "uid": wanted});
            let stub = json!({"apiVersion": self.types.api_version, "kind": self.types.kind, "metadata": metadata});
            return Ok(Some((stub.to_string().into(), change.version())));
        }
        let one = ListParams::default()
            .labels(&self.selector)
            .fields(&format!("metadata.name={name}"));
        let found = self
            .api
            .list(&one)
            .await?
            .into_iter()
            .find(|object| uid(&object.metadata) == wanted);
        Ok(found.map(|object| {
            let current = version(&object.metadata);
            (self.body(object), current)
        }))
    }

    /// The version up to which the function now knows the object, or `None` if the call failed.
    async fn deliver(&mut self, change: &Change, policy: Policy) -> kube::Result<Option<u64>> {
        let Some((body, version)) = self.content(change).await? else {
            return Ok(Some(change.version()));
        };
        let (type_, kind) = (change.event.type_.as_str(), &self.types.kind);
        let pairs = [
            ("content-type", "application/json"),
            ("x-kubernetes-event-type", type_),
            ("x-kubernetes-object-type", kind),
        ];
        let headers = headers(pairs.map(|(name, value)| (name, value.as_bytes())));
        let event = Event {
            method: Method::POST,
            target: "/".into(),
            headers,
            body,
        };
        match self.courier.deliver(&event, policy).await {
            Ok(answer) => {
                self.courier.reporter.delivered(Ok(answered(answer.status)));
                if change.body.is_none() {
                    self.ahead.insert(change.event.uid.clone(), version);
                }
                Ok(Some(version))
            }
            Err(cause) => {
                let object = Key::new(self.api.namespace().unwrap_or_default(), &change.event.name);
                let said = format!("{type_} of {kind} {object} will be tried again: {cause}");
                tracing::warn!("{said}");
                self.courier.reporter.delivered(Err(said));
                Ok(None)
            }
        }
    }
}
