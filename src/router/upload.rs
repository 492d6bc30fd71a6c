//! A request body on its way to a pod: streamed, bounded, and watched so that a failure is blamed on the right side.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use parking_lot::Mutex;
use tokio::time::Instant;
use tower::BoxError;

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
pub struct Progress(Option<Arc<Mutex<(Stage, Instant)>>>);

impl Progress {
    pub fn stage(&self) -> Stage {
        self.0.as_ref().map_or(Stage::Done, |now| now.lock().0)
    }

    /// When it last moved.
    pub fn moved(&self) -> Option<Instant> {
        self.0.as_ref().map(|now| now.lock().1)
    }

    fn set(&self, stage: Stage) {
        if let Some(current) = &self.0 {
            let mut current = current.lock();
            *current = (stage, if stage == Stage::Receiving { current.1 } else { Instant::now() });
        }
    }
}

pub struct Upload {
    body: Option<Incoming>,
    room: u64,
    pub progress: Progress,
}

impl Upload {
    pub fn new(body: Incoming, max_bytes: u64) -> Self {
        let progress =
            Progress((!body.is_end_stream()).then(|| Arc::new(Mutex::new((Stage::Sending, Instant::now())))));
        Self { body: Some(body), room: max_bytes, progress }
    }

    pub fn empty() -> Self {
        Self { body: None, room: 0, progress: Progress(None) }
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        self.progress.set(Stage::Receiving);
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        let (stage, frame) = match ready!(Pin::new(body).poll_frame(cx)) {
            None => (Stage::Done, None),
            Some(Err(error)) => (Stage::Broken, Some(Err(error.into()))),
            Some(Ok(frame)) => match self.room.checked_sub(frame.data_ref().map_or(0, |data| data.len() as u64)) {
                None => (Stage::TooLarge, Some(Err("the body is too large".into()))),
                Some(room) => {
                    self.room = room;
                    (if self.is_end_stream() { Stage::Done } else { Stage::Sending }, Some(Ok(frame)))
                }
            },
        };
        self.progress.set(stage);
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint)
    }
}
