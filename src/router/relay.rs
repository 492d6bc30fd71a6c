//! The rest of an answer: a body or a WebSocket, passed on as it comes. The slot is held until it ends, and is freed
//! before the caller sees the end, so that the caller's next request finds it free.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http::{Response, StatusCode};
use http_body_util::BodyExt;
use hyper::{
    body::{Body, Frame, Incoming, SizeHint},
    upgrade::OnUpgrade,
};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::mpsc,
    time::{Instant, sleep_until, timeout_at},
};
use tokio_util::task::TaskTracker;

use super::{
    backend::Slot,
    call::{Clock, watch_abandoned},
    failure::Failure,
    headers,
    upload::{Progress, Stage},
    upstream::{Connection, Upstream},
};

/// How long a WebSocket may be silent, unless the function has `streaming` limits.
const TUNNEL_IDLE: Duration = Duration::from_secs(3600);
/// A body this small usually comes in one piece, and then needs no task of its own.
const SMALL_BODY: u64 = 16 << 10;

/// A call whose answer has begun.
pub struct Answered {
    pub response: Response<Incoming>,
    pub pod: Arc<Upstream>,
    /// `None` if the answer comes from another router, which holds the slot.
    pub slot: Option<Slot>,
    pub connection: Connection,
    pub upload: Progress,
    pub clock: Clock,
}

pub enum Reply {
    Whole(Option<Bytes>),
    /// `None` marks the end. A channel that closes without it is an error, so a cut body never looks complete.
    Streamed(mpsc::Receiver<Option<Frame<Bytes>>>),
}

impl Body for Reply {
    type Data = Bytes;
    type Error = &'static str;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        match self.get_mut() {
            Self::Whole(data) => Poll::Ready(data.take().map(|data| Ok(Frame::data(data)))),
            Self::Streamed(frames) => {
                frames.poll_recv(cx).map(|next| next.ok_or("the answer was cut short").transpose())
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Whole(None))
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(data) => SizeHint::with_exact(data.as_ref().map_or(0, |data| data.len() as u64)),
            Self::Streamed(_) => SizeHint::default(),
        }
    }
}

pub async fn answer(
    call: Answered,
    caller: Option<OnUpgrade>,
    tasks: &TaskTracker,
) -> Result<Response<Reply>, Failure> {
    let Answered { mut response, pod, slot, connection, upload, clock } = call;
    let from_function = slot.is_some();
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        tasks.spawn(tunnel(caller.ok_or(Failure::PodClosed)?, hyper::upgrade::on(&mut response), slot, clock));
        headers::clean_response(response.headers_mut(), true, from_function);
        return Ok(response.map(|_| Reply::Whole(None)));
    }
    let (mut head, mut body) = response.into_parts();
    headers::clean_response(&mut head.headers, false, from_function);
    head.version = http::Version::HTTP_11;
    let held = Held { pod, slot, connection, upload };
    let mut first = None;
    if body.size_hint().exact().is_some_and(|bytes| (1..=SMALL_BODY).contains(&bytes)) {
        let (deadline, late) = clock.deadline();
        let Ok(frame) = timeout_at(deadline, body.frame()).await else {
            held.overdue(body);
            return Err(late);
        };
        first = frame.transpose().inspect_err(|_| held.pod.note_hang_up()).map_err(|_| Failure::PodClosed)?;
    }
    if body.is_end_stream() {
        held.finish();
        return Ok(Response::from_parts(head, Reply::Whole(first.and_then(|frame| frame.into_data().ok()))));
    }
    let (frames, receiver) = mpsc::channel(1);
    tokio::spawn(pump(first, body, frames, held, clock));
    Ok(Response::from_parts(head, Reply::Streamed(receiver)))
}

struct Held {
    pod: Arc<Upstream>,
    slot: Option<Slot>,
    connection: Connection,
    upload: Progress,
}

impl Held {
    /// A handler that writes again finds the connection closed. One that does not is stuck.
    fn overdue(self, mut body: Incoming) {
        if let Some(slot) = self.slot {
            watch_abandoned(async move { drop(body.frame().await) }, slot, Instant::now());
        }
    }

    fn finish(self) {
        if self.upload.stage() == Stage::Done {
            self.pod.recycle(self.connection);
        }
    }
}

/// Runs apart from the caller's connection, so that the deadlines also hold against a caller that stops reading.
async fn pump(
    mut frame: Option<Frame<Bytes>>,
    mut body: Incoming,
    frames: mpsc::Sender<Option<Frame<Bytes>>>,
    held: Held,
    clock: Clock,
) -> Option<()> {
    let send = async |frame| timeout_at(clock.deadline().0, frames.send(frame)).await.ok()?.ok();
    while !body.is_end_stream() {
        if frame.is_some() {
            send(frame).await?;
        }
        frame = tokio::select! {
            biased;
            () = sleep_until(clock.deadline().0) => {
                held.overdue(body);
                return None;
            }
            () = frames.closed() => return None,
            frame = body.frame() => frame.transpose().inspect_err(|_| held.pod.note_hang_up()).ok()?,
        };
        if frame.is_none() {
            break;
        }
    }
    held.finish();
    if frame.is_some() {
        send(frame).await?;
    }
    send(None).await
}

async fn tunnel(caller: OnUpgrade, pod: OnUpgrade, _slot: Option<Slot>, clock: Clock) {
    let Ok((caller, pod)) = tokio::try_join!(caller, pod) else { return };
    let (from_caller, to_caller) = tokio::io::split(TokioIo::new(caller));
    let (from_pod, to_pod) = tokio::io::split(TokioIo::new(pod));
    let clock = if clock.idle.is_some() { clock } else { Clock { idle: Some(TUNNEL_IDLE), total: None, ..clock } };
    let due = Mutex::new(clock.deadline().0);
    let moved = || *due.lock() = clock.deadline().0;
    let overdue = async {
        loop {
            let at = *due.lock();
            if at <= Instant::now() {
                return;
            }
            sleep_until(at).await;
        }
    };
    // The caller's end may close first and still be owed the pod's last frames.
    let up = async {
        copy(from_caller, to_pod, &moved).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
    };
    tokio::select! { () = overdue => {}, () = up => {}, () = copy(from_pod, to_caller, &moved) => {} }
}

async fn copy(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin, moved: &impl Fn()) {
    let mut buffer = vec![0; 8 << 10];
    while let Ok(bytes @ 1..) = from.read(&mut buffer).await
        && to.write_all(&buffer[..bytes]).await.is_ok()
    {
        moved();
    }
    let _ = to.shutdown().await;
}
