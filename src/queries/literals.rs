//! One copy of the bytes that a Package holds itself, however many functions run them.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use parking_lot::Mutex;

use crate::{
    api::{Package, archive::Payload},
    engine::Cache,
    support::kubernetes::Key,
};

#[derive(Clone)]
pub struct Literals {
    packages: Cache<Package>,
    held: Arc<Mutex<HashMap<Key, Bytes>>>,
}

impl Literals {
    pub fn new(packages: &Cache<Package>) -> Self {
        let held = Arc::new(Mutex::new(HashMap::new()));
        let forgetting = held.clone();
        packages.on_change(move |delta| {
            if delta.gone.is_some() || delta.changes(|it| it.metadata.generation) {
                forgetting.lock().remove(&delta.key);
            }
        });
        Self {
            packages: packages.clone(),
            held,
        }
    }

    /// An equal payload, whose bytes are those that the Package's other functions have.
    pub fn shared(&self, package: &Package, payload: Payload) -> Payload {
        let Payload::Literal(bytes) = &payload else {
            return payload;
        };
        let key = Key::of(&package.metadata);
        let mut held = self.held.lock();
        if let Some(same) = held.get(&key).filter(|it| *it == bytes) {
            return Payload::Literal(same.clone());
        }
        // Nothing would remove the entry of one that has gone.
        if self.packages.uid_of(&key).is_some() {
            held.insert(key, bytes.clone());
        }
        payload
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::support::{kubernetes::Change, testing::object};

    fn bytes_of(literals: &Literals, package: &Package, text: &str) -> Bytes {
        match literals.shared(package, Payload::Literal(text.to_owned().into())) {
            Payload::Literal(bytes) => bytes,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn equal_bytes_are_held_once_and_only_while_their_package_is_there() {
        let packages = Cache::default();
        let literals = Literals::new(&packages);
        let package: Package = object("p", json!({}));
        packages.put(package.clone());

        let first = bytes_of(&literals, &package, "one");
        assert_eq!(
            bytes_of(&literals, &package, "one").as_ptr(),
            first.as_ptr()
        );
        assert_eq!(bytes_of(&literals, &package, "two"), "two");

        packages.feed(Change::Deleted(Box::new(package.metadata.clone())));
        assert_eq!(bytes_of(&literals, &package, "two"), "two");
        assert!(literals.held.lock().is_empty());
    }
}
