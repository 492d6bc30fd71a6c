//! A request body on its way to a pod: streamed, bounded, and watched so that a failure is blamed
//! on the right side.

use std::{
    collections::VecDeque,
    future::poll_fn,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::{Bytes, BytesMut};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use parking_lot::Mutex;
use tokio::time::Instant;
use tower::BoxError;

use super::{
    capacity::{Admission, Room, STALL},
    sizes::MAX_READ_AHEAD,
};

/// What is read ahead is kept and sent in pieces, so that [`Progress`] follows it, and so that the
/// allocator uses the same memory for the next body.
const PIECE: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// Waiting for the pod to read more.
    Sending,
    /// Waiting for the caller to send more.
    Receiving,
    Done,
    TooLarge,
    Broken,
}

/// How far an [`Upload`] has come. A request with no body allocates nothing.
#[derive(Clone)]
pub struct Progress(Option<Arc<Mutex<Position>>>);

struct Position {
    stage: Stage,
    moved: Instant,
}

impl Progress {
    pub fn stage(&self) -> Stage {
        self.0
            .as_ref()
            .map_or(Stage::Done, |position| position.lock().stage)
    }

    /// When it last moved.
    pub fn moved(&self) -> Option<Instant> {
        self.0.as_ref().map(|position| position.lock().moved)
    }

    /// Whether the pod has stopped reading it.
    pub fn has_stalled(&self) -> bool {
        self.stage() == Stage::Sending && self.moved().is_some_and(|moved| moved.elapsed() >= STALL)
    }

    fn set(&self, stage: Stage) {
        if let Some(position) = &self.0 {
            let mut position = position.lock();
            position.stage = stage;
            if stage != Stage::Receiving {
                position.moved = Instant::now();
            }
        }
    }
}

struct Ahead {
    pieces: VecDeque<BytesMut>,
    /// The size of each, which is less than [`PIECE`] for a short body.
    piece_size: usize,
    bytes: usize,
    room: Room,
}

impl Ahead {
    /// It copies, because a frame of one byte can keep a whole read buffer.
    fn push(&mut self, mut data: &[u8]) {
        self.bytes += data.len();
        while !data.is_empty() {
            let last = self.pieces.pop_back_if(|last| last.len() < self.piece_size);
            let mut piece = last.unwrap_or_else(|| BytesMut::with_capacity(self.piece_size));
            let (part, rest) = data.split_at(data.len().min(self.piece_size - piece.len()));
            piece.extend_from_slice(part);
            self.pieces.push_back(piece);
            data = rest;
        }
    }
}

pub struct Upload {
    /// What has been read ahead, which comes before the rest.
    ahead: Option<Ahead>,
    trailers: Option<Frame<Bytes>>,
    /// `None` once it has ended.
    rest: Option<Incoming>,
    bytes_allowed: u64,
    pub progress: Progress,
}

impl Upload {
    pub fn new(body: Incoming, max_bytes: u64) -> Self {
        let progress = if body.is_end_stream() {
            Progress(None)
        } else {
            let start = Position {
                stage: Stage::Sending,
                moved: Instant::now(),
            };
            Progress(Some(Arc::new(Mutex::new(start))))
        };
        Self {
            ahead: None,
            trailers: None,
            rest: Some(body),
            bytes_allowed: max_bytes,
            progress,
        }
    }

    pub fn empty() -> Self {
        Self {
            ahead: None,
            trailers: None,
            rest: None,
            bytes_allowed: 0,
            progress: Progress(None),
        }
    }

    /// Reads the body into memory while its call waits. The end of a connection comes after all
    /// that was sent on it, so there is no other way to see that the caller has left. Nothing is
    /// lost if this is cancelled.
    pub async fn read_ahead(&mut self, admission: &Admission) -> Result<(), BoxError> {
        if self.is_end_stream() || self.ahead.is_some() {
            return Ok(());
        }
        let length = self
            .size_hint()
            .exact()
            .and_then(|bytes| usize::try_from(bytes).ok());
        let wanted = length.unwrap_or(MAX_READ_AHEAD).min(MAX_READ_AHEAD);
        let Some(room) = admission.room(wanted).await else {
            return Ok(());
        };
        self.ahead = Some(Ahead {
            pieces: VecDeque::new(),
            piece_size: wanted.clamp(1, PIECE),
            bytes: 0,
            room,
        });
        while self.bytes_ahead() < wanted {
            let Some(frame) = poll_fn(|cx| self.poll_caller(cx)).await.transpose()? else {
                break;
            };
            match self.ahead.as_mut().zip(frame.data_ref()) {
                Some((ahead, data)) => ahead.push(data),
                None => self.trailers = Some(frame),
            }
        }
        if let Some(ahead) = &mut self.ahead {
            ahead.room.shrink_to(ahead.pieces.len() * ahead.piece_size);
        }
        Ok(())
    }

    fn bytes_ahead(&self) -> usize {
        self.ahead.as_ref().map_or(0, |ahead| ahead.bytes)
    }

    fn next_ahead(&mut self) -> Option<Bytes> {
        let ahead = self.ahead.as_mut()?;
        let piece = ahead.pieces.pop_front();
        ahead.bytes -= piece.as_ref().map_or(0, BytesMut::len);
        if ahead.pieces.is_empty() {
            self.ahead = None;
        }
        piece.map(BytesMut::freeze)
    }

    fn poll_caller(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Some(body) = &mut self.rest else {
            return Poll::Ready(None);
        };
        let frame = match ready!(Pin::new(body).poll_frame(cx)) {
            Some(Ok(frame)) => frame,
            Some(Err(error)) => {
                self.progress.set(Stage::Broken);
                return Poll::Ready(Some(Err(error.into())));
            }
            None => {
                self.rest = None;
                return Poll::Ready(None);
            }
        };
        let bytes = frame.data_ref().map_or(0, |data| data.len() as u64);
        let Some(left) = self.bytes_allowed.checked_sub(bytes) else {
            self.progress.set(Stage::TooLarge);
            return Poll::Ready(Some(Err("the body is too large".into())));
        };
        self.bytes_allowed = left;
        Poll::Ready(Some(Ok(frame)))
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        self.progress.set(Stage::Receiving);
        let frame = match self.next_ahead() {
            Some(piece) => Some(Frame::data(piece)),
            None if self.trailers.is_some() => self.trailers.take(),
            None => ready!(self.poll_caller(cx)).transpose()?,
        };
        self.progress.set(if self.is_end_stream() {
            Stage::Done
        } else {
            Stage::Sending
        });
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.bytes_ahead() == 0
            && self.trailers.is_none()
            && self.rest.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let rest = match &self.rest {
            Some(rest) => rest.size_hint().exact(),
            None => Some(0),
        };
        match rest {
            Some(rest) => SizeHint::with_exact(rest.saturating_add(self.bytes_ahead() as u64)),
            None => SizeHint::default(),
        }
    }
}
