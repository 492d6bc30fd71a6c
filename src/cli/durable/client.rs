//! Asks the durable role about one namespace's calls and runs, with a tenant's own rights.

use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use http::{Method, Request, header::HOST};
use http_body_util::Full;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use serde::{Serialize, de::DeserializeOwned};

use crate::cli::{
    access::Access,
    answer::read,
    cluster::Cluster,
    forward::Installation,
    output::{Format, print, print_value},
};

/// One request waits for less than a proxy on the way would.
pub const LONGEST_POLL: Duration = Duration::from_secs(20);

pub struct Client {
    access: Access,
    sender: Option<SendRequest<Full<Bytes>>>,
}

pub fn encoded(text: &str) -> PercentEncode<'_> {
    utf8_percent_encode(text, NON_ALPHANUMERIC)
}

impl Client {
    pub async fn open(cluster: &Cluster, installation: &Installation) -> anyhow::Result<Self> {
        Ok(Self::through(Access::open(cluster, installation).await?))
    }

    pub fn through(access: Access) -> Self {
        Self {
            access,
            sender: None,
        }
    }

    pub async fn get<T: DeserializeOwned>(&mut self, path: &str) -> anyhow::Result<T> {
        self.send(Method::GET, path, Vec::new()).await
    }

    pub async fn post<T: DeserializeOwned>(
        &mut self,
        path: &str,
        body: Vec<u8>,
    ) -> anyhow::Result<T> {
        self.send(Method::POST, path, body).await
    }

    async fn send<T: DeserializeOwned>(
        &mut self,
        method: Method,
        path: &str,
        body: Vec<u8>,
    ) -> anyhow::Result<T> {
        // The router closes a connection that is idle or old.
        let mut open = self.sender.take();
        if let Some(sender) = &mut open
            && sender.ready().await.is_err()
        {
            open = None;
        }
        let mut sender = match open {
            Some(sender) => sender,
            None => {
                let (sender, connection) =
                    handshake(TokioIo::new(self.access.connect_to_durable().await?)).await?;
                tokio::spawn(connection);
                sender
            }
        };
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(HOST, "localhost")
            .body(Full::from(body))?;
        let response = sender
            .send_request(request)
            .await
            .context("the router's connection was cut")?;
        self.sender = Some(sender);
        read(response).await
    }
}

/// JSON is printed without being read again, so that large numbers keep their digits.
pub fn print_as(value: &impl Serialize, format: Format) -> anyhow::Result<()> {
    match format {
        Format::Yaml => print_value(&serde_json::to_value(value)?, format),
        Format::Json | Format::Name => print(serde_json::to_string_pretty(value)? + "\n"),
    }
}
