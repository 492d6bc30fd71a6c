//! The key sets at the addresses that the Platform allows. Redirects are not followed: they could
//! lead anywhere.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, ensure};
use bytes::Bytes;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use url::Url;

use super::effect::Effect;
use crate::{
    api::{common::Problem, reason::Reason, route_auth::DISCOVERY_PATH},
    engine::{Step, Verdict},
    protocol::fetcher::Blob,
    support::{
        clock::age,
        jwt::{Format, KeySet},
        web,
    },
};

const REFRESH: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(5);
/// The most often that callers can have a provider asked.
const EARLY_SPACING: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(4);
const MAX_BYTES: usize = 256 << 10;
/// A set that cannot be refreshed is trusted this long. The end moves by whole hours, so that
/// routers are seldom told.
const TRUSTED_HOURS: i64 = 24;
const HOUR: i64 = 3600;

#[derive(Clone)]
pub struct Trusted {
    pub keys: Blob,
    /// In Unix time.
    pub until: i64,
}

/// What is known of one address.
#[derive(Clone, Default)]
struct Fetched {
    asked: Timestamp,
    /// The last good set.
    set: Option<Trusted>,
    failure: Option<String>,
    /// The Platform's addresses, when it was last due.
    allowed: Vec<String>,
}

struct Request {
    url: String,
    allowed: Vec<String>,
    asked: Timestamp,
}

pub struct KeySets {
    by_url: Mutex<HashMap<String, Fetched>>,
    requests: mpsc::UnboundedSender<Request>,
    queue: Mutex<mpsc::UnboundedReceiver<Request>>,
}

impl KeySets {
    pub fn new() -> Self {
        let (requests, queue) = mpsc::unbounded_channel();
        Self {
            by_url: Mutex::default(),
            requests,
            queue: Mutex::new(queue),
        }
    }

    /// Has the set fetched when that is due.
    pub fn current(
        &self,
        step: &mut Step<Effect>,
        url: &str,
        now: Timestamp,
    ) -> Result<Trusted, Verdict> {
        let known = self.by_url.lock().get(url).cloned().unwrap_or_default();
        let is_well = known.set.is_some() && known.failure.is_none();
        let period = if is_well { REFRESH } else { RETRY };
        if step.elapsed(known.asked, period, now) {
            step.effect(Effect::FetchKeys(url.to_owned()));
            step.again_in(period);
        }
        if let Some(set) = known.set
            && set.until >= now.as_second()
        {
            return Ok(set);
        }
        Err(match known.failure {
            Some(cause) => Verdict::Bad(Problem::new(
                Reason::JwksUnavailable,
                format!("{url}: {cause}"),
            )),
            None => Verdict::pending(Reason::KeysPending, format!("fetching {url}")),
        })
    }

    /// Leaves it to [`Self::keep_fetching`], so that a slow provider holds up no other route.
    /// Routes that ask at once share one fetch.
    pub fn refresh(&self, url: String, allowed: Vec<String>, now: Timestamp) {
        let mut by_url = self.by_url.lock();
        let known = by_url.entry(url.clone()).or_default();
        known.allowed = allowed;
        self.ask(known, url, RETRY, now);
    }

    /// As [`Self::refresh`], for a set that may have a new key. Anyone can claim so with a token, so
    /// this fetches no new address.
    pub fn refresh_early(&self, url: &str, now: Timestamp) {
        if let Some(known) = self.by_url.lock().get_mut(url) {
            self.ask(known, url.to_owned(), EARLY_SPACING, now);
        }
    }

    fn ask(&self, known: &mut Fetched, url: String, spacing: Duration, now: Timestamp) {
        if age(known.asked, now) >= spacing {
            known.asked = now;
            // It cannot fail: the other end is in `self` too.
            let _ = self.requests.send(Request {
                url,
                allowed: known.allowed.clone(),
                asked: now,
            });
        }
    }

    /// Runs for ever. It calls `on_fetch` after each fetch, whether or not that worked.
    pub async fn keep_fetching(&self, on_fetch: impl Fn() + Sync) -> anyhow::Result<()> {
        let requests = stream::poll_fn(|context| self.queue.lock().poll_recv(context));
        let serve = |request| async {
            self.serve(request).await;
            on_fetch();
        };
        requests.for_each_concurrent(None, serve).await;
        anyhow::bail!("the fetching of key sets has stopped")
    }

    async fn serve(
        &self,
        Request {
            url,
            allowed,
            asked,
        }: Request,
    ) {
        let outcome = tokio::time::timeout(TIMEOUT, fetch(&url, &allowed)).await;
        let mut by_url = self.by_url.lock();
        let known = by_url.entry(url.clone()).or_default();
        match outcome.map_err(anyhow::Error::from).flatten() {
            Ok(keys) => {
                let until = (asked.as_second() / HOUR + TRUSTED_HOURS) * HOUR;
                known.set = Some(Trusted { keys, until });
                known.failure = None;
            }
            Err(error) => {
                tracing::warn!(url, "cannot fetch a JWKS: {error:#}");
                known.failure = Some(format!("{error:#}"));
            }
        }
    }
}

async fn get(url: &str) -> anyhow::Result<Bytes> {
    let response = web::send(web::client()?.get(url)).await?;
    ensure!(
        response.status() == http::StatusCode::OK,
        "it answered {}",
        response.status()
    );
    web::collect(response.into_body(), MAX_BYTES).await
}

/// The address of the key set that an issuer's OpenID configuration names.
fn discovered(issuer: &str, configuration: &[u8], allowed: &[String]) -> anyhow::Result<String> {
    #[derive(serde::Deserialize)]
    struct Configuration {
        issuer: String,
        jwks_uri: String,
    }
    let found: Configuration =
        serde_json::from_slice(configuration).context("it is no OpenID configuration")?;
    ensure!(
        found.issuer.trim_end_matches('/') == issuer,
        "it is that of another issuer, {:?}",
        found.issuer
    );
    let is_own = Url::parse(&found.jwks_uri)?.origin() == Url::parse(issuer)?.origin();
    ensure!(
        is_own || allowed.contains(&found.jwks_uri),
        "its keys are on another host; an administrator must add {} to the Platform's jwksUrls",
        found.jwks_uri
    );
    Ok(found.jwks_uri)
}

async fn fetch(url: &str, allowed: &[String]) -> anyhow::Result<Blob> {
    let mut set = get(url).await?;
    if let Some(issuer) = url.strip_suffix(DISCOVERY_PATH) {
        set = get(&discovered(issuer, &set, allowed)?)
            .await
            .context("its key set")?;
    }
    KeySet::default()
        .add(Format::Jwks, &set)
        .map_err(anyhow::Error::msg)?;
    Ok(Blob(set))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_issuer_leads_only_to_its_own_host_or_to_an_address_that_is_allowed() {
        let leads = |issuer: &str, keys: &str| {
            let configuration = serde_json::json!({"issuer": issuer, "jwks_uri": keys}).to_string();
            discovered(
                "https://a.example",
                configuration.as_bytes(),
                &["https://b.example/k".into()],
            )
            .is_ok()
        };
        assert!(
            leads("https://a.example/", "https://a.example/k")
                && leads("https://a.example", "https://b.example/k")
        );
        for keys in [
            "http://a.example/k",
            "https://a.example:8443/k",
            "https://a.example@c.example/k",
        ] {
            assert!(!leads("https://a.example", keys), "{keys}");
        }
        assert!(!leads("https://c.example", "https://a.example/k"));
    }
}
