//! Certificates for servers and clients that tests run.

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};

use super::NODE;

/// All in PEM. The one certificate is for the node's address, and serves a client too.
pub struct Pki {
    pub ca: String,
    pub cert: String,
    pub key: String,
}

impl Pki {
    pub fn generate() -> Self {
        let ca_key = KeyPair::generate().unwrap();
        let key = KeyPair::generate().unwrap();
        let mut ca = CertificateParams::default();
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        ca.distinguished_name.push(DnType::CommonName, "test CA");
        let pem = ca.self_signed(&ca_key).unwrap().pem();
        let cert = CertificateParams::new([NODE.to_string()])
            .unwrap()
            .signed_by(&key, &Issuer::new(ca, ca_key))
            .unwrap();
        Self {
            ca: pem,
            cert: cert.pem(),
            key: key.serialize_pem(),
        }
    }
}
