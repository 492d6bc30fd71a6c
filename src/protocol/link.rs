//! A framed, long-lived connection, and how a peer opens one to the operator.

use std::{
    collections::VecDeque,
    future::poll_fn,
    io,
    path::PathBuf,
    sync::Arc,
    task::{self, Poll, ready},
    time::Duration,
};

use anyhow::{Context, bail};
use bytes::{Bytes, BytesMut};
use futures::{SinkExt, StreamExt, stream::FuturesUnordered};
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::{Instant, sleep, timeout, timeout_at},
};
use tokio_rustls::{TlsConnector, TlsStream};
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use super::{Hello, Role, SERVER_NAME, VERSION, Welcome};
use crate::support::{Backoff, tls};

/// An empty frame is sent after this long without another, so that a dead peer is noticed.
const HEARTBEAT: Duration = Duration::from_secs(3);
/// Three heartbeats.
const SILENCE_LIMIT: Duration = Duration::from_secs(9);
/// An operator that has just gone answers no SYN, and one that is paused, no handshake.
const STEP_TIMEOUT: Duration = Duration::from_secs(2);
/// A dial that takes this long gets a rival.
const RIVAL_AFTER: Duration = Duration::from_millis(400);
/// Room for an assignment with the most files allowed, in base64.
const MAX_FRAME_TO_PEER: usize = 16 << 20;

/// Small, as the operator keeps two buffers for each function pod. They grow when they must.
const INITIAL_BUFFER: usize = 1024;
/// A link is needed for every cold start, so dials are tried again quickly.
const FIRST_RETRY: Duration = Duration::from_millis(20);
const SLOWEST_RETRY: Duration = Duration::from_millis(400);
/// Between the dials of a peer that no call waits for.
const LEISURE: Duration = Duration::from_secs(4);
/// The most that a peer other than a router adds to its wait, once a leader has turned it away.
const TURNED_AWAY: Duration = Duration::from_secs(2);
/// Failed dials before the first warning, which a handover of the lead should not cause.
const QUIET_TRIES: u64 = 20;
/// Failed dials between warnings: about a minute's worth, or 13 at leisure.
const TRIES_PER_WARNING: u64 = 200;
/// Connections tried in one dial. With two replicas, all five miss the leader one time in 32.
const CONNECTS_PER_DIAL: usize = 5;

/// Neither end waits to write without reading, or two that both had much to say would wait for each
/// other.
pub struct Link<S = TlsStream<TcpStream>> {
    frames: Framed<S, LengthDelimitedCodec>,
    backlog: Backlog,
    heard: Instant,
    spoke: Instant,
    max_incoming: usize,
}

/// Frames that came while [`Link::send`] waited, kept for [`Link::receive`].
#[derive(Default)]
struct Backlog {
    frames: VecDeque<Vec<u8>>,
    bytes: usize,
}

impl Backlog {
    /// Each frame counts for its bookkeeping too, so that tiny ones are bounded as well.
    fn cost(frame: &[u8]) -> usize {
        frame.len() + size_of::<Vec<u8>>()
    }

    /// The frame is copied, because a slice of the read buffer would keep all of it.
    fn push(&mut self, frame: &[u8]) {
        self.bytes += Self::cost(frame);
        self.frames.push_back(frame.to_vec());
    }

    fn pop(&mut self) -> Option<Vec<u8>> {
        let frame = self.frames.pop_front()?;
        self.bytes -= Self::cost(&frame);
        Some(frame)
    }
}

impl Link {
    pub fn new(stream: impl Into<TlsStream<TcpStream>>, max_incoming: usize) -> Self {
        Self::over(stream.into(), max_incoming)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Link<S> {
    pub fn over(stream: S, max_incoming: usize) -> Self {
        let codec = LengthDelimitedCodec::builder()
            .max_frame_length(max_incoming)
            .new_codec();
        let frames = Framed::with_capacity(stream, codec, INITIAL_BUFFER);
        Self {
            frames,
            backlog: Backlog::default(),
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

    /// While it waits for the peer to read, it keeps what the peer sends, up to the size of the
    /// largest frame allowed. Past that the peer must wait, and if neither end reads the link times
    /// out.
    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.queue(serde_json::to_vec(message)?.into())?;
        timeout(SILENCE_LIMIT, poll_fn(|cx| self.poll_sent(cx))).await?
    }

    fn poll_sent(&mut self, cx: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        if self.poll_flush(cx)?.is_ready() {
            return Poll::Ready(Ok(()));
        }
        while self.backlog.bytes < self.max_incoming {
            let frame = ready!(self.poll_read(cx))?;
            if !frame.is_empty() {
                self.backlog.push(&frame);
            }
        }
        Poll::Pending
    }

    fn poll_flush(&mut self, cx: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        SinkExt::<Bytes>::poll_flush_unpin(&mut self.frames, cx)
    }

    fn poll_read(&mut self, cx: &mut task::Context<'_>) -> Poll<io::Result<BytesMut>> {
        let frame =
            ready!(self.frames.poll_next_unpin(cx)).ok_or(io::ErrorKind::UnexpectedEof)??;
        self.heard = Instant::now();
        Poll::Ready(Ok(frame))
    }

    /// The next frame. A heartbeat that is queued is written meanwhile, but not waited for.
    fn poll_received(&mut self, cx: &mut task::Context<'_>) -> Poll<io::Result<Bytes>> {
        if let Poll::Ready(Err(error)) = self.poll_flush(cx) {
            return Poll::Ready(Err(error));
        }
        if let Some(frame) = self.backlog.pop() {
            return Poll::Ready(Ok(frame.into()));
        }
        self.poll_read(cx).map_ok(BytesMut::freeze)
    }

    fn queue_heartbeat(&mut self) -> io::Result<()> {
        // What is still unwritten will do as one, and none pile up for a peer that does not read.
        if !self.frames.write_buffer().is_empty() {
            self.spoke = Instant::now();
            return Ok(());
        }
        self.queue(Bytes::new())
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

    /// The next message that this version understands. It keeps the link alive meanwhile, and is
    /// safe to cancel.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        loop {
            if self.spoke.elapsed() >= HEARTBEAT {
                self.queue_heartbeat()?;
            }
            let wake = (self.spoke + HEARTBEAT).min(self.heard + SILENCE_LIMIT);
            let frame = match timeout_at(wake, poll_fn(|cx| self.poll_received(cx))).await {
                Ok(frame) => frame?,
                Err(_) if self.heard.elapsed() >= SILENCE_LIMIT => {
                    return Err(io::ErrorKind::TimedOut.into());
                }
                Err(_) => continue,
            };
            if frame.is_empty() {
                continue;
            }
            match serde_json::from_slice(&frame) {
                Ok(message) => return Ok(message),
                Err(_) => {
                    tracing::warn!(bytes = frame.len(), "skipped a message of an unknown kind")
                }
            }
        }
    }
}

/// Most often because the leader has more peers at its door than it can greet.
#[derive(Debug, thiserror::Error)]
#[error("the handshake failed")]
struct NoHandshake;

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
        let backoff = Backoff::new(FIRST_RETRY, SLOWEST_RETRY);
        self.keep_trying(role, backoff, || race(|| self.dial(STEP_TIMEOUT)))
            .await
    }

    /// For a peer that no call waits for. A leader that goes may leave thousands, whose lookups,
    /// dials and token reviews must not hold up the peers that a cold start needs. So it waits for a
    /// slow leader, where a rival dial would add to that one's work.
    pub async fn connect_at_leisure(&self, role: Role) -> Link {
        sleep(LEISURE.mul_f64(fastrand::f64())).await;
        let backoff = Backoff::new(LEISURE, LEISURE);
        self.keep_trying(role, backoff, || self.dial(SILENCE_LIMIT))
            .await
    }

    async fn keep_trying<Dial: Future<Output = anyhow::Result<Link>>>(
        &self,
        role: Role,
        mut backoff: Backoff,
        dial: impl Fn() -> Dial,
    ) -> Link {
        let mut tries = 0_u64;
        loop {
            let greeted = async { self.greet(dial().await?, role).await };
            let error = match greeted.await {
                Ok(link) => return link,
                Err(error) => error,
            };
            if tries % TRIES_PER_WARNING == QUIET_TRIES {
                tracing::warn!(
                    operator = self.operator,
                    "cannot reach the operator: {error:#}"
                );
            }
            if error.is::<NoHandshake>() && role != Role::Router {
                sleep(TURNED_AWAY.mul_f64(fastrand::f64())).await;
            }
            tries += 1;
            sleep(backoff.next()).await;
        }
    }

    /// The Service picks a replica at random and only the leader listens, so a refusal is tried
    /// again at once.
    async fn leader(&self) -> io::Result<TcpStream> {
        let addresses: Vec<_> = tokio::net::lookup_host(&self.operator).await?.collect();
        TcpStream::connect(&*addresses.repeat(CONNECTS_PER_DIAL)).await
    }

    /// Both files are read each time, because the kubelet renews them.
    fn read(&self, name: &str) -> anyhow::Result<String> {
        std::fs::read_to_string(self.credentials.join(name))
            .with_context(|| format!("reading {name}"))
    }

    async fn dial(&self, handshake_timeout: Duration) -> anyhow::Result<Link> {
        let stream = timeout(STEP_TIMEOUT, self.leader()).await??;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            CertificateDer::pem_slice_iter(self.read("ca.crt")?.as_bytes()).flatten(),
        );
        let config = tls::client(roots)?;
        stream.set_nodelay(true)?;
        let connector = TlsConnector::from(Arc::new(config));
        let handshake = connector.connect(ServerName::try_from(SERVER_NAME)?, stream);
        let stream = timeout(handshake_timeout, handshake)
            .await?
            .context(NoHandshake)?;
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

/// The first outcome of attempts that start one after another. A leader that hangs stays in the
/// Service for half a minute, and waiting out each dial that goes there could outlast the handover
/// by many seconds.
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
    use tokio::{io::AsyncWriteExt, net::TcpSocket};

    use super::*;

    /// Small, so that a writer soon has to wait.
    const SOCKET_BUFFER: u32 = 64 << 10;

    fn socket() -> TcpSocket {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_send_buffer_size(SOCKET_BUFFER).unwrap();
        socket.set_recv_buffer_size(SOCKET_BUFFER).unwrap();
        socket
    }

    async fn connected_pair() -> (TlsStream<TcpStream>, TlsStream<TcpStream>) {
        let identity = rcgen::generate_simple_self_signed([SERVER_NAME.to_owned()]).unwrap();
        let certificate = identity.cert.pem();
        let both = certificate.clone() + &identity.signing_key.serialize_pem();
        let acceptor = tls::acceptor(both.as_bytes()).unwrap();
        let config = tls::from_pem(Some(certificate.as_bytes()), None).unwrap();

        let listener = socket();
        listener.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let listener = listener.listen(1).unwrap();
        let dialled = socket().connect(listener.local_addr().unwrap()).await;
        let (accepted, _) = listener.accept().await.unwrap();
        let name = ServerName::try_from(SERVER_NAME).unwrap();
        let client = TlsConnector::from(Arc::new(config)).connect(name, dialled.unwrap());
        let (client, server) = tokio::try_join!(client, acceptor.accept(accepted)).unwrap();
        (client.into(), server.into())
    }

    /// Sends far more than the sockets hold before it receives anything.
    async fn send_then_receive(link: &mut Link) -> io::Result<()> {
        const MESSAGES: u32 = 64;
        let padding = "x".repeat(32 << 10);
        for number in 0..MESSAGES {
            link.send(&(number, &padding)).await?;
        }
        for expected in 0..MESSAGES {
            let (number, text): (u32, String) = link.receive().await?;
            assert_eq!(number, expected);
            assert_eq!(text.len(), padding.len());
        }
        Ok(())
    }

    #[tokio::test]
    async fn ends_that_both_send_much_do_not_wait_for_each_other() {
        let (client, server) = connected_pair().await;
        let mut client = Link::new(client, MAX_FRAME_TO_PEER);
        let mut server = Link::new(server, MAX_FRAME_TO_PEER);
        tokio::try_join!(
            send_then_receive(&mut client),
            send_then_receive(&mut server)
        )
        .unwrap();
    }

    #[tokio::test]
    async fn a_peer_that_only_writes_fills_a_bounded_backlog() {
        const LIMIT: usize = 16 << 10;
        let (mut peer, server) = connected_pair().await;
        let mut link = Link::new(server, LIMIT);
        let tiny_frames = b"\0\0\0\x017".repeat(400_000);
        let long_message = "x".repeat(2 << 20);

        let both = async { tokio::join!(link.send(&long_message), peer.write_all(&tiny_frames)) };
        assert!(timeout(Duration::from_secs(2), both).await.is_err());
        assert!((LIMIT..2 * LIMIT).contains(&link.backlog.bytes));

        // Receiving does not wait for the write that is still stuck, even with a heartbeat due.
        link.spoke -= HEARTBEAT;
        assert_eq!(link.receive::<u32>().await.unwrap(), 7);
    }

    #[tokio::test]
    async fn dials_that_hang_do_not_hold_up_the_next() {
        let mut waits = [3600, 3600, 0].into_iter().map(Duration::from_secs);
        let raced = timeout(
            Duration::from_secs(60),
            race(|| sleep(waits.next().unwrap())),
        )
        .await;
        assert_eq!(raced, Ok(()));
        assert_eq!(waits.next(), None);
    }
}
