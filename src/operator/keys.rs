//! The operator's secrets: its CA, and the key that keeps a revision from revealing a Secret. Made once, on first start.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Context;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use ring::{hmac, rand};
use rustls::{ServerConfig, pki_types::PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::{protocol::SERVER_NAME, support::tls};

const SECRET: &str = "fissile-keys";

pub struct Keys {
    /// In PEM.
    pub ca: String,
    pub revision: hmac::Key,
    pub acceptor: TlsAcceptor,
}

fn ca_params() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "Fissile CA");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params
}

fn generate() -> anyhow::Result<Secret> {
    let key = KeyPair::generate()?;
    let revision: [u8; 32] =
        rand::generate(&rand::SystemRandom::new()).ok().context("no source of randomness")?.expose();
    let data = [
        ("ca.crt", ca_params().self_signed(&key)?.pem().into_bytes()),
        ("ca.key", key.serialize_pem().into_bytes()),
        ("revision.key", revision.to_vec()),
    ];
    Ok(Secret {
        metadata: ObjectMeta { name: Some(SECRET.into()), ..Default::default() },
        data: Some(data.map(|(name, bytes)| (name.to_owned(), ByteString(bytes))).into()),
        ..Default::default()
    })
}

impl Keys {
    pub async fn load_or_create(client: &Client, namespace: &str) -> anyhow::Result<Self> {
        let secrets = Api::<Secret>::namespaced(client.clone(), namespace);
        let secret = match secrets.create(&PostParams::default(), &generate()?).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => secrets.get(SECRET).await,
            created => created,
        };
        let context = || format!("Secret {namespace}/{SECRET}");
        Self::parse(&secret.with_context(context)?.data.unwrap_or_default()).with_context(context)
    }

    /// The server's own key is made here and never leaves this process.
    fn parse(data: &BTreeMap<String, ByteString>) -> anyhow::Result<Self> {
        let bytes = |name: &str| data.get(name).map(|value| &value.0).with_context(|| format!("it has no {name}"));
        let issuer = Issuer::new(ca_params(), KeyPair::from_pem(str::from_utf8(bytes("ca.key")?)?)?);
        let key = KeyPair::generate()?;
        let certificate = CertificateParams::new([SERVER_NAME.to_owned()])?.signed_by(&key, &issuer)?;
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        let builder = ServerConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions()?;
        let tls = builder.with_no_client_auth().with_single_cert(vec![certificate.into()], key)?;
        Ok(Self {
            ca: String::from_utf8(bytes("ca.crt")?.clone())?,
            revision: hmac::Key::new(hmac::HMAC_SHA256, bytes("revision.key")?),
            acceptor: Arc::new(tls).into(),
        })
    }
}
