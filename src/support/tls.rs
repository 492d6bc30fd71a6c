//! The one choice of TLS provider, and the settings of clients and servers.

use std::sync::Arc;

use anyhow::Context;
use rcgen::{CertificateParams, KeyPair, PKCS_ECDSA_P256_SHA256};
use rustls::{
    ClientConfig, NamedGroup, RootCertStore, ServerConfig,
    crypto::{CryptoProvider, ring::kx_group},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio_rustls::TlsAcceptor;

/// The variable with authorities to trust beside the public ones, in PEM.
pub const EXTRA_CA: &str = "EXTRA_CA_CERTS";

/// It prefers X25519. ring has no quick code for P-384, which rustls would try first, and a new
/// leader makes a handshake with every function pod.
#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but it is what kube and rcgen are built with"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(CryptoProvider {
        kx_groups: vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1],
        ..rustls::crypto::ring::default_provider()
    })
}

/// On P-256, where rcgen's own choice is P-384: see [`provider`].
pub fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)
}

pub fn client(roots: RootCertStore) -> Result<ClientConfig, rustls::Error> {
    let builder =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

/// `identity` is a certificate and its key, in PEM.
pub fn acceptor(identity: &[u8]) -> anyhow::Result<TlsAcceptor> {
    let certificate = CertificateDer::from_pem_slice(identity)?;
    let key = PrivateKeyDer::from_pem_slice(identity)?;
    let mut provider = Arc::unwrap_or_clone(provider());
    // A server of rustls would insist on it, whatever the order.
    provider
        .kx_groups
        .retain(|group| group.name() != NamedGroup::secp384r1);
    let config = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key)?;
    Ok(Arc::new(config).into())
}

/// For clients that check no certificate, such as scrapers and the API server's Service proxy.
pub fn self_signed_acceptor() -> anyhow::Result<TlsAcceptor> {
    let key = new_key()?;
    let certificate = CertificateParams::new(["localhost".to_owned()])?.self_signed(&key)?;
    acceptor((certificate.pem() + &key.serialize_pem()).as_bytes())
}

/// The public authorities, and the private ones that this process has been given.
pub fn usual_roots() -> RootCertStore {
    let mut roots = RootCertStore {
        roots: webpki_roots::TLS_SERVER_ROOTS.to_vec(),
    };
    // Empty in Fissile's image unless SSL_CERT_FILE names a file.
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let extra = std::env::var(EXTRA_CA).unwrap_or_default();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(extra.as_bytes()).flatten());
    roots
}

/// With no `ca`, it trusts the [`usual_roots`]. `identity` is a certificate and its key.
pub fn from_pem(
    ca: Option<&[u8]>,
    identity: Option<(&[u8], &[u8])>,
) -> anyhow::Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    match ca {
        Some(ca) => {
            for root in certificates("ca", ca)? {
                roots.add(root).context("ca")?;
            }
        }
        None => roots = usual_roots(),
    }
    let Some((cert, key)) = identity else {
        return Ok(client(roots)?);
    };
    let key = PrivateKeyDer::from_pem_slice(key)
        .ok()
        .context("key holds no private key in PEM, or an encrypted one")?;
    let builder =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(builder
        .with_root_certificates(roots)
        .with_client_auth_cert(certificates("cert", cert)?, key)?)
}

/// `name` is what an error calls the PEM.
pub fn certificates(name: &str, pem: &[u8]) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(pem).flatten().collect();
    anyhow::ensure!(!found.is_empty(), "{name} holds no certificate in PEM");
    Ok(found)
}
