//! Objects with versions and generations, and a log of changes to watch.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{engine::BODY, support::kubernetes::Key};

/// Where users' objects are.
pub const NAMESPACE: &str = "ns";

#[derive(Default)]
pub struct ApiServer {
    /// By kind and key.
    pub objects: BTreeMap<(String, Key), Value>,
    pub version: u64,
    /// By kind: each new state of an object.
    pub log: BTreeMap<String, Vec<Entry>>,
}

#[derive(PartialEq)]
pub struct Entry {
    pub object: Value,
    pub is_deletion: bool,
}

pub fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    let found = object.pointer(pointer);
    found.and_then(Value::as_str).unwrap_or_default()
}

pub fn key(object: &Value) -> Key {
    Key::new(
        text(object, "/metadata/namespace"),
        text(object, "/metadata/name"),
    )
}

pub fn uid(object: &Value) -> &str {
    text(object, "/metadata/uid")
}

pub fn owner(object: &Value) -> &str {
    text(object, "/metadata/ownerReferences/0/uid")
}

fn id(object: &Value) -> (String, Key) {
    (text(object, "/kind").into(), key(object))
}

impl ApiServer {
    pub fn find(&self, kind: &str, key: &Key) -> Option<Value> {
        self.objects.get(&(kind.into(), key.clone())).cloned()
    }

    pub fn get(&self, kind: &str, name: &str) -> Option<Value> {
        self.find(kind, &Key::new(NAMESPACE, name))
    }

    pub fn list<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Value> {
        let from = self.objects.range((kind.to_owned(), Key::default())..);
        from.take_while(move |((of, _), _)| of == kind)
            .map(|(_, object)| object)
    }

    pub fn has_uid(&self, wanted: &str) -> bool {
        self.objects.values().any(|object| uid(object) == wanted)
    }

    pub fn written_since(&self, version: u64) -> Vec<&Value> {
        let objects = self.log.values().flatten().map(|entry| &entry.object);
        let version_of = |object| text(object, "/metadata/resourceVersion").parse::<u64>();
        objects
            .filter(|it| version_of(it).unwrap() > version)
            .collect()
    }

    /// Creates or replaces. A write that changes nothing has no version.
    pub fn put(&mut self, mut object: Value) -> Value {
        let old = self.objects.get(&id(&object));
        if old == Some(&object) {
            return object;
        }
        self.version += 1;
        let mut assigned = match old {
            Some(old) => {
                let is_edited = BODY.iter().any(|part| old[part] != object[part]);
                let generation = old["metadata"]["generation"].as_i64().unwrap();
                json!({"uid": uid(old), "generation": generation + i64::from(is_edited)})
            }
            None => json!({"uid": format!("uid-{}", self.version), "generation": 1}),
        };
        assigned["resourceVersion"] = self.version.to_string().into();
        json_patch::merge(&mut object["metadata"], &assigned);
        self.objects.insert(id(&object), object.clone());
        self.record(object.clone(), false);
        object
    }

    /// Another object of the same name stays.
    pub fn delete(&mut self, object: &Value) {
        let live = self.objects.get(&id(object));
        if live.is_some_and(|live| uid(live) == uid(object)) {
            let mut gone = self.objects.remove(&id(object)).unwrap();
            self.version += 1;
            gone["metadata"]["resourceVersion"] = self.version.to_string().into();
            self.record(gone, true);
        }
    }

    fn record(&mut self, object: Value, is_deletion: bool) {
        let log = self.log.entry(text(&object, "/kind").into()).or_default();
        log.push(Entry {
            object,
            is_deletion,
        });
    }

    /// As a user's `kubectl apply`.
    pub fn apply(&mut self, kind: &str, name: &str, spec: Value) {
        let namespace = (kind != "Platform").then_some(NAMESPACE);
        let mut new = json!({"apiVersion": "fission.io/v1", "kind": kind});
        json_patch::merge(
            &mut new,
            &json!({"metadata": {"namespace": namespace, "name": name}}),
        );
        let mut object = self.find(kind, &key(&new)).unwrap_or(new);
        object["spec"] = spec;
        self.put(object);
    }

    pub fn recreate(&mut self, kind: &str, name: &str) {
        if let Some(old) = self.get(kind, name) {
            self.delete(&old);
            self.apply(kind, name, old["spec"].clone());
        }
    }
}
