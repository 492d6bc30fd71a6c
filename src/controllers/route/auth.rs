//! Gives the routers the keys of a route that asks for a token or an API key. Without them
//! they let nobody in.

use jiff::Timestamp;

use super::{
    api_keys,
    effect::Effect,
    view::{View, secret},
};
use crate::{
    api::{
        HTTPTrigger,
        common::Problem,
        reason::Reason,
        route_auth::{DISCOVERY_PATH, Jwt},
    },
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
    let auth = trigger.spec.auth.as_ref();
    let Some(auth) = auth.filter(|it| it.jwt.is_some() || it.api_keys.is_some()) else {
        step.effect(Effect::SetKeys(route, None));
        return Some(Verdict::Good);
    };
    let content = match secret(trigger)
        .map(|it| view.sources.require(it))
        .transpose()
    {
        Ok(content) => Ok(content),
        Err(Unavailable::Refused(problem)) => Err(problem),
        Err(Unavailable::Unread(secret)) => {
            step.effect(Effect::Read(secret));
            return None;
        }
    };
    let mut keys = RouteKeys {
        source: auth.source(),
        entries: Vec::new(),
        api_keys: Default::default(),
        until: None,
    };
    let Some(jwt) = &auth.jwt else {
        let read = content.and_then(|content| {
            api_keys::read(
                auth.secret(),
                &content.unwrap_or_default(),
                &mut keys.api_keys,
            )
        });
        step.effect(Effect::SetKeys(route, Some(keys)));
        return Some(read.map_or_else(Verdict::Bad, |()| Verdict::Good));
    };
    let entries = if let Some(content) = content.transpose() {
        content.and_then(|content| from_secret(jwt, &content))
    } else if let Err(problem) = check_allowed(&jwt.keys_url(), view) {
        Err(problem)
    } else {
        match view.key_sets.current(step, &jwt.keys_url(), now) {
            Ok(set) => {
                keys.until = Some(set.until);
                Ok(vec![(Format::Jwks, set.keys)])
            }
            // Routers go on with what an earlier leader gave them, until that is too old.
            Err(verdict) => return Some(verdict),
        }
    };
    keys.entries = entries.clone().unwrap_or_default();
    step.effect(Effect::SetKeys(route, Some(keys)));
    Some(entries.map_or_else(Verdict::Bad, |_| Verdict::Good))
}

fn check_allowed(url: &str, view: &View) -> Result<(), Problem> {
    let issuer = url.strip_suffix(DISCOVERY_PATH);
    let is_it = |listed: &String| listed == url || issuer == Some(listed.trim_end_matches('/'));
    if view.allowed_key_urls().iter().any(is_it) {
        return Ok(());
    }
    let message = format!(
        "an administrator must add {} to the Platform's jwksUrls",
        issuer.unwrap_or(url)
    );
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
