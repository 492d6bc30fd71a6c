//! The operator's secrets: its CAs, the key that keeps a revision from revealing a Secret, the one that signs
//! the store's grants, and what the store and the routers mount of them.
//!
//! A new CA is made every period. It is published for half a period before it signs, so that every pod has it by
//! then, and is dropped two periods later. The two keys never change.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Context;
use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api,
    api::{ObjectMeta, PostParams},
};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use ring::{hmac, rand};
use serde::{Deserialize, Serialize};
use tokio_rustls::TlsAcceptor;

use super::action::age;
use crate::{
    protocol::{SERVER_NAME, store},
    support::tls,
};

pub const KEYS_SECRET: &str = "fissile-keys";
const AUTHORITIES: &str = "authorities.json";
const REVISION_KEY: &str = "revision.key";
/// The entry that routers mount.
pub const ROUTERS_KEY: &str = "routers.key";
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
        let key = KeyPair::generate()?;
        Ok(Self {
            made,
            certificate: ca_params(made).self_signed(&key)?.pem(),
            key: key.serialize_pem(),
        })
    }

    /// A new key and its certificate for this name, in PEM.
    fn issue(&self, name: &str) -> anyhow::Result<String> {
        let (issuer, key) = (
            Issuer::new(ca_params(self.made), KeyPair::from_pem(&self.key)?),
            KeyPair::generate()?,
        );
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

/// By this routers know each other and the grants of triggers, and from it they derive the tokens of calls.
pub fn routers_secret(revision_key: &hmac::Key) -> hmac::Tag {
    hmac::sign(revision_key, b"routers")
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
    /// Reads the keys, first making or rotating what is due. Of two replicas that race, one fails and tries again.
    /// A Secret that has been deleted is made again from `remembered`.
    pub async fn refresh(
        secrets: &Api<Secret>,
        namespace: &str,
        period: Duration,
        remembered: &Stored,
    ) -> anyhow::Result<Self> {
        let (stored, now) = (secrets.get_opt(KEYS_SECRET).await?, Timestamp::now());
        let mut data = stored
            .as_ref()
            .and_then(|secret| secret.data.clone())
            .unwrap_or_else(|| remembered.clone());
        let known = data
            .get(AUTHORITIES)
            .map(|json| serde_json::from_slice(&json.0))
            .transpose()
            .context(AUTHORITIES)?;
        let authorities = rotate(known.unwrap_or_default(), period, now)?;
        data.insert(
            AUTHORITIES.into(),
            ByteString(serde_json::to_vec(&authorities)?),
        );
        let mut key = |name: &str| {
            let fresh: [u8; 32] = rand::generate(&rand::SystemRandom::new())
                .ok()
                .context("no source of randomness")?
                .expose();
            anyhow::Ok(hmac::Key::new(
                hmac::HMAC_SHA256,
                &data
                    .entry(name.into())
                    .or_insert(ByteString(fresh.into()))
                    .0,
            ))
        };
        let (revision, store) = (key(REVISION_KEY)?, key(store::KEY.0)?);
        data.insert(
            ROUTERS_KEY.into(),
            ByteString(routers_secret(&revision).as_ref().into()),
        );
        let signer = signer(&authorities, period, now).context("there is no CA")?;
        signer.certify_store(&mut data, namespace)?;
        let (content, data, post) = (data.clone(), Some(data), PostParams::default());
        match stored {
            Some(secret) if secret.data == data => {}
            Some(secret) => {
                _ = secrets
                    .replace(KEYS_SECRET, &post, &Secret { data, ..secret })
                    .await?
            }
            None => {
                let metadata = ObjectMeta {
                    name: Some(KEYS_SECRET.into()),
                    ..Default::default()
                };
                secrets
                    .create(
                        &post,
                        &Secret {
                            metadata,
                            data,
                            ..Default::default()
                        },
                    )
                    .await?;
            }
        }
        let acceptor = signer.acceptor()?;
        Ok(Self {
            stored: content,
            bundle: authorities
                .into_iter()
                .map(|authority| authority.certificate)
                .collect(),
            revision,
            store,
            acceptor,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_signs_was_published_long_before_and_old_keys_go() {
        let (period, mut now) = (Duration::from_secs(100), Timestamp::UNIX_EPOCH);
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
