//! What the operator has yet to hear. It holds names, not messages, so it is bounded by the number
//! of objects.

use std::collections::{HashMap, HashSet};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::protocol::Uid;

#[derive(Default)]
pub struct Outbox {
    /// `None` while there is no connection; a new one starts by telling everything.
    news: Mutex<Option<News>>,
    wake: Notify,
}

#[derive(Default)]
pub struct News {
    /// Those whose demand has changed, or that have a pod to reject.
    pub functions: HashSet<Uid>,
    /// The generation of each route and record that has changed; 0 if it has gone.
    pub learned: HashMap<Uid, i64>,
}

impl Outbox {
    pub fn open(&self) {
        *self.news.lock() = Some(News::default());
    }

    pub fn close(&self) {
        *self.news.lock() = None;
    }

    pub fn is_linked(&self) -> bool {
        self.news.lock().is_some()
    }

    pub fn mark(&self, function: &Uid) {
        if let Some(news) = self.news.lock().as_mut() {
            news.functions.insert(function.clone());
        }
        self.wake.notify_one();
    }

    pub fn learn(&self, versions: impl IntoIterator<Item = (Uid, i64)>) {
        if let Some(news) = self.news.lock().as_mut() {
            news.learned.extend(versions);
        }
        self.wake.notify_one();
    }

    /// Waits for news, and takes it. It is safe to cancel.
    pub async fn take(&self) -> News {
        self.wake.notified().await;
        match self.news.lock().as_mut() {
            Some(news) => std::mem::take(news),
            None => News::default(),
        }
    }
}
