//! Opens an HTTP/1 connection to a pod.

use std::{io, net::SocketAddr};

use bytes::Bytes;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;

use super::socket::{Controls, Socket};

/// For an answer's head, and for a request body that the pod has yet to read.
const MAX_BUFFER: usize = 128 << 10;

pub async fn open<B>(address: SocketAddr) -> io::Result<(SendRequest<B>, Controls)>
where
    B: hyper::body::Body<Data = Bytes, Error: Into<tower::BoxError>> + Send + 'static,
{
    let (socket, controls) = Socket::connect(address).await?;
    // Fission's proxy sends names in title case, and some runtimes compare them so.
    let handshake = http1::Builder::new()
        .title_case_headers(true)
        .max_buf_size(MAX_BUFFER)
        .handshake(TokioIo::new(socket))
        .await;
    let (sender, connection) = handshake.map_err(io::Error::other)?;
    tokio::spawn(connection.with_upgrades());
    Ok((sender, controls))
}
