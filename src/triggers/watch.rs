//! Delivers changes to objects, one at a time and in order, from a checkpoint.
//!
//! Nothing is queued here: while the function is slow the watch is not read, and the API server holds the rest. If it
//! no longer has the changes since the checkpoint, the objects that have changed are delivered as they now are.

use std::{collections::HashMap, time::Duration};

use futures::{StreamExt, TryStreamExt};
use http::Method;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{
    Api,
    api::{ApiResource, DynamicObject, ListParams, TypeMeta, WatchEvent, WatchParams},
};
use tokio::time::{sleep, timeout};

use super::{
    delivery::{Courier, Event, Policy, answered, backoff, headers},
    report::now,
};
use crate::{
    api::{common::Problem, watch_trigger::Checkpoint},
    support::kubernetes::{Key, version},
};

const POLICY: Policy = Policy { retries: 2, at_least_once: true, give_up: None, keep_answer: false };
/// The API server sends a bookmark every minute.
const SILENCE_LIMIT: Duration = Duration::from_secs(150);
const GONE: u16 = 410;

pub struct Watch {
    api: Api<DynamicObject>,
    types: TypeMeta,
    selector: String,
    checkpoint: Checkpoint,
    /// Objects that were delivered at a version ahead of the checkpoint. Their older events are left out.
    ahead: HashMap<String, u64>,
    courier: Courier,
}

/// What an object that changed unseen is announced as. One made in the checkpoint's own second may be added twice.
fn unseen_event(created: Option<&Time>, checkpoint: &Checkpoint) -> &'static str {
    if checkpoint.time.as_ref().is_none_or(|time| created >= Some(time)) { "ADDED" } else { "MODIFIED" }
}

impl Watch {
    pub fn new(
        api: Api<DynamicObject>,
        resource: &ApiResource,
        selector: String,
        checkpoint: Checkpoint,
        courier: Courier,
    ) -> Self {
        let types = TypeMeta { api_version: resource.api_version.clone(), kind: resource.kind.clone() };
        Self { api, types, selector, checkpoint, ahead: HashMap::new(), courier }
    }

    pub async fn run(mut self) {
        let (mut behind, mut backoff) = (self.checkpoint.time.is_none(), backoff());
        loop {
            let outcome = if behind { self.catch_up().await } else { self.follow().await };
            match outcome {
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
        self.courier.reporter.source(Err(Problem::new("WatchFailed", cause)));
    }

    /// Returns when the API server ends the watch.
    async fn follow(&mut self) -> kube::Result<()> {
        let params = WatchParams::default().labels(&self.selector);
        let mut events = self.api.watch(&params, &self.checkpoint.resource_version).await?.boxed();
        self.courier.reporter.source(Ok(()));
        while let Some(event) = timeout(SILENCE_LIMIT, events.try_next()).await.unwrap_or(Ok(None))? {
            let (kind, object) = match event {
                WatchEvent::Added(object) => ("ADDED", object),
                WatchEvent::Modified(object) => ("MODIFIED", object),
                WatchEvent::Deleted(object) => ("DELETED", object),
                WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
                // Keeping these is what lets a quiet watch resume.
                WatchEvent::Bookmark(mark) => {
                    self.advance(mark.metadata.resource_version, None);
                    continue;
                }
            };
            let (at, created) = (version(&object.metadata), object.metadata.creation_timestamp.clone());
            if self.ahead.get(&Key::of(&object.metadata).name).is_none_or(|delivered| at > *delivered) {
                self.deliver(kind, object).await;
            }
            self.advance(at.to_string(), created);
        }
        Ok(())
    }

    /// Only names are held, so that a namespace full of large objects costs one object's memory.
    async fn catch_up(&mut self) -> kube::Result<()> {
        let (began, seen) = (now(), self.checkpoint.resource_version.parse().unwrap_or(0));
        let (mut page, mut changed) = (ListParams::default().labels(&self.selector).limit(100), Vec::new());
        let listed = loop {
            let list = self.api.list_metadata(&page).await?;
            let all = list.items.iter().map(|item| (version(&item.metadata), Key::of(&item.metadata).name));
            changed.extend(all.filter(|(at, _)| *at > seen));
            page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
            if page.continue_token.is_none() {
                break list.metadata.resource_version.unwrap_or_default();
            }
        };
        self.courier.reporter.source(Ok(()));
        changed.sort();
        for (at, name) in changed {
            let one = ListParams::default().labels(&self.selector).fields(&format!("metadata.name={name}"));
            for object in self.api.list(&one).await? {
                let current = version(&object.metadata);
                if self.ahead.insert(name.clone(), current).is_none_or(|delivered| current > delivered) {
                    self.deliver(unseen_event(object.metadata.creation_timestamp.as_ref(), &self.checkpoint), object)
                        .await;
                }
            }
            // Until the first listing is through, a successor goes on with it rather than watching from here.
            if self.checkpoint.time.is_none() {
                self.advance(at.to_string(), None);
            }
        }
        self.advance(listed, began);
        Ok(())
    }

    fn advance(&mut self, resource_version: String, time: Option<Time>) {
        let reached = resource_version.parse().unwrap_or(0);
        self.ahead.retain(|_, delivered| *delivered > reached);
        self.checkpoint.resource_version = resource_version;
        self.checkpoint.time = self.checkpoint.time.take().max(time);
        self.courier.reporter.note(|progress| progress.checkpoint = Some(self.checkpoint.clone()));
    }

    async fn deliver(&self, kind: &str, mut object: DynamicObject) {
        object.types = Some(self.types.clone());
        let pairs = [
            ("content-type", "application/json"),
            ("x-kubernetes-event-type", kind),
            ("x-kubernetes-object-type", &self.types.kind),
        ];
        let event = Event {
            method: Method::POST,
            target: "/".into(),
            headers: headers(pairs.map(|(name, value)| (name, value.as_bytes()))),
            body: serde_json::to_vec(&object).unwrap_or_default().into(),
        };
        let outcome = self.courier.deliver(&event, POLICY).await.map_err(|cause| {
            format!("{kind} of {} {} was passed over: {cause}", self.types.kind, Key::of(&object.metadata))
        });
        let outcome = outcome.inspect_err(|cause| tracing::warn!("{cause}"));
        self.courier.reporter.delivered(outcome.map(|answer| answered(answer.status)));
    }
}
