//! How one router shows another which it is.

use http::HeaderName;
use ring::hmac;

/// On a router's health check: a challenge, and in the answer, its proof of being that router.
pub const PROOF: HeaderName = HeaderName::from_static("x-fissile-proof");

/// Addresses get reused, so a router proves which one it is before it is sent a call.
pub fn proof(key: &hmac::Key, router: &str, challenge: &[u8]) -> String {
    hex::encode(hmac::sign(
        key,
        &[router.as_bytes(), b" ", challenge].concat(),
    ))
}
