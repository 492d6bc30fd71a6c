//! How one router shows another which it is.

use http::{HeaderName, HeaderValue};
use ring::hmac;

/// On a router's health check: a challenge, and in the answer, its proof of being that router.
pub const PROOF: HeaderName = HeaderName::from_static("x-fissile-proof");
/// Beside the proof: the [`EDITION`] that the router reads. With none, it is 0.
pub const READS: HeaderName = HeaderName::from_static("x-fissile-reads");
/// It rises with each kind of caller that routers can name to each other. During an upgrade, a
/// router that does not know a caller's kind would take its call for a public one.
pub const EDITION: u32 = 2;
/// The first whose routers lend slots.
pub const LENDING_EDITION: u32 = 2;

pub fn edition(header: Option<&HeaderValue>) -> u32 {
    let text = header.and_then(|value| value.to_str().ok());
    text.and_then(|text| text.parse().ok()).unwrap_or(0)
}

/// Addresses get reused, so a router proves which one it is before it is sent a call.
pub fn proof(key: &hmac::Key, router: &str, challenge: &[u8]) -> String {
    hex::encode(hmac::sign(
        key,
        &[router.as_bytes(), b" ", challenge].concat(),
    ))
}
