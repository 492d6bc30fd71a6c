//! Many calls at once.

use std::{
    collections::BTreeSet,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Barrier,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use super::{Namespace, Reply, pass_on, seconds};

const LOAD_CLIENTS: usize = 2;
const LOAD_PAUSE: Duration = Duration::from_millis(25);

/// Starts `count` jobs at the same moment, each given its index.
pub fn in_parallel<T: Send>(count: usize, job: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let start = &Barrier::new(count);
    let job = &job;
    thread::scope(|scope| {
        let spawn = |index| {
            scope.spawn(move || {
                start.wait();
                job(index)
            })
        };
        let threads: Vec<_> = (0..count).map(spawn).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| pass_on(panic)))
            .collect()
    })
}

/// The pods that gave these replies, all of which must be 200.
pub fn pods_behind(replies: &[Reply]) -> BTreeSet<String> {
    replies.iter().map(Reply::pod).collect()
}

impl Namespace {
    /// Keeps calling `path` from before `disturbance` starts until after it ends, and returns the
    /// replies.
    pub fn under_load(&self, path: &str, disturbance: impl FnOnce()) -> Vec<Reply> {
        let done = AtomicBool::new(false);
        let start = Instant::now();
        let client = |_| {
            let mut replies = Vec::new();
            while !done.load(Ordering::Relaxed) {
                assert!(
                    start.elapsed() < seconds(180),
                    "the disturbance did not end"
                );
                thread::sleep(LOAD_PAUSE);
                replies.push(self.call(path));
            }
            replies
        };
        let mut replies = vec![self.call(path)];
        thread::scope(|scope| {
            let clients = scope.spawn(|| in_parallel(LOAD_CLIENTS, client));
            let outcome = catch_unwind(AssertUnwindSafe(disturbance));
            done.store(true, Ordering::Relaxed);
            let answered = outcome
                .and(clients.join())
                .unwrap_or_else(|panic| pass_on(panic));
            replies.extend(answered.into_iter().flatten());
        });
        replies.push(self.call(path));
        replies
    }

    /// `path` leads to `slow_to_stop.py`. A caller that left at once might stop it before it had
    /// begun to sleep.
    pub fn hang_up_on_a_stuck_handler(&self, path: &str) {
        let mut events = self.request("GET", &format!("{path}?seconds=600")).events();
        events.next().unwrap().unwrap();
        thread::sleep(seconds(1));
    }

    /// As [`Self::under_load`], and fails unless every reply is 200.
    #[track_caller]
    pub fn without_a_failed_call(&self, path: &str, disturbance: impl FnOnce()) -> Vec<Reply> {
        let replies = self.under_load(path, disturbance);
        let failed: Vec<_> = replies.iter().filter(|reply| reply.status != 200).collect();
        assert!(
            failed.is_empty(),
            "{} of {} calls failed, first {:?}",
            failed.len(),
            replies.len(),
            failed[0]
        );
        replies
    }
}
