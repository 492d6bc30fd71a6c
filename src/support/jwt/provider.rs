//! Checks signatures with ring, on behalf of jsonwebtoken.

use jsonwebtoken::{
    Algorithm, DecodingKey, DecodingKeyKind,
    crypto::{CryptoProvider, JwtVerifier, KeyUtils},
    errors::ErrorKind,
    signature::{Error, Verifier},
};
use ring::{hmac, signature as schemes};

/// Does nothing after the first call.
pub fn install() {
    let _ = RING.install_default();
}

/// jsonwebtoken's own providers would each bring a second cryptography library.
static RING: CryptoProvider = CryptoProvider {
    signer_factory: |_, _| Err(ErrorKind::InvalidAlgorithm.into()),
    verifier_factory: |algorithm, key| {
        Ok(Box::new(Ring {
            algorithm: *algorithm,
            key: key.clone(),
        }))
    },
    key_utils: KeyUtils::new_unimplemented(),
};

struct Ring {
    algorithm: Algorithm,
    key: DecodingKey,
}

impl JwtVerifier for Ring {
    fn algorithm(&self) -> Algorithm {
        self.algorithm
    }
}

impl Verifier<Vec<u8>> for Ring {
    fn verify(&self, message: &[u8], signature: &Vec<u8>) -> Result<(), Error> {
        let bytes = self.key.try_get_as_bytes().unwrap_or_default();
        let shared = |hash| hmac::verify(&hmac::Key::new(hash, bytes), message, signature);
        let public =
            |scheme| schemes::UnparsedPublicKey::new(scheme, bytes).verify(message, signature);
        let rsa = |scheme: &'static schemes::RsaParameters| match self.key.kind() {
            DecodingKeyKind::RsaModulusExponent { n, e } => {
                // Some providers publish the modulus with a sign byte.
                let n = n.strip_prefix(&[0]).unwrap_or(n);
                schemes::RsaPublicKeyComponents { n, e }.verify(scheme, message, signature)
            }
            _ => public(scheme),
        };
        let verdict = match self.algorithm {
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
