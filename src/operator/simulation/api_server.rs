//! Objects with versions, generations and preconditions, and a log of changes to watch.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::operator::action::BODY;

#[derive(Default)]
pub struct ApiServer {
    /// By kind and name. Everything is in one namespace.
    pub objects: BTreeMap<(String, String), Value>,
    pub version: u64,
    /// Each new state of an object, and whether it was its deletion.
    pub log: Vec<(Value, bool)>,
}

pub fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object
        .pointer(pointer)
        .and_then(Value::as_str)
        .unwrap_or_default()
}

fn id(object: &Value) -> (String, String) {
    (
        text(object, "/kind").into(),
        text(object, "/metadata/name").into(),
    )
}

pub fn merge_patch(object: &mut Value, patch: &Value) {
    match patch.as_object() {
        Some(fields) => fields
            .iter()
            .for_each(|(name, value)| merge_patch(&mut object[name], value)),
        None => *object = patch.clone(),
    }
}

impl ApiServer {
    pub fn get(&self, kind: &str, name: &str) -> Option<Value> {
        self.objects.get(&(kind.into(), name.into())).cloned()
    }

    pub fn list<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Value> {
        self.objects
            .iter()
            .filter(move |((of, _), _)| of == kind)
            .map(|(_, object)| object)
    }

    /// Creates or replaces. A write that changes nothing has no version.
    pub fn put(&mut self, mut object: Value) -> Value {
        let old = self.objects.get(&id(&object));
        if old == Some(&object) {
            return object;
        }
        self.version += 1;
        let generation = old.map_or(1, |old| {
            old["metadata"]["generation"].as_i64().unwrap()
                + i64::from(BODY.iter().any(|part| old[part] != object[part]))
        });
        let uid = old.map_or(json!(format!("uid-{}", self.version)), |old| {
            old["metadata"]["uid"].clone()
        });
        let assigned = json!({"namespace": "ns", "uid": uid, "generation": generation, "resourceVersion": self.version.to_string()});
        merge_patch(&mut object["metadata"], &assigned);
        self.objects.insert(id(&object), object.clone());
        self.log.push((object.clone(), false));
        object
    }

    pub fn delete(&mut self, object: &Value) {
        if let Some(mut gone) = self.objects.remove(&id(object)) {
            self.version += 1;
            gone["metadata"]["resourceVersion"] = self.version.to_string().into();
            self.log.push((gone, true));
        }
    }

    /// As a user's `kubectl apply`.
    pub fn apply(&mut self, kind: &str, name: &str, spec: Value) {
        let mut object = self.get(kind, name).unwrap_or(
            json!({"apiVersion": "fission.io/v1", "kind": kind, "metadata": {"name": name}}),
        );
        object["spec"] = spec;
        self.put(object);
    }

    pub fn recreate(&mut self, kind: &str, name: &str) {
        let old = self.get(kind, name).unwrap();
        self.delete(&old);
        self.apply(kind, name, old["spec"].clone());
    }

    pub fn has_uid(&self, uid: &str) -> bool {
        self.objects
            .values()
            .any(|object| object["metadata"]["uid"] == uid)
    }
}
