//! The exceptions that the runtime reports. Each is a datagram to loopback, so that no report can hold
//! up a call, and no other pod can send one.

use std::{net::Ipv4Addr, time::Duration};

use parking_lot::Mutex;
use tokio::{net::UdpSocket, sync::Notify, time::sleep};

use crate::protocol::{history::Exception, sibling::LOCAL_PORT};

const MAX_DATAGRAM_BYTES: usize = 64 << 10;
/// Kinds that wait for the operator. Any more are dropped.
const MAX_WAITING: usize = 20;
/// A flood is sent on as counts, this often. A pod that is stopping lasts longer.
const PAUSE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Exceptions {
    waiting: Mutex<Vec<Exception>>,
    news: Notify,
}

impl Exceptions {
    /// Never returns: the function is served without it too.
    pub async fn listen(&self) {
        if let Err(error) = self.receive().await {
            tracing::warn!("this pod cannot report exceptions: {error}");
        }
        std::future::pending().await
    }

    async fn receive(&self) -> std::io::Result<()> {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, LOCAL_PORT)).await?;
        loop {
            socket.readable().await?;
            // Most pods never need one.
            let mut datagram = Vec::with_capacity(MAX_DATAGRAM_BYTES);
            socket.recv_buf(&mut datagram).await?;
            self.add(&datagram);
        }
    }

    fn add(&self, datagram: &[u8]) {
        let Ok(given) = serde_json::from_slice::<Exception>(datagram) else {
            return;
        };
        let new = Exception { count: 1, ..given }.bounded();
        let mut waiting = self.waiting.lock();
        if let Some(known) = waiting.iter_mut().find(|it| it.is_like(&new)) {
            known.add(new);
        } else if waiting.len() < MAX_WAITING {
            waiting.push(new);
            self.news.notify_one();
        }
    }

    /// Waits for some. It is safe to cancel.
    pub async fn take(&self) -> Vec<Exception> {
        while self.waiting.lock().is_empty() {
            self.news.notified().await;
        }
        sleep(PAUSE).await;
        std::mem::take(&mut self.waiting.lock())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_flood_is_counted_and_bounded_and_garbage_is_ignored() {
        let exceptions = Exceptions::default();
        exceptions.add(b"\xff not JSON");
        for index in 0..1000 {
            let repeated = format!(r#"{{"type": "A", "requestId": "{index}", "count": 99}}"#);
            exceptions.add(repeated.as_bytes());
            exceptions.add(format!(r#"{{"type": "B{index}"}}"#).as_bytes());
        }
        let taken = exceptions.take().await;
        assert_eq!(taken.len(), MAX_WAITING);
        assert_eq!((taken[0].count, &*taken[0].request_id), (1000, "999"));
    }
}
