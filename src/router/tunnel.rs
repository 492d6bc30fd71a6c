//! A WebSocket, passed on byte for byte. Its slot is held until it ends.

use std::time::Duration;

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::{Instant, sleep_until},
};

use super::{clock::Clock, held::Held};

/// How long a WebSocket may be silent, unless the function has `streaming` limits.
const TUNNEL_IDLE: Duration = Duration::from_secs(3600);

/// How long after the caller's end closes it may still be owed the pod's last frames.
const LINGER: Duration = Duration::from_secs(1);
/// Small, as each tunnel keeps two for as long as it is open.
const BUFFER_BYTES: usize = 8 << 10;

pub async fn run(caller: OnUpgrade, pod: OnUpgrade, _held: Held, clock: Clock) {
    let Ok((caller, pod)) = tokio::try_join!(caller, pod) else {
        return;
    };
    let (from_caller, to_caller) = tokio::io::split(TokioIo::new(caller));
    let (from_pod, to_pod) = tokio::io::split(TokioIo::new(pod));
    let clock = if clock.idle.is_some() {
        clock
    } else {
        Clock {
            idle: Some(TUNNEL_IDLE),
            total: None,
            ..clock
        }
    };
    let due = Mutex::new(clock.deadline().0);
    let moved = || *due.lock() = clock.deadline().0;
    let overdue = async {
        loop {
            let at = *due.lock();
            if at <= Instant::now() {
                return;
            }
            sleep_until(at).await;
        }
    };
    let up = async {
        copy(from_caller, to_pod, &moved).await;
        tokio::time::sleep(LINGER).await;
    };
    tokio::select! {
        () = overdue => {}
        () = up => {}
        () = copy(from_pod, to_caller, &moved) => {}
    }
}

async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    moved: &impl Fn(),
) {
    let mut buffer = vec![0; BUFFER_BYTES];
    while let Ok(bytes @ 1..) = from.read(&mut buffer).await
        && to.write_all(&buffer[..bytes]).await.is_ok()
    {
        moved();
    }
    let _ = to.shutdown().await;
}
