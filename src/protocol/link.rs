//! A framed, long-lived connection, and how a peer opens one to the operator.

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use bytes::Bytes;
use futures::{SinkExt, StreamExt, stream::FuturesUnordered};
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    net::TcpStream,
    time::{Instant, sleep, timeout, timeout_at},
};
use tokio_rustls::{TlsConnector, TlsStream};
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use super::{Hello, Role, SERVER_NAME, VERSION, Welcome};
use crate::support::{Backoff, tls};

/// An empty frame is sent after this long without another, so that a dead peer is noticed.
const HEARTBEAT: Duration = Duration::from_secs(3);
const SILENCE_LIMIT: Duration = Duration::from_secs(9);
/// An operator that has just gone answers no SYN, and one that is paused, no handshake.
const STEP_TIMEOUT: Duration = Duration::from_secs(2);
/// A dial that takes this long gets a rival.
const RIVAL_AFTER: Duration = Duration::from_millis(400);
/// Room for an assignment with the most files allowed, in base64.
const MAX_FRAME_TO_PEER: usize = 16 << 20;

pub struct Link {
    frames: Framed<TlsStream<TcpStream>, LengthDelimitedCodec>,
    heard: Instant,
    spoke: Instant,
    max_incoming: usize,
}

impl Link {
    pub fn new(stream: impl Into<TlsStream<TcpStream>>, max_incoming: usize) -> Self {
        let codec = LengthDelimitedCodec::builder()
            .max_frame_length(max_incoming)
            .new_codec();
        let frames = Framed::with_capacity(stream.into(), codec, 1024);
        Self {
            frames,
            heard: Instant::now(),
            spoke: Instant::now(),
            max_incoming,
        }
    }

    /// Lets a peer that has proved itself send larger frames.
    pub fn allow_incoming(&mut self, bytes: usize) {
        self.max_incoming = bytes;
        self.frames.codec_mut().set_max_frame_length(bytes);
    }

    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.queue(serde_json::to_vec(message)?.into())?;
        let flush = SinkExt::<Bytes>::flush(&mut self.frames);
        timeout(SILENCE_LIMIT, flush).await?
    }

    fn queue(&mut self, frame: Bytes) -> io::Result<()> {
        self.spoke = Instant::now();
        // The codec has one limit for both directions.
        self.frames
            .codec_mut()
            .set_max_frame_length(MAX_FRAME_TO_PEER);
        let queued = self.frames.start_send_unpin(frame);
        self.frames
            .codec_mut()
            .set_max_frame_length(self.max_incoming);
        queued
    }

    /// The next message that this version understands. It keeps the link alive meanwhile, and is safe to cancel.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        loop {
            if self.spoke.elapsed() >= HEARTBEAT {
                self.queue(Bytes::new())?;
                timeout(SILENCE_LIMIT, SinkExt::<Bytes>::flush(&mut self.frames)).await??;
            }
            match timeout_at(
                (self.spoke + HEARTBEAT).min(self.heard + SILENCE_LIMIT),
                self.frames.next(),
            )
            .await
            {
                Ok(frame) => {
                    let frame = frame.ok_or(io::ErrorKind::UnexpectedEof)??;
                    self.heard = Instant::now();
                    match serde_json::from_slice(&frame) {
                        Ok(message) => return Ok(message),
                        Err(_) if frame.is_empty() => {}
                        Err(_) => tracing::warn!(
                            bytes = frame.len(),
                            "skipped a message of an unknown kind"
                        ),
                    }
                }
                Err(_) if self.heard.elapsed() >= SILENCE_LIMIT => {
                    return Err(io::ErrorKind::TimedOut.into());
                }
                Err(_) => {}
            }
        }
    }
}

/// How a peer reaches the operator.
#[derive(Clone, Debug, clap::Args)]
pub struct Dialer {
    /// The operator's host and port.
    #[arg(long)]
    pub operator: String,
    /// The folder that holds `token` and `ca.crt`.
    #[arg(long, default_value = super::CREDENTIALS_DIR)]
    pub credentials: PathBuf,
}

impl Dialer {
    /// Tries until it succeeds.
    pub async fn connect(&self, role: Role) -> Link {
        let mut backoff = Backoff::new(Duration::from_millis(20), Duration::from_millis(400));
        let mut tries = 0_u64;
        loop {
            match async { self.greet(race(|| self.dial()).await?, role).await }.await {
                Ok(link) => return link,
                Err(error) if tries % 200 == 20 => {
                    tracing::warn!(
                        operator = self.operator,
                        "cannot reach the operator: {error:#}"
                    )
                }
                Err(_) => {}
            }
            tries += 1;
            sleep(backoff.next()).await;
        }
    }

    /// The Service picks a replica at random and only the leader listens, so a refusal is tried again at once.
    async fn leader(&self) -> io::Result<TcpStream> {
        let addresses: Vec<_> = tokio::net::lookup_host(&self.operator).await?.collect();
        TcpStream::connect(&*addresses.repeat(5)).await
    }

    /// Both files are read each time, because the kubelet renews them.
    fn read(&self, name: &str) -> anyhow::Result<String> {
        std::fs::read_to_string(self.credentials.join(name))
            .with_context(|| format!("reading {name}"))
    }

    async fn dial(&self) -> anyhow::Result<Link> {
        let stream = timeout(STEP_TIMEOUT, self.leader()).await??;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            CertificateDer::pem_slice_iter(self.read("ca.crt")?.as_bytes()).flatten(),
        );
        let config = tls::client(roots)?;
        stream.set_nodelay(true)?;
        let stream = timeout(
            STEP_TIMEOUT,
            TlsConnector::from(Arc::new(config))
                .connect(ServerName::try_from(SERVER_NAME)?, stream),
        )
        .await??;
        Ok(Link::new(stream, MAX_FRAME_TO_PEER))
    }

    async fn greet(&self, mut link: Link, role: Role) -> anyhow::Result<Link> {
        link.send(&Hello {
            version: VERSION,
            role,
            token: self.read("token")?,
        })
        .await?;
        match link.receive().await? {
            Welcome::Accepted => Ok(link),
            Welcome::Refused(cause) => bail!("it refused: {cause}"),
        }
    }
}

/// The first outcome of attempts that start one after another. A leader that hangs stays in the Service for half a
/// minute, and waiting out each dial that goes there could outlast the handover by many seconds.
async fn race<Attempt: Future>(mut attempt: impl FnMut() -> Attempt) -> Attempt::Output {
    let mut running = FuturesUnordered::new();
    loop {
        running.push(attempt());
        if let Ok(Some(outcome)) = timeout(RIVAL_AFTER, running.next()).await {
            return outcome;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn dials_that_hang_do_not_hold_up_the_next() {
        let mut waits = [3600, 3600, 0].into_iter().map(Duration::from_secs);
        let raced = timeout(
            Duration::from_secs(60),
            race(|| sleep(waits.next().unwrap())),
        )
        .await;
        assert_eq!((raced, waits.next()), (Ok(()), None));
    }
}
