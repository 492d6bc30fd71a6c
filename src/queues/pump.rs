//! Moves a [`Queue`]'s messages to the handler. It asks for them only while a call can start, keeps
//! their leases, and keeps those of one group in order.

use std::{collections::HashMap, pin::pin, sync::Arc, time::Duration};

use futures::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc},
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    handler::{Handler, Settlement},
    message::Message,
    queue::Queue,
    session::{BROKER_TIMEOUT, DRAIN, Session, unreachable},
};
use crate::{
    api::{common::Problem, reason::Reason},
    delivery::backoff,
};

/// So that one reminder may be lost without the message being sent again.
const REMINDERS_PER_LEASE: u32 = 3;
/// Keeps a tiny lease from flooding the broker.
const MIN_REMINDER_PERIOD: Duration = Duration::from_millis(100);
/// How long a consumer that is stopping waits for its request to end, so that it can give back what
/// that brings. Anything later waits out its lease.
const LAST_WAIT: Duration = Duration::from_millis(2500);

/// Of the messages that one trigger holds. It goes by the sizes of the last that came.
const MAX_HELD_BYTES: usize = 32 << 20;
/// What a message is taken to have before any has come.
const FIRST_GUESS_BYTES: usize = 256 << 10;

/// Messages that are settled one batch after another, and the call that they take.
type Lane = (Vec<Message>, OwnedSemaphorePermit);

/// The messages that are received and not settled.
#[derive(Default)]
struct Held {
    /// By their receipts.
    sizes: HashMap<String, usize>,
    bytes: usize,
    last_largest: Option<usize>,
}

impl Held {
    fn add(&mut self, messages: &[Message]) {
        for message in messages {
            let size = message.body().len();
            self.bytes += size;
            self.bytes -= self
                .sizes
                .insert(message.receipt.clone(), size)
                .unwrap_or(0);
        }
        self.last_largest = messages
            .iter()
            .map(|it| it.body().len())
            .max()
            .or(self.last_largest);
    }

    /// How many more are likely to fit.
    fn room(&self) -> usize {
        MAX_HELD_BYTES
            .saturating_sub(self.bytes)
            .div_ceil(self.last_largest.unwrap_or(FIRST_GUESS_BYTES).max(1))
    }
}

struct Pump<'a> {
    session: &'a Session,
    queue: Arc<dyn Queue>,
    handler: Arc<Handler>,
    calls: Arc<Semaphore>,
    held: Mutex<Held>,
    /// Some have been settled.
    freed: Notify,
    /// Why no messages can be had, though the broker may answer.
    refusal: Mutex<Option<Problem>>,
    over: CancellationToken,
}

pub fn run<'a, Q: Queue + 'static>(
    session: &'a Session,
    stop: &'a CancellationToken,
    connect: impl Future<Output = Result<Q, Problem>> + Send + 'a,
) -> BoxFuture<'a, Result<(), Problem>> {
    let connect = async { Ok(Arc::new(connect.await?) as Arc<dyn Queue>) };
    Box::pin(subscribe(session, stop, Box::pin(connect)))
}

async fn subscribe(
    session: &Session,
    stop: &CancellationToken,
    connect: BoxFuture<'_, Result<Arc<dyn Queue>, Problem>>,
) -> Result<(), Problem> {
    // Some brokers take several round trips to subscribe.
    let Some(connected) = stop
        .run_until_cancelled(timeout(BROKER_TIMEOUT * 3, connect))
        .await
    else {
        return Ok(());
    };
    let queue = connected.map_err(|_| silence(session))??;
    let pump = Pump {
        session,
        handler: Handler::new(session, queue.clone()),
        queue,
        calls: Semaphore::new(session.subscription.parallel).into(),
        held: Mutex::default(),
        freed: Notify::new(),
        refusal: Mutex::default(),
        over: stop.child_token(),
    };
    let outcome = pump.run(stop).await;
    let _ = timeout(LAST_WAIT, pump.queue.close()).await;
    outcome
}

fn silence(session: &Session) -> Problem {
    unreachable(&session.subscription, "it does not answer")
}

/// Those of one group stay together, in their order. Any others form batches as they come.
fn lanes(messages: Vec<Message>, batch_size: usize) -> Vec<Vec<Message>> {
    let mut lanes: Vec<Vec<Message>> = Vec::new();
    for message in messages {
        let same_group = message.group.as_ref().and_then(|group| {
            let has_it =
                |lane: &Vec<Message>| lane.iter().any(|it| it.group.as_ref() == Some(group));
            lanes.iter().position(has_it)
        });
        let with_room = lanes
            .len()
            .checked_sub(1)
            .filter(|last| lanes[*last].len() < batch_size);
        match same_group.or(with_room) {
            Some(index) => lanes[index].push(message),
            None => lanes.push(vec![message]),
        }
    }
    lanes
}

fn receipts(messages: &[Message]) -> Vec<&str> {
    messages.iter().map(|it| it.receipt.as_str()).collect()
}

impl Pump<'_> {
    async fn run(&self, stop: &CancellationToken) -> Result<(), Problem> {
        let (sender, inbox) = mpsc::unbounded_channel();
        let mut work = pin!(async {
            tokio::select! {
                _ = async { tokio::join!(self.take_in(sender), self.settle_all(inbox)) } => {}
                () = self.keep_leases() => {}
            }
        });
        let problem = tokio::select! {
            problem = stop.run_until_cancelled(self.watch_lag()) => problem,
            () = &mut work => return Ok(()),
        };
        self.over.cancel();
        if let Some(problem) = &problem {
            self.session.courier.reporter.source(Err(problem.clone()));
        }
        // With no lease, what was held has gone with the connection.
        if problem.is_none() || self.queue.lease().is_some() {
            let _ = timeout(DRAIN, work).await;
        }
        problem.map_or(Ok(()), Err)
    }

    async fn take_in(&self, started: mpsc::UnboundedSender<Lane>) {
        let size = self.session.subscription.batch_size();
        while let Some(Ok(first)) = self.over.run_until_cancelled(self.calls.acquire()).await {
            while self.held.lock().room() == 0 {
                self.freed.notified().await;
            }
            let messages = self
                .gather((1 + self.calls.available_permits()) * size)
                .await;
            if self.over.is_cancelled() {
                return self.give_back(&messages).await;
            }
            drop(first);
            for lane in lanes(messages, size) {
                if let Ok(call) = self.calls.clone().acquire_owned().await {
                    let _ = started.send((lane, call));
                }
            }
        }
    }

    /// Until there is a whole batch, or the first message has waited its time.
    async fn gather(&self, most: usize) -> Vec<Message> {
        let idle = self.queue.idle_period();
        let mut messages = self.receive(most, idle).await;
        let Some(batch) = self.session.subscription.batch else {
            return messages;
        };
        let end = Instant::now() + batch.wait;
        while (1..batch.size).contains(&messages.len())
            && self.held.lock().room() > 0
            && Instant::now() < end
            && !self.over.is_cancelled()
        {
            let wait = idle.min(end.saturating_duration_since(Instant::now()));
            messages.extend(self.receive(batch.size - messages.len(), wait).await);
        }
        messages
    }

    async fn receive(&self, most: usize, wait: Duration) -> Vec<Message> {
        let most = most.min(self.held.lock().room()).max(1);
        let request = timeout(wait + BROKER_TIMEOUT, self.queue.receive(most, wait));
        let given_up = async {
            self.over.cancelled().await;
            sleep(LAST_WAIT).await;
        };
        let outcome = tokio::select! {
            outcome = request => outcome.unwrap_or_else(|_| Err(silence(self.session))),
            () = given_up => Ok(Vec::new()),
        };
        *self.refusal.lock() = outcome.as_ref().err().cloned();
        let Ok(messages) = outcome else {
            self.over
                .run_until_cancelled(sleep(Duration::from_secs(1)))
                .await;
            return Vec::new();
        };
        self.held.lock().add(&messages);
        messages
    }

    async fn settle_all(&self, mut started: mpsc::UnboundedReceiver<Lane>) {
        let mut running = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(lane) = started.recv() => running.push(self.settle(lane)),
                Some(()) = running.next() => {}
                else => return,
            }
        }
    }

    async fn settle(&self, (messages, _call): Lane) {
        let size = self.session.subscription.batch_size();
        for (index, batch) in messages.chunks(size).enumerate() {
            let is_too_late = index > 0 && self.over.is_cancelled();
            if is_too_late || self.handler.settle(batch, &self.over).await == Settlement::Postponed
            {
                return self.give_back(&messages[index * size..]).await;
            }
            self.acknowledge(batch).await;
        }
    }

    /// It is tried for as long as their leases could last, since they would else be delivered twice.
    async fn acknowledge(&self, messages: &[Message]) {
        let receipts = receipts(messages);
        let end = Instant::now() + self.queue.lease().unwrap_or_default();
        let mut backoff = backoff();
        while let Err(problem) = self.bounded(self.queue.acknowledge(&receipts)).await {
            if Instant::now() >= end {
                tracing::warn!("{} will come again: {problem}", messages[0].place);
                break;
            }
            sleep(backoff.next()).await;
        }
        self.forget(&receipts);
    }

    /// If this fails they come again later.
    async fn give_back(&self, messages: &[Message]) {
        let receipts = receipts(messages);
        self.forget(&receipts);
        if !receipts.is_empty() {
            let _ = self.bounded(self.queue.release(&receipts)).await;
        }
    }

    fn forget(&self, receipts: &[&str]) {
        let mut held = self.held.lock();
        for receipt in receipts {
            held.bytes -= held.sizes.remove(*receipt).unwrap_or(0);
        }
        self.freed.notify_one();
    }

    async fn bounded<T>(&self, request: BoxFuture<'_, Result<T, Problem>>) -> Result<T, Problem> {
        let outcome = timeout(BROKER_TIMEOUT, request).await;
        outcome.unwrap_or_else(|_| Err(silence(self.session)))
    }

    async fn keep_leases(&self) {
        let Some(lease) = self.queue.lease() else {
            return std::future::pending().await;
        };
        loop {
            sleep((lease / REMINDERS_PER_LEASE).max(MIN_REMINDER_PERIOD)).await;
            let held = Vec::from_iter(self.held.lock().sizes.keys().cloned());
            let held = Vec::from_iter(held.iter().map(String::as_str));
            if !held.is_empty()
                && let Err(problem) = self.bounded(self.queue.extend(&held)).await
            {
                tracing::warn!("cannot extend the leases of messages: {problem}");
            }
        }
    }

    /// Reports the lag, until there is a reason to subscribe afresh.
    async fn watch_lag(&self) -> Problem {
        let reporter = &self.session.courier.reporter;
        loop {
            let held = self.held.lock().sizes.len() as u64;
            match self.bounded(self.queue.lag(held)).await {
                Ok(lag) => reporter.note(|progress| {
                    progress.source = Some(self.refusal.lock().clone().map_or(Ok(()), Err));
                    progress.lag = [(0, lag)].into();
                }),
                // Calls in flight go on, and are acknowledged once the broker is back.
                Err(problem)
                    if problem.reason == Reason::BrokerUnreachable
                        && held > 0
                        && self.queue.lease().is_some() =>
                {
                    reporter.source(Err(problem));
                }
                Err(problem) => return problem,
            }
            sleep(self.queue.idle_period()).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn large_messages_are_asked_for_a_few_at_a_time() {
        let mut held = Held::default();
        let large = |receipt: &str| Message {
            receipt: receipt.into(),
            body: Some(vec![0; 10 << 20].into()),
            ..Message::default()
        };
        held.add(&[large("a"), large("a")]);
        assert_eq!(held.room(), 3);
        held.add(&["b", "c", "d"].map(large));
        assert_eq!(held.room(), 0);
    }

    #[test]
    fn every_message_is_in_one_lane_and_a_group_keeps_its_order() {
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let size = rng.usize(1..5);
            let is_grouped = rng.bool();
            let count = rng.usize(..20);
            let message = |number: usize| Message {
                id: format!("{number:02}"),
                group: is_grouped.then(|| rng.u8(..4).to_string()),
                ..Message::default()
            };
            let lanes = lanes((0..count).map(message).collect(), size);
            assert_eq!(lanes.iter().map(Vec::len).sum::<usize>(), count);
            assert!(lanes.len() <= count.div_ceil(size), "seed {seed}");
            let mut earlier_groups = HashSet::new();
            for lane in &lanes {
                assert!(lane.is_sorted_by_key(|it| &it.id) && (is_grouped || lane.len() <= size));
                let groups =
                    HashSet::<_>::from_iter(lane.iter().filter_map(|it| it.group.as_ref()));
                assert!(earlier_groups.is_disjoint(&groups), "seed {seed}");
                earlier_groups.extend(groups);
            }
        }
    }
}
