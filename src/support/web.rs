//! The settings that every HTTP client shares, and helpers for bodies.

use std::{io, time::Duration};

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use http_body_util::{BodyExt, Limited, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::{Body, Frame};
pub use reqwest::Client;
use reqwest::{ClientBuilder, RequestBuilder, redirect};
use tokio_util::io::ReaderStream;

use super::tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Each read of a file is a trip to a blocking thread, so few and large reads are fastest.
const FILE_CHUNK_BYTES: usize = 256 << 10;

pub type Response = http::Response<reqwest::Body>;
/// A body that need not fit in memory.
pub type Streamed = UnsyncBoxBody<Bytes, io::Error>;

/// A client for what may be outside the cluster. It heeds the settings of [`super::egress`].
pub fn client() -> anyhow::Result<Client> {
    Ok(client_builder()?.build()?)
}

/// As [`client`], for a caller that has settings to add.
pub fn client_builder() -> anyhow::Result<ClientBuilder> {
    Ok(builder_with(tls::client(tls::usual_roots())?))
}

/// A client for Fissile's own services. It trusts only these CAs, in PEM, and uses no proxy.
pub fn client_trusting(authorities: &str) -> anyhow::Result<Client> {
    let tls = tls::from_pem(Some(authorities.as_bytes()), None)?;
    Ok(builder_with(tls).no_proxy().build()?)
}

/// No redirect is followed. reqwest's own TLS settings need the system's CA files, which the image
/// lacks.
pub fn builder_with(tls: rustls::ClientConfig) -> ClientBuilder {
    let builder = Client::builder()
        .tls_backend_preconfigured(tls)
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .user_agent("fissile");
    // reqwest's default would cut an upload that a busy server leaves unread for 30 s.
    #[cfg(target_os = "linux")]
    let builder = builder.tcp_user_timeout(None);
    builder
}

/// Use this rather than reqwest's `send`, whose errors quote the URL. A query may hold
/// credentials, and errors end up in logs and status.
pub async fn send(request: RequestBuilder) -> anyhow::Result<Response> {
    let response = request.send().await.map_err(reqwest::Error::without_url)?;
    Ok(response.into())
}

pub fn streamed(chunks: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> Streamed {
    StreamBody::new(chunks.map_ok(Frame::data)).boxed_unsync()
}

pub fn chunks(file: std::fs::File) -> ReaderStream<tokio::fs::File> {
    ReaderStream::with_capacity(file.into(), FILE_CHUNK_BYTES)
}

/// A whole body of at most `limit` bytes.
pub async fn collect(
    body: impl Body<Error: Into<tower::BoxError>>,
    limit: usize,
) -> anyhow::Result<Bytes> {
    let collected = Limited::new(body, limit).collect().await;
    Ok(collected.map_err(anyhow::Error::from_boxed)?.to_bytes())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use http::{HeaderValue, StatusCode, header::LOCATION};

    use super::*;
    use crate::support::net::{self, Listener, reply};

    #[tokio::test]
    async fn a_redirect_is_not_followed_and_a_body_stops_at_its_limit() {
        let address = net::serve_locally(async |_| {
            let mut response = reply(StatusCode::FOUND, "12345");
            let location = HeaderValue::from_static("/elsewhere");
            response.headers_mut().insert(LOCATION, location);
            response
        })
        .await;
        let request = client().unwrap().get(format!("http://{address}/"));
        let response = send(request).await.unwrap();
        assert_eq!(response.status(), StatusCode::FOUND);
        assert!(collect(response, 4).await.is_err());
    }

    #[tokio::test]
    async fn only_the_given_authority_is_trusted_and_an_error_quotes_no_query() {
        let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let other = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let identity = own.cert.pem() + &own.signing_key.serialize_pem();
        let listener = Listener::bind_loopback(0, 4).await.unwrap();
        let url = format!("https://{}/?grant=hidden", listener.address());
        let listener = listener.with_tls(Arc::new(move || tls::acceptor(identity.as_bytes())));
        tokio::spawn(net::serve(listener, async |_| reply(StatusCode::OK, "")));

        let trusting = client_trusting(&own.cert.pem()).unwrap();
        let response = send(trusting.get(&url)).await.unwrap();
        assert_eq!(response.status(), StatusCode::OK);

        let distrusting = client_trusting(&other.cert.pem()).unwrap();
        let error = format!("{:#}", send(distrusting.get(&url)).await.unwrap_err());
        assert!(error.contains("certificate"), "{error}");
        assert!(!error.contains("hidden"), "{error}");
    }
}
