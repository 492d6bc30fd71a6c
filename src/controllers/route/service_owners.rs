//! Which routes own a namespace's Service of the routers: the first few exposed ones, by name.
//!
//! Every step of a route asks this. A cache's index would give all of the namespace's exposed
//! routes each time, so their names are kept in order here.

use std::{collections::BTreeSet, sync::Arc};

use parking_lot::Mutex;

use super::exposure_spec::is_exposed;
use crate::{api::HTTPTrigger, engine::Cache, support::kubernetes::Key};

/// The Service stays while any of its owners does.
const MAX_OWNERS: usize = 8;

#[derive(Clone)]
pub struct ServiceOwners {
    routes: Cache<HTTPTrigger>,
    /// The exposed routes that are not being deleted.
    exposed: Arc<Mutex<BTreeSet<Key>>>,
}

impl ServiceOwners {
    /// Listeners that subscribe to the routes after this find it up to date.
    pub fn new(routes: &Cache<HTTPTrigger>) -> Self {
        let owners = Self {
            routes: routes.clone(),
            exposed: Arc::default(),
        };
        let listener = owners.clone();
        routes.on_change(move |delta| listener.update(&delta.key));
        for key in routes.all_keys() {
            owners.update(&key);
        }
        owners
    }

    pub fn of(&self, namespace: &str) -> Vec<Arc<HTTPTrigger>> {
        let exposed = self.exposed.lock();
        exposed
            .range(Key::new(namespace, "")..)
            .take_while(|key| key.namespace == namespace)
            .filter_map(|key| self.routes.get(key))
            .take(MAX_OWNERS)
            .collect()
    }

    /// The one whose step keeps the Service right.
    pub fn first(&self, namespace: &str) -> Option<Key> {
        let owners = self.of(namespace);
        Some(Key::of(&owners.first()?.metadata))
    }

    pub fn all_exposed(&self) -> Vec<Key> {
        self.exposed.lock().iter().cloned().collect()
    }

    fn update(&self, key: &Key) {
        // The cache is read under the lock, so that of two racing changes the newer counts.
        let mut exposed = self.exposed.lock();
        match self.routes.get(key) {
            Some(route) if is_exposed(&route) && route.metadata.deletion_timestamp.is_none() => {
                exposed.insert(key.clone());
            }
            _ => {
                exposed.remove(key);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use serde_json::json;

    use super::*;
    use crate::support::{kubernetes::Change, testing::object};

    fn route(number: usize, is_exposed: bool) -> HTTPTrigger {
        let spec = json!({"createingress": is_exposed, "functionref": {"name": "f"}});
        object(&format!("r{number:04}"), spec)
    }

    fn owners_among(count: usize) -> ServiceOwners {
        let routes = Cache::default();
        for number in 0..count {
            routes.put(route(number, true));
        }
        ServiceOwners::new(&routes)
    }

    #[test]
    fn the_owners_are_the_first_exposed_routes_of_the_namespace() {
        let owners = owners_among(12);
        let mut hidden = route(1, false);
        hidden.metadata.resource_version = Some("2".into());
        owners.routes.put(hidden);
        owners
            .routes
            .feed(Change::Deleted(route(0, true).metadata.into()));

        let found = owners.of("ns");
        let names: Vec<_> = found.iter().map(|it| it.metadata.name.clone()).collect();
        let expected: Vec<_> = (2..10).map(|it| route(it, true).metadata.name).collect();
        assert_eq!(names, expected);
        assert_eq!(owners.first("another"), None);
    }

    #[test]
    fn finding_the_owners_takes_no_longer_among_many_routes() {
        // The quickest of many tries, which a busy machine does not slow.
        fn time(owners: &ServiceOwners) -> Duration {
            let mut quickest = Duration::MAX;
            for _ in 0..200 {
                let started = Instant::now();
                let found = owners.of("ns");
                quickest = quickest.min(started.elapsed());
                assert_eq!(found.len(), MAX_OWNERS);
            }
            quickest
        }
        let few = time(&owners_among(10));
        let many = time(&owners_among(4000));
        assert!(many < few * 5, "{few:?} among 10, {many:?} among 4000");
    }
}
