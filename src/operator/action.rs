//! What a step returns: actions as data, and when to look again.

use std::time::Duration;

use jiff::Timestamp;
use kube::{
    Resource,
    api::{ApiResource, ObjectMeta},
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{cache::Cache, ledger::Command, sources::Source, trigger::Order, world::World};
use crate::{
    api::{archive::ArchiveId, common::Problem, labels},
    support::kubernetes::{Key, Watched, annotation, uid},
};

/// A reconciler: a pure function from what is observed, and the time.
pub trait Machine: 'static {
    type Object: Watched;
    const ID: MachineId;
    /// Whether it needs the time of day. Others get a clock that never jumps.
    const WALL_CLOCK: bool = false;

    fn cache(world: &World) -> &Cache<Self::Object>;
    fn step(object: &Self::Object, world: &World, now: Timestamp) -> Step;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MachineId {
    Environment,
    Function,
    Record,
    Route,
    Package,
    Platform,
    Timer,
    Watch,
    Queue,
    Canary,
}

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

#[derive(Debug, PartialEq)]
pub enum Action {
    /// Create the object, or make all of it but its replica count match.
    Ensure {
        resource: ApiResource,
        manifest: Value,
        exists: bool,
    },
    /// Create this pod.
    Create(Value),
    /// Change a pod's resources in place, and tell the ledger whether that was accepted.
    Resize(Target, Value),
    /// A JSON merge patch.
    Patch(Target, Value),
    Delete(Target),
    /// Delete a pod with no time to finish its work.
    Kill(Target),
    /// A write that the object can do without, so that a refusal of it is not the object's problem.
    Optional(Box<Action>),
    /// Replace the status if the object is still at this resource version, and then emit the warnings as Events.
    Status {
        target: Target,
        version: Option<String>,
        status: Value,
        warnings: Vec<Problem>,
    },
    Read(Source),
    /// Ask the store whether it has this archive.
    Probe(ArchiveId),
    /// Read the end of a container's log into the ledger.
    ReadLog {
        pod: Target,
        container: String,
    },
    Ledger(Command),
    /// Fetch the JWKS at this address.
    FetchKeys(String),
    /// Have a trigger's source of events do this, in the place of whatever it did.
    Start {
        machine: MachineId,
        trigger: Target,
        id: String,
        order: Order,
    },
    /// Stop the source of the trigger with this UID.
    Halt(String),
}

/// The actions are independent: one that must follow another waits for a step that has seen the first.
#[derive(Debug, Default)]
pub struct Step {
    pub actions: Vec<Action>,
    /// When to look again if nothing changes.
    pub again: Option<Duration>,
}

/// The grace period of [`Action::Kill`]. At 0 the pod would vanish from the API before its processes had ended.
pub const KILL_SECONDS: u32 = 1;

/// On a made object: the hash of the manifest that it was made from.
const DESIRED: &str = "fissile.io/desired";
/// On a made object: the hash of what the API server stored, defaults included. If it differs, someone has edited it.
pub const STORED: &str = "fissile.io/stored";

/// On a made object: the names of the annotations that its manifest has, so that one which it loses can be removed.
pub const OWN_ANNOTATIONS: &str = "fissile.io/annotations";

pub fn hash(value: &Value) -> String {
    labels::short_hash(value.to_string().as_bytes())
}

/// The parts of an object that [`Action::Ensure`] owns, apart from metadata.
pub const BODY: [&str; 3] = ["spec", "data", "binaryData"];
/// An EndpointSlice has these in their place.
pub const SLICE_BODY: [&str; 3] = ["addressType", "endpoints", "ports"];

pub fn body_hash(object: &Value) -> String {
    let parts = if object["addressType"].is_null() {
        BODY
    } else {
        SLICE_BODY
    };
    let mut body = parts.map(|part| object[part].clone());
    if let Some(spec) = body[0].as_object_mut() {
        spec.remove("replicas");
    }
    hash(&json!(body))
}

/// Whether the object has the manifest's labels and owner, and a body that nobody else has edited.
pub fn is_untouched<K: Watched + Serialize>(live: &K, manifest: &Value) -> bool {
    let (stored, metadata) = (json!(live), &manifest["metadata"]);
    let mut labels = metadata["labels"].as_object().into_iter().flatten();
    stored["metadata"]["ownerReferences"] == metadata["ownerReferences"]
        && labels.all(|(name, value)| stored["metadata"]["labels"][name] == *value)
        && [&*body_hash(manifest), annotation(live.meta(), STORED)].contains(&&*body_hash(&stored))
}

/// Metadata for an object that `owner` controls, and that goes when it does.
pub fn owned_metadata<K: Watched>(owner: &K, name: &str, mut labels: Value) -> Value {
    labels[labels::MANAGED_BY] = labels::FISSILE.into();
    json!({"name": name, "namespace": owner.meta().namespace, "labels": labels, "ownerReferences": [owner_reference(owner)]})
}

pub fn owner_reference<K: Watched>(owner: &K) -> Value {
    let ObjectMeta { name, uid, .. } = owner.meta();
    json!({"apiVersion": K::api_version(&()), "kind": K::kind(&()), "name": name, "uid": uid, "controller": true})
}

impl Step {
    pub fn push(&mut self, action: Action) {
        self.actions.push(action);
    }

    pub fn command(&mut self, command: Command) {
        self.push(Action::Ledger(command));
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

    /// Whether every router has this generation of a route or record. If not, arranges to be woken when they do.
    pub fn routers_know(&mut self, world: &World, machine: MachineId, meta: &ObjectMeta) -> bool {
        let (uid, generation) = (uid(meta).into(), meta.generation.unwrap_or(1));
        let known = world.ledger.lock().routers_know(&uid, generation);
        if !known {
            self.command(Command::AwaitRouters {
                uid,
                generation,
                machine,
                key: Key::of(meta),
            });
        }
        known
    }

    /// Makes or repairs an object, and says whether it was right already.
    pub fn ensure<K: Watched + Serialize>(
        &mut self,
        cache: &Cache<K>,
        mut manifest: Value,
    ) -> bool {
        manifest["apiVersion"] = K::api_version(&()).into();
        manifest["kind"] = K::kind(&()).into();
        let metadata = &manifest["metadata"];
        let text = |field: &str| metadata[field].as_str().unwrap_or_default();
        let (live, desired) = (
            cache.get(&Key::new(text("namespace"), text("name"))),
            hash(&json!([metadata, body_hash(&manifest)])),
        );
        let settled = live.as_ref().is_some_and(|live| {
            annotation(live.meta(), DESIRED) == desired && is_untouched(&**live, &manifest)
        });
        // One that is being deleted is made again once it has gone.
        if !settled
            && live
                .as_ref()
                .is_none_or(|live| live.meta().deletion_timestamp.is_none())
        {
            if let Some(own) = manifest["metadata"]["annotations"].as_object_mut() {
                own.insert(
                    OWN_ANNOTATIONS.into(),
                    own.keys().cloned().collect::<Vec<_>>().join(",").into(),
                );
            }
            manifest["metadata"]["annotations"][DESIRED] = desired.into();
            self.push(Action::Ensure {
                resource: ApiResource::erase::<K>(&()),
                manifest,
                exists: live.is_some(),
            });
        }
        settled
    }

    pub fn scale<K: Watched>(&mut self, object: &K, replicas: u32) {
        self.push(Action::Patch(
            Target::of(object),
            json!({"spec": {"replicas": replicas}}),
        ));
    }

    pub fn delete<K: Watched>(&mut self, object: &K) {
        if object.meta().deletion_timestamp.is_none() {
            self.push(Action::Delete(Target::of(object)));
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
            let version = Resource::meta(object).resource_version.clone();
            self.push(Action::Status {
                target: Target::of(object),
                version,
                status: json!(new),
                warnings,
            });
        }
    }
}

/// The time as the pools' forecast takes it.
pub fn clock_seconds(now: Timestamp) -> f64 {
    now.as_duration().as_secs_f64()
}

/// Zero if `since` is in the future.
pub fn age(since: Timestamp, now: Timestamp) -> Duration {
    now.duration_since(since).try_into().unwrap_or_default()
}
