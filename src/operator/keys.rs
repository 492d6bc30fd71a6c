//! The operator's secrets: its CAs, the key that keeps a revision from revealing a Secret, the one
//! that signs the store's grants, and what the store and the routers mount of them.
//!
//! A new CA is made every period. It is published for half a period before it signs, so that every
//! pod has it by then, and is dropped two periods later. The two keys never change.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Context;
use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, api::PostParams};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use ring::{hmac, rand};
use serde::{Deserialize, Serialize};
use tokio_rustls::TlsAcceptor;

use crate::{
    protocol::{SERVER_NAME, call::routers_secret, store},
    support::{clock::age, tls},
    workload::{KEYS_SECRET, ROUTERS_KEY},
};

const AUTHORITIES: &str = "authorities.json";
const REVISION_KEY: &str = "revision.key";
/// The name and the CA for which the store's certificate was made.
const STORE_TERMS: &str = "store.issued";

/// A CA, in PEM. It has no expiry, so that an operator that was down for long can still be reached.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Authority {
    made: Timestamp,
    certificate: String,
    key: String,
}

fn ca_params(made: Timestamp) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(
        DnType::CommonName,
        format!("Fissile CA {}", made.as_second()),
    );
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params
}

impl Authority {
    fn new(made: Timestamp) -> anyhow::Result<Self> {
        let key = tls::new_key()?;
        Ok(Self {
            made,
            certificate: ca_params(made).self_signed(&key)?.pem(),
            key: key.serialize_pem(),
        })
    }

    /// A new key and its certificate for this name, in PEM.
    fn issue(&self, name: &str) -> anyhow::Result<String> {
        let issuer = Issuer::new(ca_params(self.made), KeyPair::from_pem(&self.key)?);
        let key = tls::new_key()?;
        let certificate = CertificateParams::new([name.to_owned()])?.signed_by(&key, &issuer)?;
        Ok(certificate.pem() + &key.serialize_pem())
    }

    /// The operator's own key is made here and never leaves this process.
    fn acceptor(&self) -> anyhow::Result<TlsAcceptor> {
        tls::acceptor(self.issue(SERVER_NAME)?.as_bytes())
    }

    /// Gives the store a certificate from this CA, unless it has one.
    fn certify_store(&self, data: &mut Stored, namespace: &str) -> anyhow::Result<()> {
        let host = store::host(namespace);
        let terms = ByteString(format!("{host} {}", self.made).into());
        if data.get(STORE_TERMS) != Some(&terms) || !data.contains_key(store::IDENTITY) {
            data.insert(
                store::IDENTITY.into(),
                ByteString(self.issue(&host)?.into()),
            );
            data.insert(STORE_TERMS.into(), terms);
        }
        Ok(())
    }
}

/// The CAs to keep, oldest first: the last two, with a new one if it is due.
fn rotate(
    mut all: Vec<Authority>,
    period: Duration,
    now: Timestamp,
) -> anyhow::Result<Vec<Authority>> {
    if all
        .last()
        .is_none_or(|newest| age(newest.made, now) >= period)
    {
        all.push(Authority::new(now)?);
    }
    Ok(all.split_off(all.len().saturating_sub(2)))
}

fn signer(all: &[Authority], period: Duration, now: Timestamp) -> Option<&Authority> {
    all.iter()
        .rfind(|authority| age(authority.made, now) >= period / 2)
        .or(all.first())
}

/// The Secret's content.
pub type Stored = BTreeMap<String, ByteString>;

/// Whether the two keys that never change are the same in both.
pub fn agree(one: &Stored, other: &Stored) -> bool {
    [REVISION_KEY, store::KEY.0]
        .iter()
        .all(|name| one.get(*name) == other.get(*name))
}

pub struct Keys {
    pub stored: Stored,
    /// Every CA that peers are to trust, in PEM.
    pub bundle: String,
    pub revision: hmac::Key,
    pub store: hmac::Key,
    pub acceptor: TlsAcceptor,
}

impl Keys {
    /// Reads the keys, first making or rotating what is due. Of two replicas that race, one fails
    /// and tries again. A Secret that has been deleted is made again from `remembered`.
    pub async fn refresh(
        secrets: &Api<Secret>,
        namespace: &str,
        period: Duration,
        remembered: &Stored,
    ) -> anyhow::Result<Self> {
        let secret = secrets.get_opt(KEYS_SECRET).await?;
        let data = secret.as_ref().and_then(|secret| secret.data.as_ref());
        let data = data.unwrap_or(remembered).clone();
        let keys = Self::complete(data, namespace, period, Timestamp::now())?;
        let data = Some(keys.stored.clone());
        let params = PostParams::default();
        match secret {
            Some(secret) if secret.data == data => {}
            Some(secret) => {
                let secret = Secret { data, ..secret };
                secrets.replace(KEYS_SECRET, &params, &secret).await?;
            }
            None => {
                let mut secret = Secret::default();
                secret.metadata.name = Some(KEYS_SECRET.into());
                secret.data = data;
                secrets.create(&params, &secret).await?;
            }
        }
        Ok(keys)
    }

    /// Adds what is missing from the Secret's content, or is due.
    fn complete(
        mut data: Stored,
        namespace: &str,
        period: Duration,
        now: Timestamp,
    ) -> anyhow::Result<Self> {
        let known = match data.get(AUTHORITIES) {
            Some(json) => serde_json::from_slice(&json.0).context(AUTHORITIES)?,
            None => Vec::new(),
        };
        let authorities = rotate(known, period, now)?;
        let json = serde_json::to_vec(&authorities)?;
        data.insert(AUTHORITIES.into(), ByteString(json));
        let revision = lasting_key(&mut data, REVISION_KEY)?;
        let store = lasting_key(&mut data, store::KEY.0)?;
        let for_routers = routers_secret(&revision).as_ref().to_vec();
        data.insert(ROUTERS_KEY.into(), ByteString(for_routers));
        let signer = signer(&authorities, period, now).context("there is no CA")?;
        signer.certify_store(&mut data, namespace)?;
        Ok(Self {
            acceptor: signer.acceptor()?,
            bundle: authorities.into_iter().map(|it| it.certificate).collect(),
            stored: data,
            revision,
            store,
        })
    }
}

/// The entry, made if it is missing.
fn lasting_key(data: &mut Stored, name: &str) -> anyhow::Result<hmac::Key> {
    let random = rand::generate(&rand::SystemRandom::new()).ok();
    let fresh: [u8; 32] = random.context("no source of randomness")?.expose();
    let bytes = data.entry(name.into()).or_insert(ByteString(fresh.into()));
    Ok(hmac::Key::new(hmac::HMAC_SHA256, &bytes.0))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rcgen::{PKCS_ECDSA_P256_SHA256, PKCS_ECDSA_P384_SHA384, SignatureAlgorithm};
    use rustls::{
        ClientConfig, NamedGroup, RootCertStore,
        pki_types::{PrivateKeyDer, pem::PemObject},
    };
    use tokio_rustls::TlsConnector;

    use super::*;

    /// The curves of the key exchange and of the server's key.
    async fn handshake_under(
        authority: &Authority,
        first_choice: NamedGroup,
    ) -> (NamedGroup, &'static SignatureAlgorithm) {
        let identity = authority.issue(SERVER_NAME).unwrap();
        let acceptor = tls::acceptor(identity.as_bytes()).unwrap();
        let mut roots = RootCertStore::empty();
        let ca = tls::certificates("ca", authority.certificate.as_bytes());
        roots.add_parsable_certificates(ca.unwrap());
        let mut provider = Arc::unwrap_or_clone(tls::provider());
        provider
            .kx_groups
            .sort_by_key(|it| it.name() != first_choice);
        let config = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        let (near, far) = tokio::io::duplex(1 << 16);
        let name = SERVER_NAME.try_into().unwrap();
        let client = TlsConnector::from(Arc::new(config)).connect(name, near);
        let (client, _server) = tokio::try_join!(client, acceptor.accept(far)).unwrap();
        let exchange = client.get_ref().1.negotiated_key_exchange_group().unwrap();
        let key = PrivateKeyDer::from_pem_slice(identity.as_bytes()).unwrap();
        (
            exchange.name(),
            KeyPair::try_from(&key).unwrap().algorithm(),
        )
    }

    #[tokio::test]
    async fn a_handshake_uses_the_quick_curves_whatever_the_ca_and_the_client_have() {
        let made = Timestamp::UNIX_EPOCH;
        let key = KeyPair::generate_for(&PKCS_ECDSA_P384_SHA384).unwrap();
        let stored = Authority {
            made,
            certificate: ca_params(made).self_signed(&key).unwrap().pem(),
            key: key.serialize_pem(),
        };
        for authority in [Authority::new(made).unwrap(), stored] {
            let quick = (NamedGroup::X25519, &PKCS_ECDSA_P256_SHA256);
            for first_choice in [NamedGroup::X25519, NamedGroup::secp384r1] {
                assert_eq!(handshake_under(&authority, first_choice).await, quick);
            }
        }
    }

    #[test]
    fn whatever_signs_was_published_long_before_and_old_keys_go() {
        let period = Duration::from_secs(100);
        let mut now = Timestamp::UNIX_EPOCH;
        let mut history = vec![rotate(Vec::new(), period, now).unwrap()];
        // The long gap is an operator that was down.
        for seconds in [[10; 25].as_slice(), &[5000], &[10; 25]].concat() {
            now += Duration::from_secs(seconds);
            let all = rotate(history.last().unwrap().clone(), period, now).unwrap();
            let signing = signer(&all, period, now).unwrap();
            assert!(
                history
                    .iter()
                    .rev()
                    .take(4)
                    .all(|published| published.contains(signing)),
                "at {now}"
            );
            history.push(all);
        }
        assert!(
            history
                .last()
                .unwrap()
                .iter()
                .all(|authority| age(authority.made, now) <= period * 2)
        );
    }
}
