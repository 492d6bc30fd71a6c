//! What a function sees of a caller's headers, and what the caller sees of the function's.

use std::{net::IpAddr, time::Duration};

use http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{CONNECTION, CONTENT_LENGTH, COOKIE, FORWARDED, TRANSFER_ENCODING, UPGRADE},
};
use hyper::body::Body;
use percent_encoding::{CONTROLS, utf8_percent_encode};

use crate::protocol::{
    call::{MAX_CALLS_HEADER, TIMEOUT_HEADER, TOKEN_HEADER},
    durable::PASSWORD_HEADER,
    router::COMPONENT_HEADER,
    trigger::GRANT_HEADER,
};

pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-fission-request-id");
pub const COMPONENT: HeaderName = HeaderName::from_static(COMPONENT_HEADER);
/// The caller's `Host`, when that header must name a Service.
pub const CALLERS_HOST: HeaderName = HeaderName::from_static("x-fission-host");
/// The version that takes the call, if its function has one.
pub const VERSION: HeaderName = HeaderName::from_static("x-fission-function-version");
const CLAIMS: HeaderName = HeaderName::from_static("x-fission-jwt-claims");
/// The platform's headers that a trigger sets itself.
const FROM_TRIGGERS: [&str; 2] = ["x-fission-timer-", "x-fission-mqtrigger-"];
const FULL_URL: HeaderName = HeaderName::from_static("x-fission-full-url");
const PREFIX: HeaderName = HeaderName::from_static("x-fission-prefix");
const TOKEN: HeaderName = HeaderName::from_static(TOKEN_HEADER);
const MAX_CALLS: HeaderName = HeaderName::from_static(MAX_CALLS_HEADER);
const TIMEOUT: HeaderName = HeaderName::from_static(TIMEOUT_HEADER);
const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const IDENTITY: [HeaderName; 4] = [
    HeaderName::from_static("x-fission-function-uid"),
    HeaderName::from_static("x-fission-function-name"),
    HeaderName::from_static("x-fission-function-namespace"),
    HeaderName::from_static("x-fission-function-resourceversion"),
];

/// Room for the headers that the router adds to a call, so that the map grows only once.
const ADDED_HEADERS: usize = 16;

/// What a route's checks have made of a call.
#[derive(Default)]
pub struct Pass {
    /// Of a token, encoded as they came.
    pub claims: Option<HeaderValue>,
    pub told: Vec<(HeaderName, HeaderValue)>,
    /// The header with a credential that the function is not to have.
    pub withheld: Option<HeaderName>,
}

/// What the router tells a function about a call.
pub struct Call<'a> {
    /// The request's id and the function's identity. A call that is stored gets them as it is made.
    pub identity: Option<(&'a HeaderValue, &'a [HeaderValue; 4])>,
    pub full_url: &'a str,
    /// What has been taken off the front of the path, or empty.
    pub prefix: &'a str,
    /// Shows the runtime that a router calls.
    pub token: Option<HeaderValue>,
    /// The function's limit for one pod, which the runtime keeps too; 0 for no limit.
    pub max_calls: u32,
    /// How long the call may run, for a runtime that tells its handler.
    pub timeout: Option<Duration>,
    pub host: &'a str,
    pub peer: IpAddr,
    pub websocket: bool,
    /// It comes from a trigger.
    pub granted: bool,
    pub pass: Pass,
}

/// Only WebSocket upgrades are passed on: any other, such as h2c, would be a way round the router.
pub fn asks_for_websocket(headers: &HeaderMap) -> bool {
    headers
        .get(UPGRADE)
        .is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
        && connection_tokens(headers).any(|token| token.eq_ignore_ascii_case("upgrade"))
}

fn connection_tokens(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    headers
        .get_all(CONNECTION)
        .iter()
        .flat_map(|value| value.to_str().unwrap_or_default().split(','))
        .map(str::trim)
}

/// Removes the headers of this hop, and those that `also` names.
fn remove(headers: &mut HeaderMap, also: impl Fn(&str) -> bool) {
    const HOP: [&str; 8] = [
        "connection",
        "keep-alive",
        "proxy-connection",
        "proxy-authenticate",
        "proxy-authorization",
        "te",
        "transfer-encoding",
        "upgrade",
    ];
    // A length beside a transfer coding describes nothing, and the next hop might believe it.
    let coded = headers.contains_key(TRANSFER_ENCODING);
    let unwanted = |name: &&HeaderName| {
        let name = name.as_str();
        HOP.contains(&name)
            || also(name)
            || (coded && name == "content-length")
            || connection_tokens(headers).any(|token| token.eq_ignore_ascii_case(name))
    };
    for name in headers.keys().filter(unwanted).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
}

/// CGI-style runtimes read any punctuation as `_`, so `X_Fission_Params_Id` would pass for the real
/// thing. Some WSGI servers let `Script-Name` move the path that the runtime routes by.
fn is_forged(name: &str) -> bool {
    let starts_like = |model: &str| {
        let alike = |(a, b): (u8, u8)| a == b || (b == b'-' && !a.is_ascii_alphanumeric());
        name.len() >= model.len() && name.bytes().zip(model.bytes()).all(alike)
    };
    ["x-fission-", TOKEN_HEADER, MAX_CALLS_HEADER, TIMEOUT_HEADER]
        .into_iter()
        .any(starts_like)
        || name == "script_name"
}

/// Users' text stays text: a control character is sent percent-encoded, and anything else as it is.
fn text(value: &str) -> HeaderValue {
    HeaderValue::from_bytes(value.as_bytes())
        .or_else(|_| HeaderValue::try_from(utf8_percent_encode(value, CONTROLS).to_string()))
        .unwrap_or(HeaderValue::from_static(""))
}

fn joined(
    headers: &HeaderMap,
    name: &HeaderName,
    separator: &str,
    last: Option<&str>,
) -> Option<HeaderValue> {
    let values = headers
        .get_all(name)
        .iter()
        .map(HeaderValue::as_bytes)
        .chain(last.map(str::as_bytes));
    HeaderValue::from_bytes(&values.collect::<Vec<_>>().join(separator.as_bytes())).ok()
}

/// What is missing from the front of `sent` in the path that the function sees, to which a slash
/// may have been added.
pub fn removed_prefix<'a>(sent: &'a str, seen: &str) -> &'a str {
    sent.strip_suffix(seen)
        .or_else(|| sent.strip_suffix(seen.strip_prefix('/')?))
        .unwrap_or_default()
}

/// What a call's first router has said of it, which the router that delivers it must keep.
pub fn said_earlier(headers: &HeaderMap) -> HeaderMap {
    let is_kept = |name: &HeaderName| {
        let text = name.as_str();
        let is_of_this_hop =
            text.starts_with(PASSWORD_HEADER) || [GRANT_HEADER, "x-fission-drawn"].contains(&text);
        name == FORWARDED_FOR || (text.starts_with("x-fission-") && !is_of_this_hop)
    };
    let kept = headers.iter().filter(|(name, _)| is_kept(name));
    kept.map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

/// Puts those back, once the request has been prepared.
pub fn restore(headers: &mut HeaderMap, said_earlier: HeaderMap) {
    headers.remove(PREFIX);
    headers.remove(FULL_URL);
    headers.extend(said_earlier);
}

pub fn prepare_request<'a>(
    headers: &mut HeaderMap,
    call: &Call,
    variables: impl IntoIterator<Item = (&'a str, &'a str)>,
) {
    let is_own =
        |name: &str| call.granted && FROM_TRIGGERS.iter().any(|prefix| name.starts_with(prefix));
    remove(headers, |name| {
        (is_forged(name) && !is_own(name)) || name == "expect"
    });
    headers.reserve(ADDED_HEADERS);
    if let Some(token) = &call.token {
        headers.insert(TOKEN, token.clone());
    }
    if call.max_calls > 0 {
        headers.insert(MAX_CALLS, call.max_calls.into());
    }
    if let Some(timeout) = call.timeout {
        let milliseconds = u64::try_from(timeout.as_millis()).unwrap_or(u64::MAX);
        headers.insert(TIMEOUT, milliseconds.into());
    }
    if !call.prefix.is_empty() {
        headers.insert(PREFIX, text(call.prefix));
    }
    headers
        .entry(FORWARDED_PROTO)
        .or_insert(HeaderValue::from_static("http"));
    if let Some(name) = &call.pass.withheld {
        headers.remove(name);
    }
    headers.extend(call.pass.told.iter().cloned());
    if let Some(claims) = &call.pass.claims {
        headers.insert(CLAIMS, claims.clone());
    }
    if call.websocket {
        upgrade(headers);
    }
    // HTTP/2 may split cookies over several fields; HTTP/1.1 may not.
    if headers.get_all(COOKIE).iter().nth(1).is_some()
        && let Some(cookies) = joined(headers, &COOKIE, "; ", None)
    {
        headers.insert(COOKIE, cookies);
    }
    if !headers.contains_key(FORWARDED) && !headers.contains_key(FORWARDED_HOST) {
        let host = token_or_quoted(call.host);
        headers.insert(FORWARDED, text(&format!("host={host};")));
        headers.insert(FORWARDED_HOST, text(call.host));
    }
    let peer = call.peer.to_string();
    if let Some(chain) = joined(headers, &FORWARDED_FOR, ", ", Some(&peer)) {
        headers.insert(FORWARDED_FOR, chain);
    }
    if let Some((request_id, identity)) = call.identity {
        headers.extend(IDENTITY.into_iter().zip(identity.clone()));
        headers.insert(REQUEST_ID, request_id.clone());
    }
    headers.insert(FULL_URL, text(call.full_url));
    for (name, value) in variables {
        if let Ok(name) = HeaderName::try_from(format!("x-fission-params-{name}")) {
            headers.append(name, text(value));
        }
    }
}

/// Says outright that a body has no known length, or hyper would take a GET to have none.
pub fn mark_length(headers: &mut HeaderMap, body: &impl Body) {
    if !body.is_end_stream() && body.size_hint().exact().is_none() {
        headers.remove(CONTENT_LENGTH);
        headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
}

/// The home router does the rest.
pub fn prepare_for_peer(headers: &mut HeaderMap, websocket: bool) {
    let chunked = headers.remove(TRANSFER_ENCODING);
    remove(headers, |name| name == "expect");
    if let Some(chunked) = chunked {
        headers.insert(TRANSFER_ENCODING, chunked);
    }
    if websocket {
        upgrade(headers);
    }
}

pub fn clean_response(headers: &mut HeaderMap, websocket: bool, from_function: bool) {
    remove(headers, |name| from_function && name == COMPONENT);
    if websocket {
        upgrade(headers);
    }
}

fn upgrade(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

/// A value for `Forwarded`. RFC 7239 takes only a token bare, which a port or an IPv6 address is
/// not.
fn token_or_quoted(value: &str) -> String {
    // A header's name is a token too.
    if HeaderName::try_from(value).is_ok() {
        return value.to_owned();
    }
    format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prepared(sent: &[(&'static str, &'static str)], variable: &str) -> HeaderMap {
        let mut headers: HeaderMap = sent
            .iter()
            .map(|(n, v)| (n.parse().unwrap(), v.parse().unwrap()))
            .collect();
        let identity = ["u", "n", "ns", "1"].map(HeaderValue::from_static);
        let peer = IpAddr::from([10, 0, 0, 1]);
        let call = Call {
            identity: Some((&identity[0], &identity)),
            full_url: "/a?b",
            prefix: "/a",
            token: Some(HeaderValue::from_static("token")),
            max_calls: 2,
            timeout: Some(Duration::from_secs(3)),
            host: "h",
            peer,
            websocket: false,
            granted: false,
            pass: Pass::default(),
        };
        prepare_request(&mut headers, &call, [("id", variable)]);
        headers
    }

    #[test]
    fn a_caller_can_neither_forge_nor_remove_the_platforms_headers() {
        let sent = [
            ("x-fission-function-name", "evil"),
            ("x_fission_params_admin", "1"),
            ("x-fission-timer-name", "t"),
            ("x-fission-jwt-claims", "e30"),
            ("x.fission.params.admin", "1"),
            ("connection", "x-fission-function-uid, x-private"),
            ("x-private", "1"),
        ];
        let headers = prepared(&sent, "7");
        assert_eq!(
            headers
                .get_all("x-fission-function-name")
                .iter()
                .collect::<Vec<_>>(),
            ["n"]
        );
        assert_eq!(headers["x-fission-function-uid"], "u");
        assert!(
            sent[1..]
                .iter()
                .all(|(name, _)| !headers.contains_key(*name))
        );
    }

    #[test]
    fn only_the_routers_token_and_limit_reach_the_runtime() {
        let headers = prepared(
            &[
                (TOKEN_HEADER, "mine"),
                (MAX_CALLS_HEADER, "99"),
                ("x_fissile_max_calls", "99"),
                (TIMEOUT_HEADER, "99"),
            ],
            "",
        );
        assert_eq!(headers.get_all(TOKEN).iter().collect::<Vec<_>>(), ["token"]);
        assert_eq!(headers.get_all(MAX_CALLS).iter().collect::<Vec<_>>(), ["2"]);
        assert_eq!(
            headers.get_all(TIMEOUT).iter().collect::<Vec<_>>(),
            ["3000"]
        );
        assert!(!headers.contains_key("x_fissile_max_calls"));
    }

    #[test]
    fn a_function_is_told_the_address_that_its_caller_used() {
        assert_eq!(prepared(&[], "")[FORWARDED_PROTO], "http");
        assert_eq!(
            prepared(&[("x-forwarded-proto", "https")], "")[FORWARDED_PROTO],
            "https"
        );
        assert_eq!(prepared(&[("x-fission-prefix", "/evil")], "")[PREFIX], "/a");
        let cases = [
            ("/a", "/", "/a"),
            ("/a/", "/", "/a"),
            ("/caf%C3%A9/b", "/b", "/caf%C3%A9"),
            ("/a/b", "/a/b", ""),
        ];
        for (sent, seen, prefix) in cases {
            assert_eq!(removed_prefix(sent, seen), prefix);
        }
    }

    #[test]
    fn a_path_variable_cannot_start_a_new_header() {
        assert_eq!(
            prepared(&[], "a\r\nb: c")["x-fission-params-id"],
            "a%0D%0Ab: c"
        );
        assert_eq!(
            prepared(&[], "é")["x-fission-params-id"].as_bytes(),
            "é".as_bytes()
        );
    }

    #[test]
    fn forwarding_headers_and_cookies_are_joined() {
        let headers = prepared(
            &[
                ("x-forwarded-for", "1.1.1.1"),
                ("cookie", "a=1"),
                ("cookie", "b=2"),
            ],
            "",
        );
        assert_eq!(
            headers
                .get_all("x-forwarded-for")
                .iter()
                .collect::<Vec<_>>(),
            ["1.1.1.1, 10.0.0.1"]
        );
        assert_eq!(
            headers.get_all("cookie").iter().collect::<Vec<_>>(),
            ["a=1; b=2"]
        );
        assert_eq!(headers["forwarded"], "host=h;");
    }

    #[test]
    fn a_forwarded_host_is_quoted_unless_it_is_a_token() {
        for (host, expected) in [
            ("Shop.example", "Shop.example"),
            ("shop.example:8080", r#""shop.example:8080""#),
            ("[fd00::1]", r#""[fd00::1]""#),
            (r#"a";for=\"#, r#""a\";for=\\""#),
        ] {
            assert_eq!(token_or_quoted(host), expected);
        }
    }
}
