//! Lets connections in only as fast as the operator gets to them.
//!
//! A new leader is dialled by every fetcher at once. If all were queued, each would be given up
//! before its turn and dialled again, and the leader would do nothing but handshakes with peers that
//! have left.

use std::sync::Arc;

use tokio::sync::Semaphore;

use crate::support::net::{Accepted, Listener};

/// Connections that no worker has looked at yet. Being slow or silent keeps no such place.
const MAX_WAITING: usize = 32;

/// Never returns. A connection that finds no place is closed at once, and its peer dials later.
pub async fn admit<Attending>(listener: Listener, attend: impl Fn(Accepted) -> Attending)
where
    Attending: Future<Output = ()> + Send + 'static,
{
    let room = listener.room();
    let waiting = Arc::new(Semaphore::new(MAX_WAITING));
    loop {
        let permit = room.clone().acquire_owned().await;
        let accepted = listener.accept().await;
        let Ok(place) = waiting.clone().try_acquire_owned() else {
            continue;
        };
        let attending = attend(accepted);
        tokio::spawn(async move {
            drop(place);
            attending.await;
            drop(permit);
        });
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::Read,
        net::{Ipv4Addr, TcpStream},
    };

    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    /// Returns how many were greeted. They are all there before the door's one thread has a turn.
    async fn crowd(port: u16, count: usize) -> (usize, Vec<TcpStream>) {
        let dial = |_| TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
        let mut peers = Vec::from_iter((0..count).map(dial));
        let read = move || {
            let is_greeted = |peer: &mut TcpStream| peer.read(&mut [0]).unwrap() == 1;
            let greeted = peers.iter_mut().map(is_greeted).filter(|it| *it).count();
            (greeted, peers)
        };
        tokio::task::spawn_blocking(read).await.unwrap()
    }

    #[tokio::test]
    async fn a_crowd_is_turned_away_at_once_and_silent_peers_keep_nobody_out() {
        let listener = Listener::bind_loopback(0, 1000).await.unwrap();
        let port = listener.address().port();
        tokio::spawn(admit(listener, async |mut peer: Accepted| {
            peer.stream.write_all(b"!").await.unwrap();
            let _ = peer.stream.read_u8().await;
        }));
        let (greeted, _silent) = crowd(port, MAX_WAITING + 10).await;
        assert_eq!(greeted, MAX_WAITING);
        assert_eq!(crowd(port, MAX_WAITING).await.0, MAX_WAITING);
    }
}
