//! Unpacks an archive as it arrives. Threads take turns to read a frame, then decode and write it
//! side by side.

use std::{
    io::Read,
    ops::Range,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    thread,
};

use anyhow::ensure;
use parking_lot::Mutex;
use zstd::bulk::Decompressor;

use super::{
    deferral::{Choice, Deferral, Deferred, Kept},
    frame::{self, MAX_FRAME_BYTES},
    header,
    index::{self, Index},
    tree::Tree,
};
use crate::support::archive::Limits;

/// With two, one can write while the other waits for the network.
const MIN_THREADS: usize = 2;
pub const MAX_THREADS: usize = 4;

pub struct Unpacked {
    pub index: Arc<Index>,
    /// The files that are not there yet.
    pub deferred: Deferred,
}

/// Makes the folder `into`. After an error it holds a part of the archive.
pub fn unpack(
    mut from: impl Read + Send,
    into: &Path,
    limits: Limits,
    deferral: Option<&Deferral>,
) -> anyhow::Result<Unpacked> {
    let index = Arc::new(header::read(&mut from, limits)?);
    let work = Work {
        index: &index,
        tree: Tree::create(into, &index)?,
        choice: deferral.and_then(|deferral| Choice::new(deferral, &index)),
        source: Mutex::new(Source {
            from: &mut from,
            frames_read: 0,
        }),
        next_folder: AtomicUsize::new(0),
        next_file: AtomicUsize::new(0),
        kept: Mutex::default(),
        failure: Mutex::default(),
        stopped: AtomicBool::new(false),
    };
    work.run_on_threads()?;
    let Work { tree, kept, .. } = work;
    ensure!(
        from.read(&mut [0])? == 0,
        "the archive goes on after its last frame"
    );
    let deferred = Deferred::new(index.clone(), tree.modes, kept.into_inner());
    tree.make_links()?;
    Ok(Unpacked { index, deferred })
}

struct Source<R> {
    from: R,
    frames_read: usize,
}

/// What the threads share.
struct Work<'a, R> {
    index: &'a Index,
    tree: Tree<'a>,
    choice: Option<Choice<'a>>,
    source: Mutex<Source<R>>,
    /// How far the search has come for folders and files that no frame has led to.
    next_folder: AtomicUsize,
    next_file: AtomicUsize,
    kept: Mutex<Vec<Kept>>,
    /// The first one. Later ones may only follow from it.
    failure: Mutex<Option<anyhow::Error>>,
    stopped: AtomicBool,
}

impl<R: Read + Send> Work<'_, R> {
    fn run_on_threads(&self) -> anyhow::Result<()> {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let threads = cores.clamp(MIN_THREADS, MAX_THREADS);
        thread::scope(|scope| {
            for _ in 1..threads {
                // If no thread is to be had, the others do its share.
                let _ = thread::Builder::new().spawn_scoped(scope, || self.run());
            }
            self.run();
        });
        self.failure.lock().take().map_or(Ok(()), Err)
    }

    fn run(&self) {
        if let Err(error) = self.write_frames().and_then(|()| self.write_the_empty()) {
            self.stop(error);
        }
    }

    fn stop(&self, error: anyhow::Error) {
        self.failure.lock().get_or_insert(error);
        self.stopped.store(true, Ordering::Relaxed);
    }

    fn goes_on(&self) -> bool {
        !self.stopped.load(Ordering::Relaxed)
    }

    fn next_frame<'b>(&self, buffer: &'b mut [u8]) -> Option<(&Range<u64>, &'b [u8])> {
        let mut source = self.source.lock();
        let frame = self.index.frames.get(source.frames_read)?;
        if !self.goes_on() {
            return None;
        }
        source.frames_read += 1;
        match frame::read(&mut source.from, buffer) {
            Ok(stored) => Some((frame, stored)),
            Err(error) => {
                // Under the lock, so that no other thread reads on from the middle of a frame.
                self.stop(error);
                None
            }
        }
    }

    fn write_frames(&self) -> anyhow::Result<()> {
        let mut decompressor = Decompressor::new()?;
        let mut stored_buffer = frame::buffer(MAX_FRAME_BYTES);
        let mut content_buffer = vec![0; MAX_FRAME_BYTES];
        while let Some((frame, stored)) = self.next_frame(&mut stored_buffer) {
            let later = match &self.choice {
                Some(choice) => choice.files_for_later(frame, stored.len()),
                None => Vec::new(),
            };
            let now: Vec<_> = self
                .index
                .files_in(frame)
                .filter(|(number, _)| later.binary_search(number).is_err())
                .collect();
            if !later.is_empty() {
                self.kept.lock().push(Kept {
                    frame: frame.clone(),
                    stored: stored.to_vec(),
                    files: later,
                });
            }
            if now.is_empty() {
                continue;
            }
            let content = &mut content_buffer[..index::length(frame)];
            frame::decode(&mut decompressor, stored, content)?;
            for (_, file) in now {
                self.tree.write(file, frame, content)?;
            }
        }
        Ok(())
    }

    /// Makes the empty files, and the folders that are still without a file.
    fn write_the_empty(&self) -> anyhow::Result<()> {
        while self.goes_on() {
            let number = self.next_folder.fetch_add(1, Ordering::Relaxed);
            if number >= self.index.folders.len() {
                break;
            }
            self.tree.make_folder(number)?;
        }
        while self.goes_on() {
            let number = self.next_file.fetch_add(1, Ordering::Relaxed);
            let Some(file) = self.index.files.get(number) else {
                break;
            };
            if file.content.is_empty() {
                self.tree.write(file, &file.content, &[])?;
            }
        }
        Ok(())
    }
}
