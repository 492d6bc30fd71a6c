//! Keys that verify JSON Web Tokens. The operator reads them to report mistakes, and routers to use them.

use base64::{Engine, prelude::BASE64_STANDARD};
use jsonwebtoken::{
    Algorithm, AlgorithmFamily, DecodingKey, DecodingKeyKind, Validation,
    crypto::{CryptoProvider, JwtVerifier, KeyUtils},
    errors::ErrorKind,
    jwk::{Jwk, PublicKeyUse},
    signature::{Error, Verifier},
};
use ring::{hmac, signature as schemes};
use rustls::pki_types::{AlgorithmIdentifier, SubjectPublicKeyInfoDer, alg_id, pem::PemObject};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::text::{decode, tidy_pem};

/// A shorter shared key could be guessed from one token.
const MIN_SECRET_BYTES: usize = 32;
/// A token with no key id is tried against each.
const MAX_KEYS: usize = 32;
const CURVES: [AlgorithmIdentifier; 3] = [alg_id::ECDSA_P256, alg_id::ECDSA_P384, alg_id::ED25519];
const SUPPORTED: &str = "RSA of 2048 to 8192 bits, P-256, P-384 or Ed25519";

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, Deserialize)]
pub enum Format {
    Shared,
    Pem,
    Jwks,
}

impl Format {
    /// It goes by an entry's name, never its content: a public key that was taken for a shared one would let anyone in.
    pub fn of(name: &str) -> Option<Self> {
        match name.rsplit('.').next()?.to_ascii_lowercase().as_str() {
            "secret" => Some(Self::Shared),
            "pem" | "pub" => Some(Self::Pem),
            "json" => Some(Self::Jwks),
            _ => None,
        }
    }
}

struct Key {
    id: Option<String>,
    /// The one algorithm that its owner allows, if it says.
    algorithm: Option<Algorithm>,
    /// Whoever signs with a shared key may or may not have trimmed what an editor added.
    spellings: Vec<DecodingKey>,
}

#[derive(Default)]
pub struct KeySet(Vec<Key>);

impl KeySet {
    pub fn add(&mut self, format: Format, bytes: &[u8]) -> Result<(), String> {
        let (before, plain) = (self.0.len(), |spellings| Key {
            id: None,
            algorithm: None,
            spellings,
        });
        let text = decode(bytes);
        match (format, &text) {
            (Format::Shared, _) if is_half_a_pair(bytes, text.as_deref().unwrap_or_default()) => {
                return Err(
                    "it holds half of a key pair, not a shared key; name a public key NAME.pem or NAME.json".into()
                );
            }
            (Format::Shared, _) => {
                let mut spellings = vec![
                    text.as_deref().map_or(bytes, |text| text.trim().as_bytes()),
                    bytes,
                ];
                spellings.dedup();
                if spellings[0].len() < MIN_SECRET_BYTES {
                    return Err(format!(
                        "a shared key needs at least {MIN_SECRET_BYTES} bytes"
                    ));
                }
                self.0.push(plain(
                    spellings
                        .into_iter()
                        .flat_map(DecodingKey::from_secret)
                        .collect(),
                ));
            }
            (_, None) => return Err("it is not text".into()),
            (Format::Pem, Some(text)) => {
                for block in tidy_pem(&text.replace("\\n", "\n"))
                    .split("-----BEGIN ")
                    .skip(1)
                {
                    self.0.push(plain(vec![public_key(block)?]));
                }
            }
            (Format::Jwks, Some(text)) => {
                let set: Value = serde_json::from_str(text)
                    .map_err(|error| format!("it is not JSON: {error}"))?;
                let entries = set["keys"]
                    .as_array()
                    .map_or(std::slice::from_ref(&set), Vec::as_slice);
                self.0.extend(entries.iter().filter_map(published_key));
            }
        }
        match self.0.len() {
            count if count == before => {
                Err(format!("it has no public key for signatures: {SUPPORTED}"))
            }
            count if count > MAX_KEYS => Err(format!("there are more than {MAX_KEYS} keys")),
            _ => Ok(()),
        }
    }

    /// Why the token does not pass, if it does not. An empty issuer or list of audiences takes any.
    pub fn verify(
        &self,
        token: &str,
        issuer: &str,
        audiences: &[String],
    ) -> Result<(), &'static str> {
        let _ = RING.install_default();
        let header = jsonwebtoken::decode_header(token).map_err(|_| "it is malformed")?;
        if header.crit.is_some() {
            return Err("it has a critical extension");
        }
        let mut rules = Validation::new(header.alg);
        (rules.validate_nbf, rules.validate_aud, rules.leeway) = (true, !audiences.is_empty(), 30);
        if !audiences.is_empty() {
            rules.set_audience(audiences);
            rules.required_spec_claims.insert("aud".into());
        }
        if !issuer.is_empty() {
            rules.set_issuer(&[issuer]);
            rules.required_spec_claims.insert("iss".into());
        }
        let fits = |it: &&Key| {
            it.algorithm.is_none_or(|only| only == header.alg)
                && (it.id.is_none() || header.kid.is_none() || it.id == header.kid)
        };
        let keys = self.0.iter().filter(fits).flat_map(|key| &key.spellings);
        for key in keys.filter(|key| key.family() == header.alg.family()) {
            let Err(error) = jsonwebtoken::decode::<IgnoredAny>(token, key, &rules) else {
                return Ok(());
            };
            return Err(match error.kind() {
                ErrorKind::InvalidSignature => continue,
                ErrorKind::ExpiredSignature => "it has expired",
                ErrorKind::ImmatureSignature => "it is not valid yet",
                ErrorKind::InvalidIssuer => "it has another issuer",
                ErrorKind::InvalidAudience => "it is for another audience",
                ErrorKind::MissingRequiredClaim(_) => {
                    "it lacks exp, or the iss or aud that the route asks for"
                }
                _ => "it is malformed",
            });
        }
        Err("no key of this route has signed it")
    }
}

fn names(der: &[u8], algorithm: &AlgorithmIdentifier) -> bool {
    der.windows(algorithm.len())
        .any(|part| part == &**algorithm)
}

/// In PEM, JWK, OpenSSH's form, DER or bare base64. A public key that was used as a shared one would let anyone in.
fn is_half_a_pair(bytes: &[u8], text: &str) -> bool {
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
        (_, DecodingKeyKind::RsaModulusExponent { n, .. }) => (256..=1025).contains(&n.len()),
        // DER adds its framing and the exponent.
        (AlgorithmFamily::Rsa, _) => key
            .try_get_as_bytes()
            .is_ok_and(|der| (268..=1040).contains(&der.len())),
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
    let (jwk, known_curve) = (
        Jwk::deserialize(&entry).ok()?,
        matches!(entry["crv"].as_str(), Some("P-256" | "P-384" | "Ed25519")),
    );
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
        spellings: vec![key],
    })
}

/// jsonwebtoken's own providers would each bring a second cryptography library.
static RING: CryptoProvider = CryptoProvider {
    signer_factory: |_, _| Err(ErrorKind::InvalidAlgorithm.into()),
    verifier_factory: |algorithm, key| Ok(Box::new(Ring(*algorithm, key.clone()))),
    key_utils: KeyUtils::new_unimplemented(),
};

struct Ring(Algorithm, DecodingKey);

impl JwtVerifier for Ring {
    fn algorithm(&self) -> Algorithm {
        self.0
    }
}

impl Verifier<Vec<u8>> for Ring {
    fn verify(&self, message: &[u8], signature: &Vec<u8>) -> Result<(), Error> {
        let bytes = self.1.try_get_as_bytes().unwrap_or_default();
        let shared = |hash| hmac::verify(&hmac::Key::new(hash, bytes), message, signature);
        let public =
            |scheme| schemes::UnparsedPublicKey::new(scheme, bytes).verify(message, signature);
        let rsa = |scheme: &'static schemes::RsaParameters| match self.1.kind() {
            DecodingKeyKind::RsaModulusExponent { n, e } => {
                // Some providers publish the modulus with a sign byte.
                let n = n.strip_prefix(&[0]).unwrap_or(n);
                schemes::RsaPublicKeyComponents { n, e }.verify(scheme, message, signature)
            }
            _ => public(scheme),
        };
        let verdict = match self.0 {
            Algorithm::HS256 => shared(hmac::HMAC_SHA256),
            Algorithm::HS384 => shared(hmac::HMAC_SHA384),
            Algorithm::HS512 => shared(hmac::HMAC_SHA512),
            Algorithm::RS256 => rsa(&schemes::RSA_PKCS1_2048_8192_SHA256),
            Algorithm::RS384 => rsa(&schemes::RSA_PKCS1_2048_8192_SHA384),
            Algorithm::RS512 => rsa(&schemes::RSA_PKCS1_2048_8192_SHA512),
            Algorithm::PS256 => rsa(&schemes::RSA_PSS_2048_8192_SHA256),
            Algorithm::PS384 => rsa(&schemes::RSA_PSS_2048_8192_SHA384),
            Algorithm::PS512 => rsa(&schemes::RSA_PSS_2048_8192_SHA512),
            Algorithm::ES256 => public(&schemes::ECDSA_P256_SHA256_FIXED),
            Algorithm::ES384 => public(&schemes::ECDSA_P384_SHA384_FIXED),
            Algorithm::EdDSA => public(&schemes::ED25519),
            _ => return Err(Error::new()),
        };
        verdict.map_err(|_| Error::new())
    }
}

#[cfg(test)]
mod tests {
    use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
    use serde_json::json;

    use super::*;

    const SHARED: &str = "0123456789abcdef0123456789abcdef";

    fn token(algorithm: &str, key: &[u8], claims: Value) -> String {
        let text = [json!({"alg": algorithm}), claims]
            .map(|part| BASE64.encode(part.to_string()))
            .join(".");
        format!(
            "{text}.{}",
            BASE64.encode(hmac::sign(
                &hmac::Key::new(hmac::HMAC_SHA256, key),
                text.as_bytes()
            ))
        )
    }

    fn keys(format: Format, bytes: impl AsRef<[u8]>) -> Result<KeySet, String> {
        let mut keys = KeySet::default();
        keys.add(format, bytes.as_ref()).map(|()| keys)
    }

    #[test]
    fn each_claim_is_checked_and_cannot_be_left_out() {
        let (keys, now) = (
            keys(Format::Shared, format!("\u{feff}{SHARED}\r\n")).unwrap(),
            jiff::Timestamp::now().as_second(),
        );
        let verdict = |change: Value| {
            let mut claims = json!({"exp": now + 100, "iss": "us", "aud": ["other", "api"]});
            json_patch::merge(&mut claims, &change);
            keys.verify(
                &token("HS256", SHARED.as_bytes(), claims),
                "us",
                &["api".into()],
            )
        };
        assert_eq!(verdict(json!({})), Ok(()));
        for change in [
            json!({"exp": now - 100}),
            json!({"exp": null}),
            json!({"exp": "never"}),
            json!({"nbf": now + 100}),
            json!({"iss": "them"}),
            json!({"iss": null}),
            json!({"aud": "other"}),
            json!({"aud": []}),
            json!({"aud": null}),
        ] {
            assert!(verdict(change.clone()).is_err(), "{change}");
        }
    }

    #[test]
    fn neither_no_signature_nor_a_public_key_as_a_shared_one_passes() {
        let pem = rcgen::KeyPair::generate().unwrap().public_key_pem();
        let (public, claims) = (
            keys(Format::Pem, pem.replace('\n', "\r\n")).unwrap(),
            json!({"exp": i32::MAX}),
        );
        for key in [
            pem.as_bytes(),
            public.0[0].spellings[0].try_get_as_bytes().unwrap(),
        ] {
            assert!(
                public
                    .verify(&token("HS256", key, claims.clone()), "", &[])
                    .is_err()
            );
        }
        let unsigned = token("none", b"", claims)
            .rsplit_once('.')
            .unwrap()
            .0
            .to_owned()
            + ".";
        assert!(
            keys(Format::Shared, SHARED)
                .unwrap()
                .verify(&unsigned, "", &[])
                .is_err()
        );
    }

    #[test]
    fn weak_private_and_published_shared_keys_are_refused() {
        let published = json!({"keys": [{"kty": "oct", "k": BASE64.encode(SHARED)}]}).to_string();
        let private = rcgen::KeyPair::generate().unwrap().serialize_pem();
        let public = rcgen::KeyPair::generate().unwrap().public_key_pem();
        let bare: String = public
            .lines()
            .filter(|line| !line.starts_with('-'))
            .collect();
        assert!(
            keys(Format::Shared, &bare).is_err()
                && keys(Format::Shared, BASE64_STANDARD.decode(bare).unwrap()).is_err()
        );
        let short = json!({"kty": "RSA", "n": BASE64.encode([0xff; 128]), "e": "AQAB"}).to_string();
        let curve = json!({"kty": "EC", "crv": "P-521", "x": "AQAB", "y": "AQAB"}).to_string();
        for (format, texts) in [
            (Format::Shared, ["short", &public, &short]),
            (Format::Jwks, [&published, &short, &curve]),
            (Format::Pem, [&private, "", &short]),
        ] {
            texts
                .iter()
                .for_each(|text| assert!(keys(format, text).is_err(), "{text}"));
        }
    }

    #[test]
    fn keys_are_read_as_people_paste_them() {
        let pem = rcgen::KeyPair::generate().unwrap().public_key_pem();
        assert!(keys(Format::Pem, pem.replace('\n', "\\n")).is_ok());
        let padded = json!({"kty": "RSA", "n": BASE64.encode([0xff; 256]) + "==", "e": "AQAB"});
        assert!(keys(Format::Jwks, padded.to_string()).is_ok());
        let mut set = KeySet::default();
        let taken = (0..40).take_while(|_| {
            set.add(Format::Shared, format!("{SHARED}\n").as_bytes())
                .is_ok()
        });
        assert_eq!(taken.count(), 32);
    }
}
