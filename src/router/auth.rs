//! Checks callers' tokens against the keys that the operator has sent. With no keys, nobody passes.

use std::{collections::HashMap, sync::Arc, time::Duration};

use http::{HeaderMap, HeaderValue, header::AUTHORIZATION};
use tokio::{sync::watch, time::timeout};

use super::failure::Failure;
use crate::{
    api::http_edge::Jwt,
    protocol::{Uid, router::RouteKeys},
    support::jwt::KeySet,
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
        let mut set = KeySet::default();
        let usable = !entries.is_empty()
            && entries
                .iter()
                .all(|(format, bytes)| set.add(*format, &bytes.0).is_ok());
        self.0.send_modify(|all| {
            _ = all.insert(
                route,
                Arc::new(Held {
                    source,
                    until,
                    set: usable.then_some(set),
                }),
            )
        });
    }

    /// The token's claims, encoded as they came.
    pub async fn admit(&self, guard: &Guard, headers: &HeaderMap) -> Result<HeaderValue, Failure> {
        let token = bearer(headers).ok_or(Failure::NoToken)?;
        let find = |all: &HashMap<Uid, Arc<Held>>| {
            all.get(&guard.route)
                .filter(|held| held.source == guard.source)
                .cloned()
        };
        let mut changes = self.0.subscribe();
        let held = timeout(KEYS_PATIENCE, async {
            find(&*changes.wait_for(|all| find(all).is_some()).await.ok()?)
        })
        .await;
        let held = held.ok().flatten().filter(|held| {
            held.until
                .is_none_or(|until| until >= jiff::Timestamp::now().as_second())
        });
        let set = held
            .as_ref()
            .and_then(|held| held.set.as_ref())
            .ok_or(Failure::NoKeys)?;
        set.verify(token, &guard.issuer, &guard.audiences)
            .map_err(Failure::BadToken)?;
        HeaderValue::from_str(token.split('.').nth(1).unwrap_or_default())
            .map_err(|_| Failure::BadToken("it is malformed"))
    }
}

/// With two such headers, the function might read the one that was not checked.
fn bearer(headers: &HeaderMap) -> Option<&str> {
    let mut all = headers.get_all(AUTHORIZATION).iter();
    let (scheme, token) = all
        .next()
        .filter(|_| all.next().is_none())?
        .to_str()
        .ok()?
        .split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}
