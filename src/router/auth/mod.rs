//! Decides whether a call may pass its route: who calls, what they may do, and how often. Whatever
//! cannot be decided is refused.

mod authorizer;
mod guard;
mod identity;
mod keyring;
mod limit;
mod rules;

use std::sync::OnceLock;

use http::{HeaderMap, HeaderName, Method, Uri};
use tokio::time::Instant;

pub use self::{authorizer::Callee, guard::Guard, keyring::Keyring};
use self::{authorizer::Decisions, limit::Limits};
use super::{failure::Failure, headers::Pass, review::Reviews};

const AUTHORIZER_HEADER: HeaderName = HeaderName::from_static("x-fission-authorizer");

#[derive(Default)]
pub struct Checks {
    /// Not those of the access port, so that a flood on a route cannot keep the CLI out.
    pub reviews: OnceLock<Reviews>,
    limits: Limits,
    decisions: Decisions,
}

pub struct Asked<'a> {
    pub method: &'a Method,
    pub host: &'a str,
    pub uri: &'a Uri,
    pub headers: &'a HeaderMap,
}

/// Whether the route refuses a call for how its headers are written. Passing it on would tidy them.
pub fn is_ambiguous(guard: &Guard, headers: &HeaderMap) -> bool {
    let authorizer = guard.auth.authorizer.as_ref();
    authorizer.is_some_and(|it| authorizer::shown_headers(it, headers).is_err())
}

impl Checks {
    /// The limit comes before the authorizer, which it so protects too. `find` gives the function of
    /// that name.
    pub async fn admit(
        &self,
        keyring: &Keyring,
        guard: &Guard,
        asked: Asked<'_>,
        find: impl Fn(&str) -> Option<Callee>,
    ) -> Result<Pass, Failure> {
        let auth = &guard.auth;
        let (claims, mut pass) =
            identity::of(keyring, self.reviews.get(), guard, asked.headers).await?;
        rules::check(
            auth.rules.as_deref().unwrap_or_default(),
            asked.method,
            &claims,
        )?;
        if let Some(limit) = &auth.rate_limit {
            let value = rules::claim(&claims, &limit.by).to_string();
            self.limits
                .take(&guard.route, &value, limit, Instant::now())
                .map_err(Failure::RateLimited)?;
        }
        if let Some(authorizer) = &auth.authorizer {
            let callee = find(&authorizer.function)
                .ok_or(Failure::NoDecision("the authorizer's function is missing"))?;
            let question = serde_json::json!({
                "method": asked.method.as_str(),
                "host": asked.host,
                "path": asked.uri.path(),
                "query": asked.uri.query().unwrap_or_default(),
                "headers": authorizer::shown_headers(authorizer, asked.headers)?,
                "claims": claims,
            });
            let context = self
                .decisions
                .ask(&callee, question.to_string(), authorizer.seconds())
                .await?;
            pass.told.extend(context.map(|it| (AUTHORIZER_HEADER, it)));
        }
        Ok(pass)
    }
}
