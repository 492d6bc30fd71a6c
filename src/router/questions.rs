//! Tenants' questions about figures and exceptions, which only the leader can answer.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    time::{sleep, timeout},
};

use crate::{
    protocol::{history::Question, router::FromRouter},
    support::shares::Shares,
};

const DEADLINE: Duration = Duration::from_secs(5);
/// Of one namespace's answers, so that asking without a pause cannot keep the connection busy.
const BYTES_PER_SECOND: f64 = 1e6;

struct Open {
    /// Until it has been sent.
    message: Option<FromRouter>,
    asker: oneshot::Sender<String>,
}

pub struct Questions {
    open: Mutex<HashMap<u64, Open>>,
    news: Notify,
    /// Answers share the connection with cold starts, so a namespace asks one at a time.
    turns: Shares<String>,
}

impl Default for Questions {
    fn default() -> Self {
        Self {
            open: Mutex::default(),
            news: Notify::new(),
            turns: Shares::new(1),
        }
    }
}

impl Questions {
    /// `None` if no answer comes in time.
    pub async fn ask(&self, namespace: &str, question: Question) -> Option<String> {
        let asking = async {
            let turn = self.turns.take(namespace.to_owned()).await;
            let (asker, answer) = oneshot::channel();
            self.add(namespace.to_owned(), question, asker);
            let json = answer.await.ok()?;
            let pause = Duration::from_secs_f64(json.len() as f64 / BYTES_PER_SECOND);
            tokio::spawn(async move {
                sleep(pause).await;
                drop(turn);
            });
            Some(json)
        };
        timeout(DEADLINE, asking).await.ok()?
    }

    fn add(&self, namespace: String, question: Question, asker: oneshot::Sender<String>) {
        let id = fastrand::u64(..);
        let message = Some(FromRouter::Ask {
            id,
            namespace,
            question,
        });
        let mut open = self.open.lock();
        open.retain(|_, it| !it.asker.is_closed());
        open.insert(id, Open { message, asker });
        self.news.notify_one();
    }

    /// Waits for those that have yet to be sent. It is safe to cancel.
    pub async fn take(&self) -> Vec<FromRouter> {
        self.news.notified().await;
        self.open
            .lock()
            .values_mut()
            .filter_map(|it| it.message.take())
            .collect()
    }

    pub fn answer(&self, id: u64, json: String) {
        if let Some(open) = self.open.lock().remove(&id) {
            let _ = open.asker.send(json);
        }
    }
}
