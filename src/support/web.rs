//! An HTTP and HTTPS client for servers outside Fissile.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::TokioExecutor,
};

use super::tls;

pub type Client = legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

pub fn client() -> anyhow::Result<Client> {
    let mut roots = rustls::RootCertStore { roots: webpki_roots::TLS_SERVER_ROOTS.to_vec() };
    // Empty in Fissile's image unless SSL_CERT_FILE names a private CA.
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let tls = tls::client(roots)?;
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_connect_timeout(Some(Duration::from_secs(10)));
    let connector =
        HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().wrap_connector(tcp);
    Ok(legacy::Client::builder(TokioExecutor::new()).build(connector))
}
