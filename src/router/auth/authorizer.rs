//! Asks a function whether a call may pass. A decision is kept under all that the function was shown,
//! so it never holds for a call that would have looked different.

use std::{collections::HashMap, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{HeaderMap, HeaderValue, Method, StatusCode, header::CONNECTION};
use parking_lot::Mutex;
use serde_json::{Map, Value};
use tokio::{sync::OnceCell, time::Instant};

use crate::{
    api::route_auth::Authorizer,
    delivery::{Connections, Event, Heard, connections, headers, try_once},
    protocol::trigger::Destination,
    router::failure::Failure,
    support::sha256,
};

/// Of its answer. Its context becomes a header.
const MAX_ANSWER_BYTES: usize = 4096;
const MAX_DECISIONS: usize = 8192;

pub struct Callee {
    pub destination: Destination,
    /// Its id and its revision: new code decides anew.
    pub edition: String,
}

/// With the context of a call that is allowed.
type Decision = Result<Option<HeaderValue>, Failure>;

struct Kept {
    asked: Instant,
    /// Calls that come together share one question.
    decision: OnceCell<Decision>,
}

pub struct Decisions {
    connections: Connections,
    kept: Mutex<HashMap<String, Arc<Kept>>>,
}

impl Default for Decisions {
    fn default() -> Self {
        Self {
            connections: connections(),
            kept: Mutex::default(),
        }
    }
}

/// Whether the function might see another value than the authorizer: a header that `Connection` names
/// is dropped, and some runtimes read `X_Name` as `X-Name`.
fn is_ambiguous(name: &str, all: &HeaderMap) -> bool {
    let plain = |text: &str| {
        text.to_ascii_lowercase()
            .replace(|it: char| !it.is_ascii_alphanumeric(), "-")
    };
    let lists = all
        .get_all(CONNECTION)
        .iter()
        .map(|it| String::from_utf8_lossy(it.as_bytes()));
    let is_dropped = lists.into_iter().any(|list| {
        list.split(',')
            .any(|it| it.trim().eq_ignore_ascii_case(name))
    });
    is_dropped
        || all
            .keys()
            .any(|it| it != name && plain(it.as_str()) == plain(name))
}

pub fn shown_headers(
    authorizer: &Authorizer,
    all: &HeaderMap,
) -> Result<Map<String, Value>, Failure> {
    let default = ["authorization".to_owned()];
    let mut shown = Map::new();
    for name in authorizer.headers.as_deref().unwrap_or(&default) {
        if is_ambiguous(name, all) {
            return Err(Failure::Forbidden(format!(
                "its header {name} is spelt in two ways, or named in Connection"
            )));
        }
        let values = all.get_all(name.as_str()).iter();
        let values = Vec::from_iter(
            values.map(|it| String::from_iter(it.as_bytes().iter().map(|byte| char::from(*byte)))),
        );
        let name = name.to_ascii_lowercase();
        let separator = if name == "cookie" { "; " } else { ", " };
        if !values.is_empty() {
            shown.insert(name, values.join(separator).into());
        }
    }
    Ok(shown)
}

/// Only a plain yes lets a call in. `isAuthorized` is Lambda's word for it.
fn read(Heard { answer, is_cut }: &Heard) -> Decision {
    let denied = Err(Failure::Forbidden("the authorizer has refused it".into()));
    if [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&answer.status) {
        return denied;
    }
    if !answer.status.is_success() || *is_cut {
        return Err(Failure::NoDecision(
            "the authorizer has failed, or answered with over 4 KiB",
        ));
    }
    let said: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
    match said.get("allow").or(said.get("isAuthorized")) {
        Some(Value::Bool(true)) => {
            let context = said
                .get("context")
                .map(|it| BASE64_URL_SAFE_NO_PAD.encode(it.to_string()));
            Ok(context.and_then(|it| it.try_into().ok()))
        }
        Some(Value::Bool(false)) => denied,
        _ => Err(Failure::NoDecision(
            "the authorizer's answer has no `allow` of true or false",
        )),
    }
}

impl Decisions {
    pub async fn ask(&self, callee: &Callee, question: String, seconds: u32) -> Decision {
        let key = sha256(format!("{} {question}", callee.edition).as_bytes());
        let kept = self.entry(key, Duration::from_secs(seconds.into()));
        let call = || async {
            let json = [("content-type", &b"application/json"[..])];
            let event = Event {
                method: Method::POST,
                target: "/".into(),
                headers: headers(json),
                body: question.into(),
            };
            match try_once(
                &self.connections,
                &event,
                &callee.destination,
                MAX_ANSWER_BYTES,
            )
            .await
            {
                Ok(heard) => read(&heard),
                Err(_) => Err(Failure::NoDecision("the authorizer has not answered")),
            }
        };
        kept.decision.get_or_init(call).await.clone()
    }

    fn entry(&self, key: String, life: Duration) -> Arc<Kept> {
        let mut kept = self.kept.lock();
        let holds = |it: &&Arc<Kept>| {
            it.asked.elapsed() < life
                && !matches!(it.decision.get(), Some(Err(Failure::NoDecision(_))))
        };
        if let Some(known) = kept.get(&key).filter(holds) {
            return known.clone();
        }
        if kept.len() >= MAX_DECISIONS {
            kept.clear();
        }
        let new = Arc::new(Kept {
            asked: Instant::now(),
            decision: OnceCell::new(),
        });
        kept.insert(key, new.clone());
        new
    }
}
