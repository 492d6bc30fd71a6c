//! What a step returns: actions as data, and when to look again.

use std::time::Duration;

use jiff::Timestamp;
use kube::api::ApiResource;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    cache::Cache,
    manifest::{DESIRED, OWN_ANNOTATIONS, body_hash, is_untouched},
};
use crate::{
    api::{common::Problem, owned::hash},
    support::{
        clock::age,
        kubernetes::{Key, Watched, annotation, uid},
    },
};

/// The grace period of [`Write::Kill`]. At 0 the pod would vanish from the API before its processes
/// had ended.
pub const KILL_SECONDS: u32 = 1;

/// An existing object. Writes carry its UID, so they cannot hit another of the same name.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub resource: ApiResource,
    pub key: Key,
    pub uid: String,
}

impl Target {
    pub fn new<K: Watched>(key: Key, uid: &str) -> Self {
        Self {
            resource: ApiResource::erase::<K>(&()),
            key,
            uid: uid.to_owned(),
        }
    }

    pub fn of<K: Watched>(object: &K) -> Self {
        Self::new::<K>(Key::of(object.meta()), uid(object.meta()))
    }
}

/// A write to the API server.
#[derive(Debug, PartialEq)]
pub enum Write {
    /// Create the object, or make all of it but its replica count match.
    Ensure {
        resource: ApiResource,
        manifest: Value,
        exists: bool,
    },
    Create(ApiResource, Value),
    /// A JSON merge patch.
    Patch(Target, Value),
    Delete(Target),
    /// Delete a pod with no time to finish its work.
    Kill(Target),
    /// Replace the status if the object is still at this resource version, and then emit the
    /// warnings as Events.
    Status {
        target: Target,
        version: Option<String>,
        status: Value,
        warnings: Vec<Problem>,
    },
}

#[derive(Debug, PartialEq)]
pub enum Action<Effect> {
    Write(Write),
    /// A write that the object can do without, so that a refusal of it is not the object's problem.
    Optional(Write),
    /// One that the controller carries out itself.
    Effect(Effect),
}

/// The actions are independent: one that must follow another waits for a step that has seen the
/// first.
#[derive(Debug)]
pub struct Step<Effect> {
    pub actions: Vec<Action<Effect>>,
    /// When to look again if nothing changes.
    pub again: Option<Duration>,
}

impl<Effect> Default for Step<Effect> {
    fn default() -> Self {
        Self {
            actions: Vec::new(),
            again: None,
        }
    }
}

impl<Effect> Step<Effect> {
    pub fn write(&mut self, write: Write) {
        self.actions.push(Action::Write(write));
    }

    pub fn effect(&mut self, effect: impl Into<Effect>) {
        self.actions.push(Action::Effect(effect.into()));
    }

    /// Makes the writes of `part` optional.
    pub fn optionally<T>(&mut self, part: impl FnOnce(&mut Self) -> T) -> T {
        let first = self.actions.len();
        let result = part(self);
        for action in self.actions.split_off(first) {
            self.actions.push(match action {
                Action::Write(write) => Action::Optional(write),
                other => other,
            });
        }
        result
    }

    pub fn again_in(&mut self, delay: Duration) {
        self.again = Some(self.again.map_or(delay, |sooner| sooner.min(delay)));
    }

    /// Whether `wait` has passed since `since`. If not, arranges to look again when it has.
    pub fn elapsed(&mut self, since: Timestamp, wait: Duration, now: Timestamp) -> bool {
        let left = wait.saturating_sub(age(since, now));
        if !left.is_zero() {
            self.again_in(left);
        }
        left.is_zero()
    }

    /// Makes or repairs an object, and says whether it was right already. `manifest` is a `K`, or
    /// the JSON of one that holds parts which must not pass through a type.
    pub fn ensure<K: Watched + Serialize>(
        &mut self,
        cache: &Cache<K>,
        manifest: impl Serialize,
    ) -> bool {
        let mut manifest = json!(manifest);
        manifest["apiVersion"] = K::api_version(&()).into();
        manifest["kind"] = K::kind(&()).into();
        let metadata = &manifest["metadata"];
        let text = |field: &str| metadata[field].as_str().unwrap_or_default();
        let live = cache.get(&Key::new(text("namespace"), text("name")));
        let desired = hash(&json!([metadata, body_hash(&manifest)]));
        if let Some(live) = live.as_deref() {
            if annotation(live.meta(), DESIRED) == desired && is_untouched(live, &manifest) {
                return true;
            }
            // It is made again once it has gone.
            if live.meta().deletion_timestamp.is_some() {
                return false;
            }
        }
        if let Some(own) = manifest["metadata"]["annotations"].as_object_mut() {
            let names: Vec<_> = own.keys().cloned().collect();
            own.insert(OWN_ANNOTATIONS.into(), names.join(",").into());
        }
        manifest["metadata"]["annotations"][DESIRED] = desired.into();
        self.write(Write::Ensure {
            resource: ApiResource::erase::<K>(&()),
            manifest,
            exists: live.is_some(),
        });
        false
    }

    pub fn create<K: Watched>(&mut self, manifest: impl Serialize) {
        self.write(Write::Create(ApiResource::erase::<K>(&()), json!(manifest)));
    }

    pub fn scale<K: Watched>(&mut self, object: &K, replicas: u32) {
        let patch = json!({"spec": {"replicas": replicas}});
        self.write(Write::Patch(Target::of(object), patch));
    }

    pub fn delete<K: Watched>(&mut self, object: &K) {
        if object.meta().deletion_timestamp.is_none() {
            self.write(Write::Delete(Target::of(object)));
        }
    }

    /// Writes the status if it differs.
    pub fn status<K: Watched, S: Serialize + PartialEq>(
        &mut self,
        object: &K,
        old: Option<&S>,
        new: S,
        warnings: Vec<Problem>,
    ) {
        if old != Some(&new) {
            self.write(Write::Status {
                target: Target::of(object),
                version: object.meta().resource_version.clone(),
                status: json!(new),
                warnings,
            });
        }
    }
}

/// The names of the objects that these actions delete.
#[cfg(test)]
pub fn deleted<Effect>(actions: &[Action<Effect>]) -> Vec<&str> {
    let mut names = Vec::new();
    for action in actions {
        if let Action::Write(Write::Delete(target)) = action {
            names.push(target.key.name.as_str());
        }
    }
    names
}
