//! A stream, as a member of a consumer group. An entry that nobody has touched for a lease is claimed.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use redis::{Cmd, Value, cmd, from_redis_value_ref};
use tokio::time::{Instant, sleep};

use super::link::{Link, milliseconds};
use crate::{
    api::{common::Problem, reason::Reason},
    protocol::trigger::Subscription,
    queues::{
        message::Message,
        queue::{Publisher, Queue, Unpublished},
    },
};

/// Every pod has this name, so that the group does not collect dead members.
const MEMBER: &str = "fissile";
const BODY: &str = "body";
/// How often it looks for entries whose leases have run out, while it finds none.
const CLAIM_PERIOD: Duration = Duration::from_millis(500);

/// Its id, and its names and values in turn. One that has been deleted has none.
type Entry = (String, Option<Vec<Vec<u8>>>);

pub struct Stream {
    subscription: Arc<Subscription>,
    link: Link,
    /// For the command that blocks.
    waiting: Link,
    next_claim: Mutex<Instant>,
    own: Mutex<HashSet<String>>,
}

impl Stream {
    pub async fn open(subscription: &Arc<Subscription>) -> Result<Self, Problem> {
        let stream = Self {
            subscription: subscription.clone(),
            link: Link::new(subscription),
            waiting: Link::new(subscription),
            next_claim: Instant::now().into(),
            own: Mutex::default(),
        };
        // A login may be allowed to use the group, and not to make it.
        if stream.lag(0).await.is_err() {
            let Subscription { topic, group, .. } = &**subscription;
            let mut create = cmd("XGROUP");
            create
                .arg("CREATE")
                .arg(topic)
                .arg(group)
                .arg(0)
                .arg("MKSTREAM");
            stream.link.ask::<()>(&create).await?;
        }
        Ok(stream)
    }

    fn of_group(&self, name: &str) -> Cmd {
        let mut command = cmd(name);
        command
            .arg(&self.subscription.topic)
            .arg(&self.subscription.group);
        command
    }

    async fn claim(&self, most: usize) -> Result<Vec<Entry>, Problem> {
        let lease = milliseconds(self.subscription.lease);
        let mut find = self.of_group("XPENDING");
        find.arg("IDLE").arg(lease).arg("-").arg("+").arg(most);
        let idle: Vec<(String, Value, Value, Value)> = self.link.ask(&find).await?;
        if idle.is_empty() {
            *self.next_claim.lock() = Instant::now() + CLAIM_PERIOD;
            return Ok(Vec::new());
        }
        let ids = Vec::from_iter(idle.into_iter().map(|(id, ..)| id));
        let claimed: Vec<Option<Entry>> = self
            .link
            .ask(self.of_group("XCLAIM").arg(MEMBER).arg(lease).arg(ids))
            .await?;
        Ok(claimed.into_iter().flatten().collect())
    }

    /// With one call at a time, what an earlier consumer held must go first.
    async fn must_wait(&self) -> Result<bool, Problem> {
        if self.subscription.parallel > 1 {
            return Ok(false);
        }
        let (pending, ..): (usize, Value, Value, Value) =
            self.link.ask(&self.of_group("XPENDING")).await?;
        Ok(pending > self.own.lock().len())
    }

    async fn read_new(&self, most: usize, wait: Duration) -> Result<Vec<Entry>, Problem> {
        let Subscription { topic, group, .. } = &*self.subscription;
        let mut read = cmd("XREADGROUP");
        read.arg("GROUP")
            .arg(group)
            .arg(MEMBER)
            .arg("COUNT")
            .arg(most);
        read.arg("BLOCK")
            .arg(milliseconds(wait))
            .arg("STREAMS")
            .arg(topic)
            .arg(">");
        let streams: Option<Vec<(Value, Vec<Entry>)>> = self.waiting.ask(&read).await?;
        Ok(streams
            .into_iter()
            .flatten()
            .flat_map(|(_, entries)| entries)
            .collect())
    }

    async fn set_idle(&self, receipts: &[&str], idle: u64) -> Result<(), Problem> {
        let mut claim = self.of_group("XCLAIM");
        claim
            .arg(MEMBER)
            .arg(0)
            .arg(receipts)
            .arg("IDLE")
            .arg(idle)
            .arg("JUSTID");
        self.link.ask(&claim).await
    }

    fn disown(&self, receipts: &[&str]) {
        let mut own = self.own.lock();
        for receipt in receipts {
            own.remove(*receipt);
        }
    }
}

/// The field `body` is the body, and the others are headers. With no such field, all form a JSON object.
fn read((id, fields): Entry, stream: &str) -> Message {
    let fields = fields.unwrap_or_default();
    let (pairs, _) = fields.as_chunks::<2>();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let mut headers = Vec::from_iter(
        pairs
            .iter()
            .map(|[name, value]| (text(name), Bytes::copy_from_slice(value))),
    );
    let body = match headers.iter().position(|(name, _)| name == BODY) {
        Some(index) => headers.remove(index).1,
        None => {
            let object = headers.drain(..).map(|(name, value)| (name, text(&value)));
            serde_json::Value::from_iter(object).to_string().into()
        }
    };
    Message {
        place: format!("entry {id} of stream {stream}"),
        receipt: id.clone(),
        id,
        headers,
        body: Some(body),
        ..Message::default()
    }
}

#[async_trait]
impl Publisher for Stream {
    async fn publish(&self, stream: &str, message: &Message) -> Result<(), Unpublished> {
        let mut add = cmd("XADD");
        add.arg(stream).arg("*").arg(BODY).arg(message.body());
        for (name, value) in message.headers.iter().filter(|(name, _)| name != BODY) {
            add.arg(name).arg(&value[..]);
        }
        self.link.store(&add).await
    }
}

#[async_trait]
impl Queue for Stream {
    async fn receive(&self, most: usize, wait: Duration) -> Result<Vec<Message>, Problem> {
        let mut entries = Vec::new();
        if Instant::now() >= *self.next_claim.lock() {
            entries = self.claim(most).await?;
        }
        if entries.is_empty() && self.must_wait().await? {
            sleep(wait.min(CLAIM_PERIOD)).await;
        } else if entries.is_empty() {
            entries = self.read_new(most, wait).await?;
        }
        self.own
            .lock()
            .extend(entries.iter().map(|(id, _)| id.clone()));
        Ok(entries
            .into_iter()
            .map(|it| read(it, &self.subscription.topic))
            .collect())
    }

    async fn acknowledge(&self, receipts: &[&str]) -> Result<(), Problem> {
        self.disown(receipts);
        self.link.ask(self.of_group("XACK").arg(receipts)).await
    }

    async fn release(&self, receipts: &[&str]) -> Result<(), Problem> {
        self.disown(receipts);
        self.set_idle(receipts, milliseconds(self.subscription.lease))
            .await
    }

    async fn extend(&self, receipts: &[&str]) -> Result<(), Problem> {
        self.set_idle(receipts, 0).await
    }

    /// The server cannot tell how many are unread once entries among them have been deleted.
    async fn lag(&self, _: u64) -> Result<u64, Problem> {
        let Subscription { topic, group, .. } = &*self.subscription;
        let groups: Vec<HashMap<String, Value>> =
            self.link.ask(cmd("XINFO").arg("GROUPS").arg(topic)).await?;
        let name = Value::BulkString(group.clone().into());
        let missing = || {
            Problem::new(
                Reason::SubscriptionRefused,
                format!("{topic} has no group {group}"),
            )
        };
        let own = groups
            .iter()
            .find(|it| it.get("name") == Some(&name))
            .ok_or_else(missing)?;
        let count = |field: &str| from_redis_value_ref::<u64>(own.get(field)?).ok();
        Ok(["lag", "pending"].into_iter().filter_map(count).sum())
    }

    fn lease(&self) -> Option<Duration> {
        Some(self.subscription.lease)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_with_no_body_is_an_object() {
        let entry = |fields: &[&str]| {
            read(
                (
                    "1-0".into(),
                    Some(fields.iter().map(|it| it.as_bytes().into()).collect()),
                ),
                "s",
            )
        };
        assert_eq!(entry(&["n", "1"]).body(), br#"{"n":"1"}"#);
        let whole = entry(&["n", "1", "body", "x"]);
        assert_eq!((whole.body(), whole.headers.len()), (&b"x"[..], 1));
    }
}
