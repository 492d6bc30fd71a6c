//! Whether a call with a known dedup key comes from who first used it, and so may read the result.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{HeaderMap, HeaderValue};
use serde_json::Value;

use crate::support::sha256;

/// The beginnings of headers that clients and proxies change with each try. Any other may be the
/// credential that the function checks.
const VOLATILE: [&str; 20] = [
    "baggage",
    "cf-ray",
    "connection",
    "date",
    "forwarded",
    "prefer",
    "sentry-trace",
    "trace",
    "via",
    "x-amzn-trace-id",
    "x-b3-",
    "x-cloud-trace-context",
    "x-envoy-",
    "x-fission-",
    "x-forwarded-for",
    "x-forwarded-port",
    "x-forwarded-server",
    "x-original-forwarded-for",
    "x-real-ip",
    "x-request-id",
];

/// `claims` are those of a token that the route has checked, which may be renewed between two tries.
pub fn digest(headers: &HeaderMap, claims: Option<&HeaderValue>, request: &[&[u8]]) -> String {
    let claims = claims.and_then(|it| BASE64_URL_SAFE_NO_PAD.decode(it).ok());
    let claims: Value = claims
        .and_then(|it| serde_json::from_slice(&it).ok())
        .unwrap_or_default();
    let mut parts = Vec::new();
    if claims["sub"].is_string() {
        parts.push(sha256(
            format!("{} {}", claims["iss"], claims["sub"]).as_bytes(),
        ));
    } else {
        for (name, value) in headers {
            if !VOLATILE.iter().any(|it| name.as_str().starts_with(it)) {
                parts.push(format!("{name}:{}", sha256(value.as_bytes())));
            }
        }
        parts.sort();
    }
    parts.extend(request.iter().map(|it| sha256(it)));
    sha256(parts.join(" ").as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_header_but_a_volatile_one_makes_another_caller() {
        let with = |name: &'static str, value| {
            let mut headers = HeaderMap::new();
            headers.insert(name, HeaderValue::from_static(value));
            digest(&headers, None, &[b"/"])
        };
        assert_ne!(with("x-api-key", "a"), with("x-api-key", "b"));
        assert_eq!(with("traceparent", "a"), with("x-request-id", "b"));
    }
}
