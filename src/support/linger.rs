//! Closes an HTTP/1 connection in stages, as RFC 9112, section 9.6, advises. A socket that is closed
//! while its caller still sends a body is reset, and the caller may never read the answer.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use http::{HeaderValue, Request, Version, header::UPGRADE};
use hyper::body::Body;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::{Instant, Sleep, sleep},
};

/// A caller that is silent for this long has stopped sending.
const QUIET: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_secs(5);

/// Whether the connection's last request had a body, of which some may be on its way.
#[derive(Clone, Default)]
pub struct LastRequest(Arc<AtomicBool>);

impl LastRequest {
    pub fn note(&self, request: &Request<impl Body>) {
        // A WebSocket may go on reading after it has shut its other half.
        let is_websocket = |to: &HeaderValue| to.as_bytes().eq_ignore_ascii_case(b"websocket");
        let may_be_sending = !request.body().is_end_stream()
            && request.version() < Version::HTTP_2
            && !request.headers().get(UPGRADE).is_some_and(is_websocket);
        self.0.store(may_be_sending, Ordering::Relaxed);
    }
}

/// Its shutdown ends the sending half, and then discards what arrives until the caller is done.
pub struct Lingering<S> {
    stream: S,
    last_request: LastRequest,
    closing: Option<Closing>,
}

struct Closing {
    timer: Pin<Box<Sleep>>,
    latest: Instant,
}

impl<S> Lingering<S> {
    pub fn new(stream: S, last_request: LastRequest) -> Self {
        Self {
            stream,
            last_request,
            closing: None,
        }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Lingering<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Lingering<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if this.closing.is_none() {
            ready!(Pin::new(&mut this.stream).poll_shutdown(cx))?;
        }
        if !this.last_request.0.load(Ordering::Relaxed) {
            return Poll::Ready(Ok(()));
        }
        let closing = this.closing.get_or_insert_with(|| Closing {
            timer: Box::pin(sleep(QUIET)),
            latest: Instant::now() + LONGEST,
        });
        let mut space = [0; 16 << 10];
        while closing.timer.as_mut().poll(cx).is_pending() {
            let mut discarded = ReadBuf::new(&mut space);
            let read = ready!(Pin::new(&mut this.stream).poll_read(cx, &mut discarded));
            let now = Instant::now();
            if read.is_err() || discarded.filled().is_empty() || now >= closing.latest {
                break;
            }
            closing
                .timer
                .as_mut()
                .reset(closing.latest.min(now + QUIET));
        }
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    /// How long the shutdown takes while the caller sends a byte every 100 ms, `bytes` times.
    async fn closing_time(request: Request<String>, bytes: usize, hangs_up: bool) -> Duration {
        let (near, mut far) = duplex(1);
        let last_request = LastRequest::default();
        last_request.note(&request);
        tokio::spawn(async move {
            assert_eq!(far.read(&mut [0]).await.unwrap(), 0);
            for _ in 0..bytes {
                sleep(Duration::from_millis(100)).await;
                let _ = far.write_all(b"x").await;
            }
            if !hangs_up {
                std::future::pending::<()>().await;
            }
        });
        let began = Instant::now();
        Lingering::new(near, last_request).shutdown().await.unwrap();
        began.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn it_reads_on_until_the_caller_is_done_or_quiet_or_has_had_long_enough() {
        let post = || Request::new("body".to_owned());
        assert_eq!(closing_time(post(), 20, true).await.as_secs(), 2);
        assert_eq!(closing_time(post(), 20, false).await.as_secs(), 3);
        assert_eq!(closing_time(post(), 1000, false).await.as_secs(), 5);
        let h2c = Request::builder().header(UPGRADE, "h2c");
        let h2c = h2c.body("body".to_owned()).unwrap();
        assert_eq!(closing_time(h2c, 20, true).await.as_secs(), 2);
    }

    #[tokio::test(start_paused = true)]
    async fn it_closes_at_once_after_no_body_a_websocket_or_http_2() {
        let upgrade = Request::builder().header(UPGRADE, "websocket");
        let http_2 = Request::builder().version(Version::HTTP_2);
        for request in [
            Request::new(String::new()),
            upgrade.body("body".to_owned()).unwrap(),
            http_2.body("body".to_owned()).unwrap(),
        ] {
            assert_eq!(closing_time(request, 20, false).await, Duration::ZERO);
        }
    }
}
