//! Calls from one function to another of its namespace: see [`crate::protocol::sibling`].

use std::{sync::Arc, time::Duration};

use http::{HeaderMap, HeaderValue, header::LOCATION};
use tokio::{
    io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt},
    time::timeout,
};
use url::{Position, Url};

use super::{
    direct, directory::Directory, failure::Failure, peers::Peers, same_release, settings::Settings,
    table::Route,
};
use crate::protocol::sibling::{Holder, MAX_CREDENTIAL_BYTES};

/// A fetcher sends its credential at once.
const CREDENTIAL_TIMEOUT: Duration = Duration::from_secs(5);

/// Reads the first line of a fetcher's connection.
pub async fn read_credential(stream: impl AsyncBufRead + Unpin, peers: &Peers) -> Option<Holder> {
    let mut line = String::new();
    let mut stream = stream.take(MAX_CREDENTIAL_BYTES);
    let read = timeout(CREDENTIAL_TIMEOUT, stream.read_line(&mut line)).await;
    read.ok()?.ok()?;
    peers.holder(line.strip_suffix('\n')?)
}

/// The calling function, unless it has been deleted. Its namespace may be another tenant's by then.
pub fn caller(directory: &Directory, holder: &Holder) -> Option<Arc<Settings>> {
    Some(directory.by_uid(&holder.function)?.settings())
}

/// For `/NAME/...`, where the name may have an alias or a version.
pub fn route(directory: &Directory, holder: &Holder, path: &str) -> Result<Arc<Route>, Failure> {
    let caller = caller(directory, holder).ok_or(Failure::BadCredential)?;
    let name = path.split('/').nth(1).unwrap_or_default();
    let callee = caller.function.sibling(name);
    if !directory.has_target(&callee) {
        return Err(Failure::NoSibling);
    }
    let target = same_release::target(directory, &caller, &holder.revision, &callee);
    Ok(direct::route_to(target, format!("/{name}")))
}

/// A function that knows nothing of its prefix redirects to `/login`, and the caller would follow
/// that to a function named `login`. `host` and `path` are those that were called.
pub fn keep_redirect_within_function(headers: &mut HeaderMap, host: &str, path: &str) {
    if let Some(location) = headers.get(LOCATION)
        && let Ok(location) = str::from_utf8(location.as_bytes())
        && let Some(within) = location_within(location, host, path)
        && let Ok(within) = HeaderValue::try_from(within)
    {
        headers.insert(LOCATION, within);
    }
}

/// `None` if it is right as it is.
fn location_within(location: &str, host: &str, path: &str) -> Option<String> {
    let prefix = format!("/{}", path.split('/').nth(1)?);
    let called = Url::parse(&format!("http://{host}{path}")).ok()?;
    let followed = called.join(location).ok()?;
    let rest = followed.path().strip_prefix(&prefix);
    let is_within = rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
    if is_within || followed.origin() != called.origin() {
        return None;
    }
    Some(prefix + &followed[Position::BeforePath..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_stays_within_the_function_unless_it_names_another_host() {
        let cases = [
            ("/f/a", "/login?to=1#x", Some("/f/login?to=1#x")),
            ("/f/a", "/", Some("/f/")),
            ("/f/a", "/foo", Some("/f/foo")),
            ("/f/a", "http://localhost:1/a/", Some("/f/a/")),
            ("/f", "next", Some("/f/next")),
            ("/f/a/b", "next", None),
            ("/f/a", "/f/login", None),
            ("/f/a", "http://localhost:1/f", None),
            ("/f/a", "https://example.com/login", None),
            ("/f/a", "//example.com/login", None),
        ];
        for (path, location, expected) in cases {
            let within = location_within(location, "localhost:1", path);
            assert_eq!(within.as_deref(), expected, "{location}");
        }
    }
}
