//! A list. Popping would lose an item in a crash, so it is moved beside the list until it is settled.

use std::{collections::HashSet, sync::Arc, time::Duration};

use async_trait::async_trait;
use parking_lot::Mutex;
use redis::{Cmd, cmd};
use tokio::time::sleep;

use super::link::{Link, milliseconds};
use crate::{
    api::common::Problem,
    protocol::trigger::Subscription,
    queues::{
        message::Message,
        queue::{Publisher, Queue, Unpublished},
    },
};

const TAKE: &str = include_str!("take.lua");
const PUT_BACK: &str = include_str!("put_back.lua");
const FORGET: &str = "for _, id in ipairs(ARGV) do redis.call('ZREM', KEYS[3], id) redis.call('HDEL', KEYS[2], id) end";
const SET_LEASE: &str = "#!lua flags=allow-oom
    local time = redis.call('TIME')
    for index = 2, #ARGV do
      redis.call('ZADD', KEYS[3], 'XX', time[1] * 1000 + math.floor(time[2] / 1000) + ARGV[1], ARGV[index])
    end";
const COUNT: &str = "return redis.call('LLEN', KEYS[1]) + redis.call('ZCARD', KEYS[3])";
/// While another's items must go first.
const PAUSE: Duration = Duration::from_millis(200);

pub struct List {
    subscription: Arc<Subscription>,
    link: Link,
    /// For the command that blocks.
    waiting: Link,
    own: Mutex<HashSet<String>>,
}

impl List {
    pub async fn open(subscription: &Arc<Subscription>) -> Result<Self, Problem> {
        let list = Self {
            subscription: subscription.clone(),
            link: Link::new(subscription),
            waiting: Link::new(subscription),
            own: Mutex::default(),
        };
        list.lag(0).await?;
        Ok(list)
    }

    fn script(&self, source: &str) -> Cmd {
        let list = &self.subscription.topic;
        let beside = ["held", "leases", "count"].map(|part| format!("{list}:fissile-{part}"));
        let mut command = cmd("EVAL");
        command
            .arg(source)
            .arg(1 + beside.len())
            .arg(list)
            .arg(&beside);
        command
    }

    async fn take(&self, most: usize) -> Result<Vec<Message>, Problem> {
        let Subscription {
            topic,
            lease,
            parallel,
            ..
        } = &*self.subscription;
        let own = self.own.lock().len();
        let mut command = self.script(TAKE);
        command
            .arg(most)
            .arg(milliseconds(*lease))
            .arg(u8::from(*parallel == 1))
            .arg(own);
        let taken: Vec<(String, Vec<u8>)> = self.link.ask(&command).await?;
        self.own
            .lock()
            .extend(taken.iter().map(|(id, _)| id.clone()));
        let read = |(id, body): (String, Vec<u8>)| Message {
            place: format!("item {} of list {topic}", id.trim_start_matches('0')),
            receipt: id.clone(),
            id,
            body: Some(body.into()),
            ..Message::default()
        };
        Ok(taken.into_iter().map(read).collect())
    }

    fn disown(&self, receipts: &[&str]) {
        let mut own = self.own.lock();
        for receipt in receipts {
            own.remove(*receipt);
        }
    }
}

#[async_trait]
impl Publisher for List {
    async fn publish(&self, list: &str, message: &Message) -> Result<(), Unpublished> {
        self.link
            .store(cmd("RPUSH").arg(list).arg(message.body()))
            .await
    }
}

#[async_trait]
impl Queue for List {
    async fn receive(&self, most: usize, wait: Duration) -> Result<Vec<Message>, Problem> {
        let mut messages = self.take(most).await?;
        if messages.is_empty() {
            // It waits for an item, and puts it back where it was.
            let list = &self.subscription.topic;
            let mut peek = cmd("BLMOVE");
            peek.arg(list)
                .arg(list)
                .arg("LEFT")
                .arg("LEFT")
                .arg(milliseconds(wait) as f64 / 1000.0);
            if self.waiting.ask::<Option<Vec<u8>>>(&peek).await?.is_some() {
                messages = self.take(most).await?;
                if messages.is_empty() {
                    sleep(wait.min(PAUSE)).await;
                }
            }
        }
        Ok(messages)
    }

    async fn acknowledge(&self, receipts: &[&str]) -> Result<(), Problem> {
        self.disown(receipts);
        self.link.ask(self.script(FORGET).arg(receipts)).await
    }

    async fn release(&self, receipts: &[&str]) -> Result<(), Problem> {
        self.disown(receipts);
        self.link
            .ask(self.script(SET_LEASE).arg(0).arg(receipts))
            .await
    }

    async fn extend(&self, receipts: &[&str]) -> Result<(), Problem> {
        let lease = milliseconds(self.subscription.lease);
        self.link
            .ask(self.script(SET_LEASE).arg(lease).arg(receipts))
            .await
    }

    async fn lag(&self, _: u64) -> Result<u64, Problem> {
        self.link.ask(&self.script(COUNT)).await
    }

    fn lease(&self) -> Option<Duration> {
        Some(self.subscription.lease)
    }

    /// The trigger may be gone, and no other reader of the list knows of the keys beside it.
    async fn close(&self) {
        let is_serial = u8::from(self.subscription.parallel == 1);
        if let Err(problem) = self
            .link
            .ask::<()>(self.script(PUT_BACK).arg(is_serial))
            .await
        {
            tracing::warn!(
                "items may stay in {}:fissile-held: {problem}",
                self.subscription.topic
            );
        }
    }
}
