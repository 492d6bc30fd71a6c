//! The routers or the fetchers that are connected.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::protocol::Uid;

/// Each peer's sender, by its pod's UID. A peer whose sender is dropped is disconnected.
pub struct Peers<M>(Arc<Mutex<BTreeMap<Uid, mpsc::Sender<M>>>>);

impl<M> Default for Peers<M> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<M> Clone for Peers<M> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<M> Peers<M> {
    /// Disconnects the same pod's earlier connection, if it has one.
    pub fn insert(&self, peer: Uid, sender: mpsc::Sender<M>) {
        self.0.lock().insert(peer, sender);
    }

    pub fn remove(&self, peer: &Uid) {
        self.0.lock().remove(peer);
    }

    pub fn contains(&self, peer: &Uid) -> bool {
        self.0.lock().contains_key(peer)
    }

    pub(super) fn clear(&self) {
        self.0.lock().clear();
    }
}

impl<M: Clone> Peers<M> {
    /// Sends to one peer or to all. One that has fallen a whole queue behind is dropped, and
    /// catches up by reconnecting.
    pub fn send(&self, only: Option<&Uid>, message: &M) {
        let mut peers = self.0.lock();
        let Some(peer) = only else {
            peers.retain(|_, sender| sender.try_send(message.clone()).is_ok());
            return;
        };
        if let Some(sender) = peers.get(peer)
            && sender.try_send(message.clone()).is_err()
        {
            peers.remove(peer);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_whose_queue_is_full_is_dropped_and_the_others_still_hear() {
        let peers = Peers::default();
        let (slow, _unread) = mpsc::channel(1);
        let (quick, mut received) = mpsc::channel(1);
        peers.insert("slow".into(), slow);
        peers.insert("quick".into(), quick);
        peers.send(Some(&"slow".into()), &1);
        peers.send(None, &2);
        assert!(!peers.contains(&"slow".into()));
        assert_eq!(received.try_recv(), Ok(2));
    }
}
