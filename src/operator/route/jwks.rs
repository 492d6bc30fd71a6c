//! The key sets at the addresses that the Platform allows. Redirects are not followed: they could lead anywhere.

use std::{sync::Arc, time::Duration};

use anyhow::ensure;
use jiff::Timestamp;

use super::auth::USES_JWKS;
use crate::{
    api::common::Problem,
    operator::{
        action::{Action, MachineId, Step, age},
        conditions::Verdict,
        hub::Hub,
        world::World,
    },
    protocol::fetcher::Blob,
    support::{
        jwt::{Format, KeySet},
        web,
    },
};

const REFRESH: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(4);
const MAX_BYTES: usize = 256 << 10;
/// A set that cannot be refreshed is trusted for a day. The end moves by whole hours, so that routers are seldom told.
const HOUR: i64 = 3600;

/// What is known of one address.
#[derive(Clone)]
pub struct Fetched {
    asked: Timestamp,
    /// The last good set, and the Unix time until which it holds.
    set: Option<(Blob, i64)>,
    failure: Option<String>,
}

/// Has the set fetched when that is due.
pub fn current(
    step: &mut Step,
    url: &str,
    world: &World,
    now: Timestamp,
) -> Result<(Blob, i64), Verdict> {
    let known = world.key_sets.lock().get(url).cloned();
    let period = if known
        .as_ref()
        .is_some_and(|it| it.set.is_some() && it.failure.is_none())
    {
        REFRESH
    } else {
        RETRY
    };
    if known
        .as_ref()
        .is_none_or(|known| step.elapsed(known.asked, period, now))
    {
        step.push(Action::FetchKeys(url.to_owned()));
        step.again_in(period);
    }
    match known {
        Some(Fetched {
            set: Some((set, until)),
            ..
        }) if until >= now.as_second() => Ok((set, until)),
        Some(Fetched {
            failure: Some(cause),
            ..
        }) => Err(Verdict::Bad(Problem::new(
            "JwksUnavailable",
            format!("{url}: {cause}"),
        ))),
        _ => Err(Verdict::pending("KeysPending", format!("fetching {url}"))),
    }
}

/// In the background, so that a slow provider holds up no other route. Of routes that ask at once, one does it.
pub fn refresh(hub: Arc<Hub>, url: String) {
    let (now, mut sets) = (hub.now(), hub.world.key_sets.lock());
    let known = sets.entry(url.clone()).or_insert(Fetched {
        asked: Timestamp::UNIX_EPOCH,
        set: None,
        failure: None,
    });
    if age(known.asked, now) < RETRY {
        return;
    }
    known.asked = now;
    drop(sets);
    tokio::spawn(async move {
        let outcome = tokio::time::timeout(TIMEOUT, fetch(&url))
            .await
            .map_err(anyhow::Error::from)
            .flatten();
        if let Some(known) = hub.world.key_sets.lock().get_mut(&url) {
            known.failure = outcome.as_ref().err().map(|error| format!("{error:#}"));
            known
                .failure
                .iter()
                .for_each(|cause| tracing::warn!(url, "cannot fetch a JWKS: {cause}"));
            known.set = outcome
                .ok()
                .map(|set| (set, (now.as_second() / HOUR + 24) * HOUR))
                .or(known.set.take());
        }
        hub.world
            .triggers
            .keys(USES_JWKS)
            .into_iter()
            .for_each(|key| hub.wake(MachineId::Route, key));
    });
}

async fn fetch(url: &str) -> anyhow::Result<Blob> {
    let response = web::send(web::client()?.get(url)).await?;
    ensure!(
        response.status() == http::StatusCode::OK,
        "it answered {}",
        response.status()
    );
    let set = web::collect(response.into_body(), MAX_BYTES).await?;
    KeySet::default()
        .add(Format::Jwks, &set)
        .map_err(anyhow::Error::msg)?;
    Ok(Blob(set))
}
