//! Makes the calls that the worker has claimed, and has their ends recorded.

use std::{pin::pin, sync::Arc, time::Duration};

use http::{HeaderMap, HeaderValue, Method};
use jiff::Timestamp;
use tokio::time::{sleep, timeout};

use super::{
    calls::{
        self,
        settle::Outcome,
        verdict::{Tried, forgiven},
    },
    database::Message,
    lanes::target_of,
    queue::{self, Claim, Work},
    role::Role,
    runs::{self, machine::MAX_DOCUMENT_BYTES},
    transaction::Transaction,
};
use crate::{
    api::target::function_of,
    delivery::{Event, Heard, Miss, WIND_DOWN, try_once},
    protocol::{
        durable::{ID_HEADER, LIMIT_HEADER, LOAD_HEADER, MAX_BODY_BYTES, PASSWORD_HEADER},
        fetcher::Blob,
        router::{DIRECT_PATH, function_id},
        trigger::{Destination, grant},
    },
    support::kubernetes::Key,
};

/// After this a call no longer keeps others of its lane from starting.
const YOUTH: Duration = Duration::from_millis(250);
/// So that the router's own deadlines come first, and it can say which was missed.
const MARGIN: Duration = Duration::from_secs(15);
/// A grant is checked as its call arrives. This allows for clocks that differ.
const GRANT_SECONDS: i64 = 3600;

pub async fn deliver(role: Arc<Role>, claim: Claim) {
    let target = Key::new(claim.namespace(), target_of(&claim.lane));
    let mut attempt = pin!(attempt(&role, &claim, &target));
    let early = timeout(YOUTH, &mut attempt).await.ok();
    role.database.tell(Message::Aged(claim.lane.clone()));
    let tried = match early {
        Some(tried) => tried,
        None => attempt.await,
    };
    if let Some(Tried::Missed(Miss::Late(_))) = &tried {
        sleep(WIND_DOWN).await;
    }
    let was_sent = !matches!(tried, Some(Tried::Missed(Miss::Unsent(_))));
    if let Some(tried) = &tried {
        role.metrics.count(&target, !claim.run.is_empty(), tried);
    }
    // The slot is held until the end is on disk, so that a database that fails starts no more calls.
    // These jobs refuse nothing.
    let _ = match tried {
        Some(tried) if !claim.run.is_empty() => settle_step(&role, &claim, &target, tried).await,
        _ if !claim.run.is_empty() => {
            let claim = claim.clone();
            role.database
                .insist(move |tx| Ok(runs::settle::settle(tx, &claim, None)?))
                .await
        }
        tried => settle_call(&role, &claim, tried.unwrap_or(Tried::Expired)).await,
    };
    role.database.tell(Message::Ended {
        lane: claim.lane.clone(),
        slots: claim.slots(),
        was_sent,
    });
}

/// `None` for what calls nothing.
async fn attempt(role: &Arc<Role>, claim: &Claim, target: &Key) -> Option<Tried> {
    let mut event = Event {
        method: Method::POST,
        target: "/".into(),
        headers: HeaderMap::new(),
        body: claim.body.clone(),
    };
    let kept_bytes = match claim.work.as_ref()? {
        Work::Timer { .. } | Work::Start { .. } | Work::Timeout => return None,
        Work::Call { .. } if Timestamp::now().as_millisecond() > claim.deadline => {
            return Some(Tried::Expired);
        }
        Work::Call {
            method,
            path,
            headers,
            depth,
            ..
        } => {
            event.method = method.parse().ok()?;
            event.target.clone_from(path);
            event.headers = headers.to_map();
            event.headers.insert(ID_HEADER, claim.id.parse().ok()?);
            event
                .headers
                .insert("x-fission-invocation-attempt", (claim.attempts + 1).into());
            event
                .headers
                .insert("x-fission-invocation-depth", (*depth).into());
            MAX_BODY_BYTES
        }
        Work::Step {
            headers,
            timeout,
            next,
            ..
        } => {
            if let Some(next) = next {
                load_ahead(role, target.sibling(next));
            }
            event.headers = headers.to_map();
            event.headers.insert(
                LIMIT_HEADER,
                u64::try_from(timeout.as_millis())
                    .unwrap_or(u64::MAX)
                    .into(),
            );
            MAX_DOCUMENT_BYTES
        }
    };
    Some(match send(role, target, event, kept_bytes).await {
        Ok(heard) => Tried::Heard(heard),
        Err(miss) => Tried::Missed(miss),
    })
}

async fn send(
    role: &Role,
    target: &Key,
    mut event: Event,
    kept_bytes: usize,
) -> Result<Heard, Miss> {
    let function = role
        .directory
        .records
        .get(&target.sibling(function_of(&target.name)));
    let Some((function, callee)) = function.zip(role.directory.callee(target)) else {
        return Err(Miss::Unsent(format!(
            "there is no function {:?}",
            target.name
        )));
    };
    let id = function_id(&target.namespace, &function.uid);
    let until = Timestamp::now().as_second() + GRANT_SECONDS;
    let destination = Destination {
        url: format!("{}{DIRECT_PATH}{target}", role.routers),
        grant: Blob(grant(&role.key, &id, until).into()),
        // An alias may lead to a version with other limits.
        patience: callee.wait.max(function.wait) + callee.timeout.max(function.timeout) + MARGIN,
    };
    event.headers.insert(PASSWORD_HEADER, role.password.clone());
    try_once(&role.connections, &event, &destination, kept_bytes).await
}

/// Has a router get a pod for a step that is still to come.
fn load_ahead(role: &Arc<Role>, target: Key) {
    if !role.directory.callee(&target).is_some_and(|it| it.is_cold)
        || !role.loading.lock().insert(target.clone())
    {
        return;
    }
    let role = role.clone();
    tokio::spawn(async move {
        let mut headers = HeaderMap::new();
        headers.insert(LOAD_HEADER, HeaderValue::from_static("true"));
        let event = Event {
            method: Method::GET,
            target: "/".into(),
            headers,
            body: Default::default(),
        };
        // If this fails, the step loads it.
        let _ = send(&role, &target, event, 0).await;
        role.loading.lock().remove(&target);
    });
}

async fn settle_call(role: &Arc<Role>, claim: &Claim, tried: Tried) -> super::error::Result<()> {
    let claim = claim.clone();
    let tried = Arc::new(tried);
    let directory = role.directory.clone();
    role.database
        .insist(move |tx| {
            let policy_of = |target: &str| {
                let callee = directory.callee(&Key::new(claim.namespace(), target));
                callee.map(|it| it.policy.clone()).unwrap_or_default()
            };
            Ok(calls::settle::settle(tx, &claim, &tried, &policy_of)?)
        })
        .await
}

async fn settle_step(
    role: &Role,
    claim: &Claim,
    target: &Key,
    tried: Tried,
) -> super::error::Result<()> {
    let claim = claim.clone();
    let callee = role.directory.callee(target);
    let outcome = serde_json::to_string(&Outcome::of(&tried))?;
    let answer = match tried {
        // A document takes far more memory than its text, so they are read one at a time.
        Tried::Heard(heard) => {
            let heard = Arc::new(heard);
            let settle = move |tx: &mut Transaction| {
                let answer = runs::settle::input_of_answer(&heard);
                Ok(runs::settle::settle(tx, &claim, Some(answer))?)
            };
            return role.database.insist(settle).await;
        }
        Tried::Expired => None,
        Tried::Missed(miss) => {
            // A step waits for a slot for as long as its run may, but not for a function that is
            // missing or does not load.
            let is_hopeless = matches!(miss, Miss::Unsent(_))
                && callee.as_ref().is_none_or(|it| it.is_broken)
                && Timestamp::now().as_millisecond() > claim.deadline;
            if let Some(losses) = forgiven(&miss, claim.losses).filter(|_| !is_hopeless) {
                let again = move |tx: &mut Transaction| {
                    Ok(queue::put_back(tx, &claim, tx.now, (0, losses), &outcome)?)
                };
                return role.database.insist(again).await;
            }
            let is_own_limit = matches!(&claim.work, Some(Work::Step { timeout, .. }) if callee.is_none_or(|it| *timeout <= it.timeout));
            Some(runs::settle::input_of_miss(miss, is_own_limit))
        }
    };
    role.database
        .insist(move |tx| Ok(runs::settle::settle(tx, &claim, answer.clone())?))
        .await
}
