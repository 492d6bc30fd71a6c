//! An answer's body, passed on as it comes. The slot is held until it ends, and is freed before the
//! caller sees the end, so that the caller's next request finds it free.

use std::sync::Arc;

use bytes::Bytes;
use futures::TryFutureExt;
use http::{Response, StatusCode};
use http_body_util::BodyExt;
use hyper::{
    body::{Body, Frame, Incoming},
    upgrade::OnUpgrade,
};
use tokio::{
    sync::mpsc,
    time::{Instant, timeout_at},
};
use tokio_util::task::TaskTracker;

use super::{
    abandoned,
    capacity::{Admission, STALL},
    clock::Clock,
    failure::Failure,
    fair::Portion,
    headers,
    held::{Answered, Held},
    reply::{Piece, Reply},
    tunnel,
    upload::Stage,
};

/// A body this small usually comes in one piece, and then needs no task of its own.
const SMALL_BODY: u64 = 16 << 10;
/// More than the buffers on the way to a caller that reads nothing can hold.
const LONG_BODY: usize = 512 << 10;

/// `on_cut` is told why a body that has begun does not end.
pub async fn answer(
    call: Answered,
    caller: Option<OnUpgrade>,
    tasks: &TaskTracker,
    on_cut: impl FnOnce(Failure) + Send + 'static,
) -> Result<Response<Reply>, Failure> {
    let Answered {
        mut response,
        held,
        clock,
    } = call;
    let from_function = held.slot.is_some();
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let caller = caller.ok_or(Failure::PodClosed)?;
        let pod = hyper::upgrade::on(&mut response);
        tasks.spawn(tunnel::run(caller, pod, held, clock));
        headers::clean_response(response.headers_mut(), true, from_function);
        return Ok(response.map(|_| Reply::Whole(None)));
    }
    let (mut head, body) = response.into_parts();
    headers::clean_response(&mut head.headers, false, from_function);
    head.version = http::Version::HTTP_11;
    let admission = held.admission.clone();
    let is_small = body
        .size_hint()
        .exact()
        .is_some_and(|bytes| bytes <= SMALL_BODY);
    let mut source = Source {
        open: Some((body, held)),
        clock,
        due: clock.deadline().0,
        bytes: 0,
        large_buffers: None,
    };
    let first = if is_small { source.next().await? } else { None };
    if source.open.is_none() {
        let whole = first.and_then(|frame| frame.into_data().ok());
        return Ok(Response::from_parts(head, Reply::Whole(whole)));
    }
    let (sender, pieces) = mpsc::channel(1);
    tokio::spawn(pump(first, source, sender, admission.clone()).map_err(on_cut));
    Ok(Response::from_parts(
        head,
        Reply::Streamed {
            pieces,
            _admission: admission,
        },
    ))
}

/// The pod's end of a body. Dropped before that has ended, it leaves the handler to [`abandoned`].
struct Source {
    open: Option<(Incoming, Held)>,
    clock: Clock,
    /// When the next piece is due.
    due: Instant,
    bytes: usize,
    /// A long body gets large buffers, if its namespace has a share of them left.
    large_buffers: Option<Portion>,
}

impl Source {
    async fn next(&mut self) -> Result<Piece, Failure> {
        let Some((body, held)) = &mut self.open else {
            return Ok(None);
        };
        let (due, late) = self.clock.deadline();
        self.due = due;
        if Instant::now() >= due && !body.is_end_stream() {
            return Err(late);
        }
        let frame = timeout_at(due, body.frame()).await.map_err(|_| late)?;
        let Ok(piece) = frame.transpose() else {
            held.note_hang_up();
            self.open = None;
            return Err(Failure::PodClosed);
        };
        if piece.is_none() || body.is_end_stream() {
            self.finish();
            return Ok(piece);
        }
        self.due = self.clock.deadline().0;
        let data = piece.as_ref().and_then(Frame::data_ref);
        self.bytes = self.bytes.saturating_add(data.map_or(0, Bytes::len));
        if self.bytes > LONG_BODY
            && self.large_buffers.is_none()
            && let Some(portion) = held.admission.fast_reply()
        {
            held.connection.socket.use_large_buffers(true);
            self.large_buffers = Some(portion);
        }
        Ok(piece)
    }

    fn finish(&mut self) {
        let Some((_, mut held)) = self.open.take() else {
            return;
        };
        if let Some(slot) = &mut held.slot {
            slot.is_answered = true;
        }
        if self.large_buffers.take().is_some() {
            held.connection.socket.use_large_buffers(false);
        }
        if held.upload.stage() == Stage::Done {
            held.pod.recycle(held.connection);
        }
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        if let Some((body, held)) = self.open.take() {
            abandoned::in_mid_answer(body, held, self.due);
        }
    }
}

/// Runs apart from the caller's connection, so that the deadlines also hold against a caller that
/// stops reading.
async fn pump(
    mut first: Piece,
    mut source: Source,
    caller: mpsc::Sender<Piece>,
    admission: Arc<Admission>,
) -> Result<(), Failure> {
    loop {
        let piece = match first.take() {
            Some(frame) => Some(frame),
            None => tokio::select! {
                biased;
                () = caller.closed() => return Ok(()),
                piece = source.next() => piece?,
            },
        };
        let is_last = piece.is_none();
        match wait_for_reader(caller.send(piece), source.clock.deadline().0, &admission).await {
            Some(Ok(())) if !is_last => {}
            Some(_) => return Ok(()),
            None => {
                // The handler waits to write, so a closed connection ends it, and its pod is not to
                // blame.
                source.open = None;
                admission.hang_up();
                return Ok(());
            }
        }
    }
}

/// `None` if the reader is given up: at the deadline, or once it stalls if too many of its
/// namespace's have.
async fn wait_for_reader<T>(
    taken: impl Future<Output = T>,
    deadline: Instant,
    admission: &Admission,
) -> Option<T> {
    let mut taken = std::pin::pin!(taken);
    if let Ok(outcome) = timeout_at(deadline.min(Instant::now() + STALL), &mut taken).await {
        return Some(outcome);
    }
    let _stall = admission.stall()?;
    timeout_at(deadline, taken).await.ok()
}
