//! An HTTP and HTTPS client, and bodies.

use std::{io, time::Duration};

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use http_body_util::{BodyExt, Full, Limited, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::{Body, Frame};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::TokioExecutor,
};
use tokio_util::io::ReaderStream;

use super::tls;

pub type Client<B = Full<Bytes>> = legacy::Client<HttpsConnector<HttpConnector>, B>;
/// A body that need not fit in memory.
pub type Streamed = UnsyncBoxBody<Bytes, io::Error>;

pub fn streamed(chunks: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> Streamed {
    StreamBody::new(chunks.map_ok(Frame::data)).boxed_unsync()
}

pub fn chunks(file: std::fs::File) -> ReaderStream<tokio::fs::File> {
    ReaderStream::with_capacity(file.into(), 256 << 10)
}

/// A whole body of at most `limit` bytes.
pub async fn collect(
    body: impl Body<Error: Into<tower::BoxError>>,
    limit: usize,
) -> anyhow::Result<Bytes> {
    Ok(Limited::new(body, limit)
        .collect()
        .await
        .map_err(anyhow::Error::from_boxed)?
        .to_bytes())
}

/// For Fissile's own roles: it trusts these CAs, in PEM, and no others.
pub fn client_trusting<B: Body<Data: Send> + Send>(authorities: &str) -> anyhow::Result<Client<B>> {
    Ok(with_tls(tls::from_pem(Some(authorities.as_bytes()), None)?))
}

pub fn client<B: Body<Data: Send> + Send>() -> anyhow::Result<Client<B>> {
    let mut roots = rustls::RootCertStore {
        roots: webpki_roots::TLS_SERVER_ROOTS.to_vec(),
    };
    // Empty in Fissile's image unless SSL_CERT_FILE names a private CA.
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Ok(with_tls(tls::client(roots)?))
}

fn with_tls<B: Body<Data: Send> + Send>(tls: rustls::ClientConfig) -> Client<B> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_connect_timeout(Some(Duration::from_secs(10)));
    let connector = HttpsConnectorBuilder::new()
        .with_tls_config(tls)
        .https_or_http()
        .enable_http1()
        .wrap_connector(tcp);
    legacy::Client::builder(TokioExecutor::new()).build(connector)
}
