//! A lane for each of Kafka's partitions, which settles its messages one after another.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, Semaphore},
    time::{Instant, timeout_at},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::queues::{
    handler::{Handler, Settlement},
    message::Message,
    session::Session,
    supervisor::Supervisor,
};

use crate::protocol::trigger::Batch;

/// A lane that holds this many messages and a whole batch, or this many bytes, gets no more for now.
const FULL_MESSAGES: usize = 200;
const FULL_BYTES: usize = 1 << 20;

#[derive(Default)]
struct Queue {
    /// With their offsets. The first stays until it is settled.
    waiting: VecDeque<(i64, Message)>,
    /// The offset to commit.
    settled: Option<i64>,
}

impl Queue {
    fn is_full(&self, batch_size: usize) -> bool {
        let bodies = self
            .waiting
            .iter()
            .filter_map(|(_, message)| message.body.as_ref());
        let bytes: usize = bodies.map(|body| body.len()).sum();
        self.waiting.len() >= FULL_MESSAGES.max(batch_size) || bytes >= FULL_BYTES
    }
}

#[derive(Default)]
struct Lane {
    queue: Mutex<Queue>,
    arrival: Notify,
    closing: CancellationToken,
}

impl Lane {
    /// Waits until there is one, and then for the rest of a batch. Also returns the offset after them.
    async fn first(&self, batch: Batch) -> (Vec<Message>, Option<i64>) {
        while self.queue.lock().waiting.is_empty() {
            self.arrival.notified().await;
        }
        let end = Instant::now() + batch.wait;
        let has_room = || {
            let queue = self.queue.lock();
            queue.waiting.len() < batch.size && !queue.is_full(batch.size)
        };
        while has_room() && timeout_at(end, self.arrival.notified()).await.is_ok() {}
        let queue = self.queue.lock();
        let taken = queue.waiting.iter().take(batch.size);
        (
            taken.clone().map(|(_, message)| message.clone()).collect(),
            taken.last().map(|(offset, _)| offset + 1),
        )
    }

    async fn run(self: Arc<Self>, handler: Arc<Handler>, permits: Arc<Semaphore>, batch: Batch) {
        while let Some((messages, next)) = self.closing.run_until_cancelled(self.first(batch)).await
        {
            let Some(_permit) = self.closing.run_until_cancelled(permits.acquire()).await else {
                return;
            };
            if handler.settle(&messages, &self.closing).await == Settlement::Postponed {
                return;
            }
            let mut queue = self.queue.lock();
            queue.waiting.drain(..messages.len());
            queue.settled = next;
        }
    }
}

struct OpenLane {
    lane: Arc<Lane>,
    task: AbortOnDropHandle<()>,
}

pub struct Lanes {
    handler: Arc<Handler>,
    batch: Batch,
    /// One for each call that may be in flight.
    permits: Arc<Semaphore>,
    supervisor: Supervisor,
    /// By partition.
    open: Mutex<BTreeMap<i32, OpenLane>>,
}

impl Lanes {
    pub fn new(handler: Arc<Handler>, session: &Session) -> Self {
        let alone = Batch {
            size: 1,
            wait: Duration::ZERO,
        };
        Self {
            handler,
            batch: session.subscription.batch.unwrap_or(alone),
            permits: Arc::new(Semaphore::new(session.subscription.parallel)),
            supervisor: session.supervisor.clone(),
            open: Mutex::default(),
        }
    }

    pub fn push(&self, partition: i32, offset: i64, message: Message) {
        let mut open = self.open.lock();
        let lane = &open.entry(partition).or_insert_with(|| self.start()).lane;
        lane.queue.lock().waiting.push_back((offset, message));
        lane.arrival.notify_one();
    }

    fn start(&self) -> OpenLane {
        let lane = Arc::new(Lane::default());
        let work = lane
            .clone()
            .run(self.handler.clone(), self.permits.clone(), self.batch);
        let task = self.supervisor.spawn(lane.closing.clone(), work);
        OpenLane { lane, task }
    }

    fn each<T>(&self, read: impl Fn(&Queue) -> Option<T>) -> BTreeMap<i32, T> {
        self.open
            .lock()
            .iter()
            .filter_map(|(partition, open)| Some((*partition, read(&open.lane.queue.lock())?)))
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
        self.each(|queue| Some(queue.is_full(self.batch.size)))
    }

    /// Lets these lanes finish the call that they are in, until the deadline. Returns the offsets
    /// to commit.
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
        for (_, open) in &lanes {
            open.lane.closing.cancel();
        }
        let mut settled = BTreeMap::new();
        for (partition, OpenLane { lane, task }) in lanes {
            let _ = timeout_at(deadline, task).await;
            if let Some(offset) = lane.queue.lock().settled {
                settled.insert(partition, offset);
            }
        }
        settled
    }
}

#[cfg(test)]
mod tests {

    use serde_json::json;
    use tokio::time::sleep;

    use super::*;
    use crate::{
        api::reason::Reason,
        delivery::{Courier, Reporter, connections},
        protocol::{fetcher::Blob, trigger::Destination},
        queues::{
            queue::{Publisher, Unpublished},
            session::DRAIN,
        },
    };

    struct AbsentBroker;

    #[async_trait::async_trait]
    impl Publisher for AbsentBroker {
        async fn publish(&self, _: &str, _: &Message) -> Result<(), Unpublished> {
            Err(Unpublished::ForNow("absent".into()))
        }

        async fn provide(&self, _: &str) -> Result<(), String> {
            Err("absent".into())
        }
    }

    fn session(destination: fn() -> Option<Destination>) -> Session {
        let hour = Duration::from_secs(3600);
        let subscription = json!({
            "name": "orders", "topic": "orders", "response_topic": "", "error_topic": "",
            "content_type": "", "retries": 1, "parallel": 1, "servers": [], "group": "",
            "delays": {"first": hour, "longest": hour},
        });
        Session {
            subscription: serde_json::from_value(subscription).unwrap(),
            courier: Courier {
                connections: connections(),
                destination: Arc::new(destination),
                reporter: Reporter::new("id"),
                floor: Arc::default(),
            },
            supervisor: Supervisor::default(),
        }
    }

    fn lane_with_a_message(session: &Session) -> Lanes {
        let handler = Handler::new(session, Arc::new(AbsentBroker));
        let lanes = Lanes::new(handler, session);
        lanes.push(0, 7, Message::default());
        lanes
    }

    #[tokio::test]
    async fn a_lane_that_panics_ends_the_consumer() {
        let session = session(|| panic!("a bug"));
        let lanes = lane_with_a_message(&session);
        let outcome = session.supervisor.run(sleep(Duration::from_secs(30))).await;
        assert!(outcome.is_err());
        assert_eq!(lanes.unsettled(), [(0, 7)].into());
    }

    #[tokio::test(start_paused = true)]
    async fn a_lane_that_waits_for_a_retry_closes_at_once_and_commits_nothing() {
        // No request can be made of it, which counts as a failed call.
        let session = session(|| {
            Some(Destination {
                url: "not a URL".into(),
                grant: Blob("grant".into()),
                patience: Duration::from_secs(1),
            })
        });
        let lanes = lane_with_a_message(&session);
        sleep(Duration::from_secs(3000)).await;
        let stall = session.courier.reporter.take().stall.unwrap();
        assert_eq!(stall.reason, Reason::Retrying);

        let began = Instant::now();
        let to_commit = lanes.close(|_| true, began + DRAIN).await;
        assert!(to_commit.is_empty());
        assert_eq!(began.elapsed(), Duration::ZERO);
        assert!(session.supervisor.run(async {}).await.is_ok());
    }
}
