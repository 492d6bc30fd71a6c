//! How the keeper is told of things.

use tokio::sync::mpsc;

use crate::{
    api::record::{Failure, StartKind},
    protocol::{
        Uid,
        history::{Counted, Exception, Question},
    },
    support::{kubernetes::Key, term::Term},
};

const QUEUE: usize = 4096;

pub enum Note {
    Counted(Vec<Counted>),
    Raised {
        record: Key,
        revision: String,
        exception: Exception,
    },
    Started(Key, StartKind),
    PodFailed(Key, Failure),
    /// This record has another number of pods.
    PodsChanged(Key),
    Deleted(Key),
    Asked {
        router: Uid,
        id: u64,
        namespace: String,
        question: Question,
    },
}

#[derive(Clone)]
pub struct Inbox {
    sender: mpsc::Sender<Box<Note>>,
    term: Term,
}

impl Inbox {
    pub fn new(term: Term) -> (Self, mpsc::Receiver<Box<Note>>) {
        let (sender, notes) = mpsc::channel(QUEUE);
        (Self { sender, term }, notes)
    }

    /// It never waits. What a full queue loses is missing from the figures, and harms nothing else.
    pub fn tell(&self, note: Note) {
        // A function's own code decides how many of these there are.
        let is_spare = matches!(note, Note::Raised { .. }) && self.sender.capacity() < QUEUE / 2;
        if self.term.holds() && !is_spare {
            let _ = self.sender.try_send(Box::new(note));
        }
    }
}
