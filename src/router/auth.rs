//! Checks callers' tokens against the keys that the operator has sent. With no keys, nobody passes.

use std::{collections::HashMap, sync::Arc, time::Duration};

use http::{HeaderMap, HeaderValue, header::AUTHORIZATION};
use tokio::{sync::watch, time::timeout};

use super::failure::Failure;
use crate::{
    api::http_edge::Jwt,
    protocol::{Uid, fetcher::Blob, router::RouteKeys},
    support::jwt::{Format, KeySet},
};

/// A new router, or a new route, has its keys within moments.
const KEYS_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Guard {
    route: Uid,
    source: String,
    issuer: String,
    audiences: Vec<String>,
}

impl Guard {
    pub fn new(route: Uid, jwt: &Jwt) -> Self {
        Self {
            route,
            source: jwt.source(),
            issuer: jwt.issuer.clone(),
            audiences: jwt.audiences.clone().unwrap_or_default(),
        }
    }
}

struct Held {
    source: String,
    until: Option<i64>,
    /// `None` if the operator has none for the route.
    set: Option<KeySet>,
}

/// By the route's UID.
#[derive(Default)]
pub struct Keyring(watch::Sender<HashMap<Uid, Arc<Held>>>);

impl Keyring {
    pub fn set(&self, route: Uid, keys: Option<RouteKeys>) {
        let Some(RouteKeys {
            source,
            entries,
            until,
        }) = keys
        else {
            self.0.send_if_modified(|all| all.remove(&route).is_some());
            return;
        };
        let set = key_set(&entries);
        let held = Arc::new(Held { source, until, set });
        self.0.send_modify(|all| {
            all.insert(route, held);
        });
    }

    /// The route's keys, once the operator has sent those of the source that it names.
    async fn wait_for_keys(&self, guard: &Guard) -> Option<Arc<Held>> {
        let mut changes = self.0.subscribe();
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

    /// The token's claims, encoded as they came.
    pub async fn admit(&self, guard: &Guard, headers: &HeaderMap) -> Result<HeaderValue, Failure> {
        let token = bearer(headers).ok_or(Failure::NoToken)?;
        let held = self.wait_for_keys(guard).await.ok_or(Failure::NoKeys)?;
        if let Some(until) = held.until
            && until < jiff::Timestamp::now().as_second()
        {
            return Err(Failure::NoKeys);
        }
        let set = held.set.as_ref().ok_or(Failure::NoKeys)?;
        set.verify(token, &guard.issuer, &guard.audiences)
            .map_err(Failure::BadToken)?;
        HeaderValue::from_str(token.split('.').nth(1).unwrap_or_default())
            .map_err(|_| Failure::BadToken("it is malformed"))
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

/// With two such headers, the function might read the one that was not checked.
fn bearer(headers: &HeaderMap) -> Option<&str> {
    let mut all = headers.get_all(AUTHORIZATION).iter();
    let header = all.next()?;
    if all.next().is_some() {
        return None;
    }
    let (scheme, token) = header.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}
