//! Checks tokens and API keys against what the operator has sent. With no keys, nobody passes.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::guard::Guard;
use crate::{
    api::route_auth::Jwt,
    protocol::{Uid, fetcher::Blob, router::RouteKeys},
    router::failure::Failure,
    support::{
        jwt::{Format, KeySet},
        sha256,
    },
};

/// A new router, or a new route, has its keys within moments.
const KEYS_PATIENCE: Duration = Duration::from_secs(5);
/// For the operator to hear of an unknown key, wait its turn at the provider, and send the new set.
const NEW_KEY_PATIENCE: Duration = Duration::from_secs(4);
const NEW_KEY_PERIOD: Duration = Duration::from_millis(100);

struct Held {
    source: String,
    until: Option<i64>,
    /// `None` if the operator has none for the route.
    set: Option<KeySet>,
    api_keys: BTreeMap<String, String>,
}

#[derive(Default)]
pub struct Keyring {
    by_route: watch::Sender<HashMap<Uid, Arc<Held>>>,
    /// The addresses of the key sets for which calls wait, until the operator is told.
    outdated: Mutex<HashSet<String>>,
}

impl Keyring {
    pub fn set(&self, route: Uid, keys: Option<RouteKeys>) {
        let Some(RouteKeys {
            source,
            entries,
            api_keys,
            until,
        }) = keys
        else {
            self.by_route
                .send_if_modified(|all| all.remove(&route).is_some());
            return;
        };
        let set = key_set(&entries);
        let held = Arc::new(Held {
            source,
            until,
            set,
            api_keys,
        });
        self.by_route.send_modify(|all| {
            all.insert(route, held);
        });
    }

    /// The route's keys, once the operator has sent those of the source that it names.
    async fn wait_for_keys(&self, guard: &Guard) -> Option<Arc<Held>> {
        let mut changes = self.by_route.subscribe();
        let has_keys = |all: &HashMap<Uid, Arc<Held>>| {
            all.get(&guard.route)
                .is_some_and(|held| held.source == guard.source)
        };
        let all = timeout(KEYS_PATIENCE, changes.wait_for(has_keys))
            .await
            .ok()?
            .ok()?;
        all.get(&guard.route).cloned()
    }

    /// A provider may sign with a new key at once, and expects its set to be fetched again then.
    async fn wait_for_key_of(
        &self,
        token: &str,
        guard: &Guard,
        url: &str,
        mut held: Arc<Held>,
    ) -> Arc<Held> {
        let deadline = Instant::now() + NEW_KEY_PATIENCE;
        let lacks_key = |held: &Held| held.set.as_ref().is_some_and(|it| it.lacks_key_of(token));
        while lacks_key(&held) && Instant::now() < deadline {
            self.outdated.lock().insert(url.to_owned());
            sleep(NEW_KEY_PERIOD).await;
            held = self.wait_for_keys(guard).await.unwrap_or(held);
        }
        held
    }

    pub fn take_outdated(&self) -> HashSet<String> {
        std::mem::take(&mut self.outdated.lock())
    }

    pub async fn name_of(&self, guard: &Guard, key: &str) -> Result<String, Failure> {
        let held = self.wait_for_keys(guard).await;
        let held = held
            .filter(|it| !it.api_keys.is_empty())
            .ok_or(Failure::NoKeys)?;
        let name = held.api_keys.get(&sha256(key.as_bytes()));
        name.cloned()
            .ok_or(Failure::BadKey("the API key is not known".into()))
    }

    pub async fn verify(&self, guard: &Guard, jwt: &Jwt, token: &str) -> Result<(), Failure> {
        let mut held = self.wait_for_keys(guard).await.ok_or(Failure::NoKeys)?;
        if jwt.secret.is_empty() {
            held = self
                .wait_for_key_of(token, guard, &jwt.keys_url(), held)
                .await;
        }
        if let Some(until) = held.until
            && until < jiff::Timestamp::now().as_second()
        {
            return Err(Failure::NoKeys);
        }
        let set = held.set.as_ref().ok_or(Failure::NoKeys)?;
        let audiences = jwt.audiences.as_deref().unwrap_or_default();
        set.verify(token, &jwt.issuer, audiences)
            .map_err(Failure::BadToken)
    }
}

/// `None` if there are no keys, or one cannot be read.
fn key_set(entries: &[(Format, Blob)]) -> Option<KeySet> {
    if entries.is_empty() {
        return None;
    }
    let mut set = KeySet::default();
    for (format, bytes) in entries {
        set.add(*format, &bytes.0).ok()?;
    }
    Some(set)
}
