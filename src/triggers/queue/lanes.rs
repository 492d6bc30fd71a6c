//! A lane for each of Kafka's partitions, which settles its messages one after another.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, Semaphore},
    time::{Instant, timeout_at},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{Handler, Message, Publisher};

/// A lane that holds this many messages, or bytes, gets no more for now.
const FULL: (usize, usize) = (200, 1 << 20);

#[derive(Default)]
struct Queue {
    /// With their offsets. The first stays until it is settled.
    waiting: VecDeque<(i64, Message)>,
    /// The offset to commit.
    settled: Option<i64>,
}

struct Lane {
    queue: Arc<(Mutex<Queue>, Notify)>,
    closing: CancellationToken,
    task: AbortOnDropHandle<()>,
}

pub struct Lanes<P> {
    handler: Arc<Handler<P>>,
    turns: Arc<Semaphore>,
    open: Mutex<BTreeMap<i32, Lane>>,
}

impl<P: Publisher> Lanes<P> {
    pub fn new(handler: Arc<Handler<P>>) -> Self {
        Self {
            turns: Semaphore::new(handler.subscription.parallel).into(),
            handler,
            open: Mutex::default(),
        }
    }

    pub fn push(&self, partition: i32, offset: i64, message: Message) {
        let mut open = self.open.lock();
        let (queue, arrival) = &*open.entry(partition).or_insert_with(|| self.start()).queue;
        queue.lock().waiting.push_back((offset, message));
        arrival.notify_one();
    }

    fn start(&self) -> Lane {
        let (queue, closing) = (
            Arc::<(Mutex<Queue>, Notify)>::default(),
            CancellationToken::new(),
        );
        let (shared, over, handler, turns) = (
            queue.clone(),
            closing.clone(),
            self.handler.clone(),
            self.turns.clone(),
        );
        let task = tokio::spawn(async move {
            let (queue, arrival) = &*shared;
            let next = || async {
                loop {
                    let first = queue.lock().waiting.front().cloned();
                    match first {
                        Some(first) => return (first, turns.acquire().await),
                        None => arrival.notified().await,
                    }
                }
            };
            while let Some(((offset, message), _turn)) = over.run_until_cancelled(next()).await {
                handler.settle(&message).await;
                let mut queue = queue.lock();
                queue.waiting.pop_front();
                queue.settled = Some(offset + 1);
            }
        });
        Lane {
            queue,
            closing,
            task: AbortOnDropHandle::new(task),
        }
    }

    fn each<T>(&self, read: impl Fn(&Queue) -> Option<T>) -> BTreeMap<i32, T> {
        self.open
            .lock()
            .iter()
            .filter_map(|(partition, lane)| Some((*partition, read(&lane.queue.0.lock())?)))
            .collect()
    }

    pub fn settled(&self) -> BTreeMap<i32, i64> {
        self.each(|queue| queue.settled)
    }

    /// The first offset that is held and not settled.
    pub fn unsettled(&self) -> BTreeMap<i32, i64> {
        self.each(|queue| Some(queue.waiting.front()?.0))
    }

    pub fn are_full(&self) -> BTreeMap<i32, bool> {
        self.each(|queue| {
            let bytes = queue
                .waiting
                .iter()
                .map(|(_, message)| message.body.as_ref().map_or(0, |body| body.len()));
            Some(queue.waiting.len() >= FULL.0 || bytes.sum::<usize>() >= FULL.1)
        })
    }

    /// Lets these lanes finish the call that they are in, until the deadline. Returns the offsets to commit.
    pub async fn close(
        &self,
        which: impl Fn(i32) -> bool,
        deadline: Instant,
    ) -> BTreeMap<i32, i64> {
        let lanes: Vec<_> = self
            .open
            .lock()
            .extract_if(.., |partition, _| which(*partition))
            .collect();
        lanes.iter().for_each(|(_, lane)| lane.closing.cancel());
        let mut settled = BTreeMap::new();
        for (partition, Lane { queue, task, .. }) in lanes {
            let _ = timeout_at(deadline, task).await;
            settled.extend(queue.0.lock().settled.map(|offset| (partition, offset)));
        }
        settled
    }
}
