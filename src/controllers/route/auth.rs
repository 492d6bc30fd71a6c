//! Gives the routers the keys of a route that asks for a token. Without them they let nobody in.

use jiff::Timestamp;

use super::{
    effect::Effect,
    view::{View, secret},
};
use crate::{
    api::{HTTPTrigger, common::Problem, http_edge::Jwt, reason::Reason},
    engine::{Step, Verdict},
    protocol::{fetcher::Blob, router::RouteKeys},
    queries::sources::{Content, Unavailable},
    support::{
        jwt::{Format, KeySet},
        kubernetes::uid,
    },
};

const MAX_KEY_BYTES: usize = 64 << 10;

/// `None` while a Secret is being read, which wakes the route.
pub fn supply_keys(
    step: &mut Step<Effect>,
    trigger: &HTTPTrigger,
    view: &View,
    now: Timestamp,
) -> Option<Verdict> {
    let route = uid(&trigger.metadata).into();
    let Some(jwt) = trigger.spec.jwt() else {
        step.effect(Effect::SetKeys(route, None));
        return Some(Verdict::Good);
    };
    let mut until = None;
    let entries = if let Some(secret) = secret(trigger) {
        match view.sources.require(secret) {
            Ok(content) => from_secret(jwt, &content),
            Err(Unavailable::Refused(problem)) => Err(problem),
            Err(Unavailable::Unread(secret)) => {
                step.effect(Effect::Read(secret));
                return None;
            }
        }
    } else if let Err(problem) = check_allowed(&jwt.jwks_url, view) {
        Err(problem)
    } else {
        match view.key_sets.current(step, &jwt.jwks_url, now) {
            Ok(set) => {
                until = Some(set.until);
                Ok(vec![(Format::Jwks, set.keys)])
            }
            // Routers go on with what an earlier leader gave them, until that is too old.
            Err(verdict) => return Some(verdict),
        }
    };
    let keys = RouteKeys {
        source: jwt.source(),
        entries: entries.clone().unwrap_or_default(),
        until,
    };
    step.effect(Effect::SetKeys(route, Some(keys)));
    Some(entries.map_or_else(Verdict::Bad, |_| Verdict::Good))
}

fn check_allowed(url: &str, view: &View) -> Result<(), Problem> {
    if let Some(platform) = view.platform()
        && platform.spec.jwks_urls.iter().flatten().any(|it| it == url)
    {
        return Ok(());
    }
    let message = format!("an administrator must add {url} to the Platform's jwksUrls");
    Err(Problem::new(Reason::JwksNotAllowed, message))
}

fn from_secret(jwt: &Jwt, content: &Content) -> Result<Vec<(Format, Blob)>, Problem> {
    let invalid = |cause: String| {
        Problem::new(
            Reason::InvalidKeys,
            format!("Secret {:?}: {cause}", jwt.secret),
        )
    };
    let mut set = KeySet::default();
    let mut entries = Vec::new();
    for (name, bytes) in content.iter() {
        let Some(format) = Format::of(name) else {
            continue;
        };
        set.add(format, &bytes.0)
            .map_err(|cause| invalid(format!("{name}: {cause}")))?;
        entries.push((format, bytes.clone()));
    }
    match entries.iter().map(|(_, bytes)| bytes.0.len()).sum() {
        0 => Err(invalid(
            "it has no entry named secret, *.secret, *.pem, *.pub or *.json".into(),
        )),
        1..=MAX_KEY_BYTES => Ok(entries),
        _ => Err(invalid(format!(
            "its keys take more than {MAX_KEY_BYTES} bytes"
        ))),
    }
}
