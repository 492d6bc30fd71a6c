//! Carries bytes from a task to a thread that reads them, and makes the task wait for the thread.

use std::io::{self, BufRead, Read};

use bytes::{Buf, Bytes};
use tokio::sync::mpsc;

/// A chunk from the network has 16 to 400 KiB.
const CHUNKS_AHEAD: usize = 32;

/// Reading blocks. It reaches the end when the sender is dropped, for whatever reason.
pub struct Pipe {
    chunks: mpsc::Receiver<Bytes>,
    current: Bytes,
}

pub fn pipe() -> (mpsc::Sender<Bytes>, Pipe) {
    let (sender, chunks) = mpsc::channel(CHUNKS_AHEAD);
    let current = Bytes::new();
    (sender, Pipe { chunks, current })
}

impl BufRead for Pipe {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.current.is_empty()
            && let Some(next) = self.chunks.blocking_recv()
        {
            self.current = next;
        }
        Ok(&self.current)
    }

    fn consume(&mut self, amount: usize) {
        self.current.advance(amount);
    }
}

impl Read for Pipe {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let amount = self.fill_buf()?.read(into)?;
        self.consume(amount);
        Ok(amount)
    }
}
