//! Finds the ServiceAccount that a token is of. The API server decides.
//!
//! Anyone can send tokens, and honest ones all come from the API server's address, so the sender
//! cannot be limited. A token that the cluster's keys have signed waits only for others of its
//! namespace. Any other waits in one slow line, which also serves a cluster that publishes no keys.

use std::{collections::HashMap, time::Duration};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{Request, StatusCode};
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec};
use kube::{Api, Client, api::PostParams};
use parking_lot::{Mutex, RwLock};
use serde::Deserialize;
use tokio::time::{Instant, sleep_until, timeout};

use crate::{
    protocol::access::{ACCOUNT, AUDIENCE},
    support::{
        jwt::{Format, KeySet},
        sha256,
        shares::Shares,
    },
};

/// How long the API server's answer holds.
const FRESH: Duration = Duration::from_secs(30);
const MAX_VERDICTS: usize = 4096;
/// For a review, the wait for its turn included.
const REVIEW_LIMIT: Duration = Duration::from_secs(10);
const REVIEWS_PER_NAMESPACE: usize = 2;
/// After a refusal in the slow line.
const PAUSE: Duration = Duration::from_millis(250);
/// The keys are read again no sooner than this, when a token fits none of them.
const KEYS_PERIOD: Duration = Duration::from_secs(30);
const KEYS_LIMIT: Duration = Duration::from_secs(3);
/// By default every ServiceAccount may read it.
const KEYS_PATH: &str = "/openid/v1/jwks";
const POD_UID: &str = "authentication.kubernetes.io/pod-uid";

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "this takes a token of the ServiceAccount {ACCOUNT:?} for the audience {AUDIENCE:?}, \
         which has not expired and is not a pod's"
    )]
    Invalid,
    #[error("the API server has not reviewed the token; try again")]
    Unreviewed,
}

impl Refusal {
    pub fn status(self) -> StatusCode {
        match self {
            Self::Invalid => StatusCode::FORBIDDEN,
            Self::Unreviewed => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

#[derive(Clone)]
pub struct Account {
    pub namespace: String,
    pub name: String,
    is_a_pods: bool,
}

type Verdict = Result<Account, Refusal>;

pub struct Reviews {
    client: Client,
    keys: RwLock<KeySet>,
    by_namespace: Shares<String>,
    slow_line: tokio::sync::Mutex<SlowLine>,
    /// By [`digest`].
    verdicts: Mutex<HashMap<String, (Instant, Verdict)>>,
}

struct SlowLine {
    next_review: Instant,
    next_keys: Instant,
}

impl Reviews {
    pub fn new(client: Client) -> Self {
        let slow_line = SlowLine {
            next_review: Instant::now(),
            next_keys: Instant::now(),
        };
        Self {
            client,
            keys: RwLock::default(),
            by_namespace: Shares::new(REVIEWS_PER_NAMESPACE),
            slow_line: slow_line.into(),
            verdicts: Mutex::default(),
        }
    }

    /// For the access port. Other accounts' tokens are made by tools such as Vault, and a node can get
    /// a token of any audience for its pods, so neither counts.
    pub async fn namespace_of(&self, token: &str) -> Result<String, Refusal> {
        claimed_account(token)
            .filter(|it| it.name == ACCOUNT)
            .ok_or(Refusal::Invalid)?;
        let account = self.account_of(token, AUDIENCE).await?;
        let counts = account.name == ACCOUNT && !account.is_a_pods;
        counts.then_some(account.namespace).ok_or(Refusal::Invalid)
    }

    pub async fn account_of(&self, token: &str, audience: &str) -> Verdict {
        let claimed = claimed_account(token).ok_or(Refusal::Invalid)?;
        if let Some(verdict) = self.recall(token, audience) {
            return verdict;
        }
        let verdict = timeout(
            REVIEW_LIMIT,
            self.review_in_turn(token, audience, claimed.namespace),
        )
        .await;
        verdict.unwrap_or(Err(Refusal::Unreviewed))
    }

    async fn review_in_turn(&self, token: &str, audience: &str, claimed: String) -> Verdict {
        if self.is_signed(token, audience) {
            let _turn = self.by_namespace.take(claimed).await;
            return self.review(token, audience).await;
        }
        let mut line = self.slow_line.lock().await;
        sleep_until(line.next_review).await;
        // Set first, so that a sender who hangs up cannot skip the pause.
        line.next_review = Instant::now() + PAUSE;
        if line.next_keys <= Instant::now() {
            if let Err(error) = self.read_keys().await {
                tracing::info!("cannot read the cluster's keys at {KEYS_PATH}: {error:#}");
            }
            line.next_keys = Instant::now() + KEYS_PERIOD;
        }
        let verdict = self.review(token, audience).await;
        if verdict.is_ok() {
            line.next_review = Instant::now();
        }
        verdict
    }

    fn is_signed(&self, token: &str, audience: &str) -> bool {
        let audiences = [audience.to_owned()];
        self.keys.read().verify(token, "", &audiences).is_ok()
    }

    async fn read_keys(&self) -> anyhow::Result<()> {
        let request = Request::get(KEYS_PATH).body(Vec::new())?;
        let published = timeout(KEYS_LIMIT, self.client.request_text(request)).await??;
        let mut keys = KeySet::default();
        keys.add(Format::Jwks, published.as_bytes())
            .map_err(anyhow::Error::msg)?;
        *self.keys.write() = keys;
        Ok(())
    }

    async fn review(&self, token: &str, audience: &str) -> Verdict {
        // The answer may have come while this one waited.
        if let Some(verdict) = self.recall(token, audience) {
            return verdict;
        }
        let question = TokenReview {
            spec: TokenReviewSpec {
                audiences: Some(vec![audience.into()]),
                token: Some(token.to_owned()),
            },
            ..Default::default()
        };
        let reviews = Api::all(self.client.clone());
        let answer = reviews.create(&PostParams::default(), &question).await;
        let answer = answer.map_err(|error| {
            tracing::warn!("cannot review a tenant's token: {error}");
            Refusal::Unreviewed
        })?;
        let verdict = reviewed_account(answer, audience).ok_or(Refusal::Invalid);
        self.remember(token, audience, verdict.clone());
        verdict
    }

    fn recall(&self, token: &str, audience: &str) -> Option<Verdict> {
        let verdicts = self.verdicts.lock();
        let (at, verdict) = verdicts.get(&digest(token, audience))?;
        (at.elapsed() < FRESH).then(|| verdict.clone())
    }

    fn remember(&self, token: &str, audience: &str, verdict: Verdict) {
        let mut verdicts = self.verdicts.lock();
        if verdicts.len() >= MAX_VERDICTS {
            verdicts.clear();
        }
        verdicts.insert(digest(token, audience), (Instant::now(), verdict));
    }
}

/// What the token says of itself, unchecked.
fn claimed_account(token: &str) -> Option<Account> {
    #[derive(Deserialize)]
    struct Claims {
        sub: String,
    }
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?);
    let Claims { sub } = serde_json::from_slice(&claims.ok()?).ok()?;
    account_of_user(&sub, false)
}

fn digest(token: &str, audience: &str) -> String {
    sha256(format!("{audience} {token}").as_bytes())
}

fn account_of_user(user: &str, is_a_pods: bool) -> Option<Account> {
    let (namespace, name) = user
        .strip_prefix("system:serviceaccount:")?
        .split_once(':')?;
    Some(Account {
        namespace: namespace.to_owned(),
        name: name.to_owned(),
        is_a_pods,
    })
}

fn reviewed_account(review: TokenReview, audience: &str) -> Option<Account> {
    let status = review.status?;
    let user = status.user?;
    if status.authenticated != Some(true) || !status.audiences?.iter().any(|it| it == audience) {
        return None;
    }
    account_of_user(
        &user.username?,
        user.extra.is_some_and(|extra| extra.contains_key(POD_UID)),
    )
}
