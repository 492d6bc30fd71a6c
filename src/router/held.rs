//! A call that has been sent, and what it keeps until its answer ends.

use std::sync::Arc;

use http::Response;
use hyper::body::Incoming;

use super::{
    backend::Slot,
    capacity::Admission,
    clock::Clock,
    upload::Progress,
    upstream::{Connection, Upstream},
};

/// What a call holds once it has been sent.
pub struct Held {
    pub pod: Arc<Upstream>,
    /// `None` if it was sent to another router, which holds the slot.
    pub slot: Option<Slot>,
    pub connection: Connection,
    pub upload: Progress,
    pub admission: Arc<Admission>,
}

impl Held {
    /// The pod closed the connection in the middle of the call.
    pub fn note_hang_up(&self) {
        self.pod.note_hang_up();
        if let Some(slot) = &self.slot {
            slot.note_hang_up();
        }
    }
}

/// A call whose answer has begun.
pub struct Answered {
    pub response: Response<Incoming>,
    pub held: Held,
    pub clock: Clock,
}
