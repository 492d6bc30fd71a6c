//! Gives the routers the keys of a route that asks for a token. Without them they let nobody in.

use jiff::Timestamp;

use super::jwks;
use crate::{
    api::{HTTPTrigger, common::Problem, http_edge::Jwt},
    operator::{
        action::{Action, Step},
        conditions::Verdict,
        ledger::Command,
        sources::{self, Source, Unavailable},
        world::World,
    },
    protocol::{fetcher::Blob, router::RouteKeys},
    support::{
        jwt::{Format, KeySet},
        kubernetes::uid,
    },
};

/// The index term of the routes that use a JWKS.
pub const USES_JWKS: &str = "jwks";
const MAX_KEY_BYTES: usize = 64 << 10;

pub fn secret(trigger: &HTTPTrigger) -> Option<Source> {
    Source::secret(&trigger.metadata, &trigger.spec.jwt()?.secret)
}

/// `None` while a Secret is being read, which wakes this machine.
pub fn supply_keys(
    step: &mut Step,
    trigger: &HTTPTrigger,
    world: &World,
    now: Timestamp,
) -> Option<Verdict> {
    let route = uid(&trigger.metadata).into();
    let Some(jwt) = trigger.spec.jwt() else {
        step.command(Command::Keys(route, None));
        return Some(Verdict::Good);
    };
    let keys = match secret(trigger).map(|secret| sources::require(secret, world)) {
        Some(Err(Unavailable::Unread(secret))) => {
            step.push(Action::Read(secret));
            return None;
        }
        Some(Err(Unavailable::Refused(problem))) => Err(problem),
        Some(Ok(content)) => from_secret(jwt, content.iter()).map(|entries| (entries, None)),
        None if world.platform().is_none_or(|it| {
            !it.spec
                .jwks_urls
                .iter()
                .flatten()
                .any(|url| *url == jwt.jwks_url)
        }) =>
        {
            let message = format!(
                "an administrator must add {} to the Platform's jwksUrls",
                jwt.jwks_url
            );
            Err(Problem::new("JwksNotAllowed", message))
        }
        None => match jwks::current(step, &jwt.jwks_url, world, now) {
            Ok((set, until)) => Ok((vec![(Format::Jwks, set)], Some(until))),
            // Routers go on with what an earlier leader gave them, until that is too old.
            Err(verdict) => return Some(verdict),
        },
    };
    let (entries, until) = keys.clone().unwrap_or_default();
    step.command(Command::Keys(
        route,
        Some(RouteKeys {
            source: jwt.source(),
            entries,
            until,
        }),
    ));
    Some(keys.map_or_else(Verdict::Bad, |_| Verdict::Good))
}

fn from_secret<'a>(
    jwt: &Jwt,
    content: impl Iterator<Item = (&'a String, &'a Blob)>,
) -> Result<Vec<(Format, Blob)>, Problem> {
    let invalid =
        |cause: String| Problem::new("InvalidKeys", format!("Secret {:?}: {cause}", jwt.secret));
    let (mut set, mut entries) = (KeySet::default(), Vec::new());
    for (name, bytes, format) in
        content.filter_map(|(name, bytes)| Some((name, bytes, Format::of(name)?)))
    {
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
