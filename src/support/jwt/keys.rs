//! Reads keys in each of their formats, and refuses those that are unsafe.

use std::ops::RangeInclusive;

use base64::{Engine, prelude::BASE64_STANDARD};
use jsonwebtoken::{
    Algorithm, AlgorithmFamily, DecodingKey, DecodingKeyKind, Header,
    jwk::{Jwk, PublicKeyUse},
};
use rustls::pki_types::{AlgorithmIdentifier, SubjectPublicKeyInfoDer, alg_id, pem::PemObject};
use serde::Deserialize;
use serde_json::Value;

use crate::support::text::tidy_pem;

/// A shorter shared key could be guessed from one token.
const MIN_SECRET_BYTES: usize = 32;
/// 2048 to 8192 bits, and perhaps a sign byte.
const RSA_MODULUS_BYTES: RangeInclusive<usize> = 256..=1025;
/// The same, with DER's framing and the exponent.
const RSA_DER_BYTES: RangeInclusive<usize> = 268..=1040;
const CURVES: [AlgorithmIdentifier; 3] = [alg_id::ECDSA_P256, alg_id::ECDSA_P384, alg_id::ED25519];
pub const SUPPORTED: &str = "RSA of 2048 to 8192 bits, P-256, P-384 or Ed25519";

pub struct Key {
    id: Option<String>,
    /// The one algorithm that its owner allows, if it says.
    algorithm: Option<Algorithm>,
    pub material: DecodingKey,
}

impl Key {
    fn unnamed(material: DecodingKey) -> Self {
        Self {
            id: None,
            algorithm: None,
            material,
        }
    }

    pub fn may_have_signed(&self, header: &Header) -> bool {
        self.material.family() == header.alg.family()
            && self.algorithm.is_none_or(|only| only == header.alg)
            && (self.id.is_none() || header.kid.is_none() || self.id == header.kid)
    }
}

/// The key is exactly these bytes, with any line break at their end.
pub fn shared(bytes: &[u8]) -> Result<Key, String> {
    if is_half_a_pair(bytes) {
        let problem = "it holds half of a key pair, not a shared key; \
            name a public key NAME.pem or NAME.json";
        return Err(problem.into());
    }
    if bytes.len() < MIN_SECRET_BYTES {
        return Err(format!(
            "a shared key needs at least {MIN_SECRET_BYTES} bytes"
        ));
    }
    let material = DecodingKey::from_secret(bytes).map_err(|error| error.to_string())?;
    Ok(Key::unnamed(material))
}

pub fn from_pem(bytes: &[u8]) -> Result<Vec<Key>, String> {
    let pem = tidy_pem(&text(bytes)?.replace("\\n", "\n"));
    let blocks = pem.split("-----BEGIN ").skip(1);
    blocks
        .map(|block| public_key(block).map(Key::unnamed))
        .collect()
}

/// Reads a set of keys, or one alone.
pub fn from_jwks(bytes: &[u8]) -> Result<Vec<Key>, String> {
    let set: Value =
        serde_json::from_str(text(bytes)?).map_err(|error| format!("it is not JSON: {error}"))?;
    let entries = match set["keys"].as_array() {
        Some(entries) => entries,
        None => std::slice::from_ref(&set),
    };
    Ok(entries.iter().filter_map(published_key).collect())
}

fn text(bytes: &[u8]) -> Result<&str, &'static str> {
    str::from_utf8(bytes).map_err(|_| "it is not text in UTF-8")
}

fn names(der: &[u8], algorithm: &AlgorithmIdentifier) -> bool {
    der.windows(algorithm.len())
        .any(|part| part == &**algorithm)
}

/// In PEM, JWK, OpenSSH's form, DER or bare base64. A public key that was used as a shared one
/// would let anyone in.
fn is_half_a_pair(bytes: &[u8]) -> bool {
    // All these forms but DER are ASCII. Without the other bytes, they show in UTF-16 too.
    let text: String = bytes
        .iter()
        .filter(|byte| byte.is_ascii() && **byte != 0)
        .map(|byte| char::from(*byte))
        .collect();
    let bare = BASE64_STANDARD
        .decode(text.split_whitespace().collect::<String>())
        .unwrap_or_default();
    ["-----BEGIN ", "\"kty\"", " AAAA"]
        .iter()
        .any(|mark| text.contains(mark))
        || CURVES
            .iter()
            .chain([&alg_id::RSA_ENCRYPTION])
            .any(|id| names(bytes, id) || names(&bare, id))
}

/// `block` is what follows `-----BEGIN `.
fn public_key(block: &str) -> Result<DecodingKey, String> {
    let label = block.split('-').next().unwrap_or_default();
    if !label.ends_with("PUBLIC KEY") {
        let command = if label == "CERTIFICATE" {
            "x509 -pubkey -noout"
        } else {
            "pkey -pubout"
        };
        return Err(format!(
            "it holds something other than a PUBLIC KEY; `openssl {command}` gives one"
        ));
    }
    let pem = format!("-----BEGIN {block}").into_bytes();
    let readers = [
        DecodingKey::from_rsa_pem,
        DecodingKey::from_ec_pem,
        DecodingKey::from_ed_pem,
    ];
    let known_curve = SubjectPublicKeyInfoDer::from_pem_slice(&pem)
        .is_ok_and(|der| CURVES.iter().any(|id| names(&der, id)));
    let key = readers
        .iter()
        .find_map(|read| read(&pem).ok())
        .filter(|key| can_verify(key, known_curve));
    key.ok_or_else(|| format!("a key is not {SUPPORTED}"))
}

fn can_verify(key: &DecodingKey, known_curve: bool) -> bool {
    match (key.family(), key.kind()) {
        (AlgorithmFamily::Hmac, _) => false,
        (_, DecodingKeyKind::RsaModulusExponent { n, .. }) => RSA_MODULUS_BYTES.contains(&n.len()),
        (AlgorithmFamily::Rsa, _) => key
            .try_get_as_bytes()
            .is_ok_and(|der| RSA_DER_BYTES.contains(&der.len())),
        _ => known_curve,
    }
}

/// Sets also hold keys for encryption and of other types. A shared key in one is no secret.
fn published_key(entry: &Value) -> Option<Key> {
    let mut entry = entry.clone();
    // Some providers pad their numbers.
    for field in ["n", "e", "x", "y"] {
        if let Some(Value::String(number)) = entry.get_mut(field) {
            number.truncate(number.trim_end_matches('=').len());
        }
    }
    let jwk = Jwk::deserialize(&entry).ok()?;
    let known_curve = matches!(entry["crv"].as_str(), Some("P-256" | "P-384" | "Ed25519"));
    let key = DecodingKey::from_jwk(&jwk)
        .ok()
        .filter(|key| can_verify(key, known_curve))?;
    let algorithm = entry["alg"].as_str().map(str::parse).transpose().ok()?;
    let signs = jwk
        .common
        .public_key_use
        .is_none_or(|purpose| purpose == PublicKeyUse::Signature);
    signs.then_some(Key {
        id: jwk.common.key_id,
        algorithm,
        material: key,
    })
}
