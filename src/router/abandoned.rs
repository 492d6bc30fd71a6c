//! A call that nobody waits for, because its caller has left or its deadline has passed. The
//! handler is still running, so its slot stays taken until it ends; if it does not, the pod is
//! replaced.

use std::{pin::pin, time::Duration};

use http::Response;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::time::{Instant, timeout, timeout_at};

use super::{gate::Pod, held::Held, socket::Controls};
use crate::protocol::router::Rejection;

/// How long past its deadline a handler may end and keep its pod.
const GRACE: Duration = Duration::from_secs(1);
/// What a pod had sent before it learned that the caller had left has arrived by then.
const IN_TRANSIT: Duration = Duration::from_millis(250);
/// A handler may be in the middle of one write as it learns.
const MAX_LATE_WRITES: u32 = 1;
/// Reading more of an answer that nobody wants costs more than a new connection.
const MAX_DISCARDED_BYTES: u64 = 256 << 10;

/// The connection stays whole until the answer begins: some servers would close it and let the
/// handler run on.
pub fn before_the_answer(
    answer: impl Future<Output = Option<Response<Incoming>>> + Send + 'static,
    held: Held,
    deadline: Instant,
) {
    let socket = held.connection.socket.clone();
    let ended = async move {
        if let Some(response) = answer.await {
            wind_down(response.into_body(), socket).await;
        }
    };
    watch(ended, held, deadline);
}

pub fn in_mid_answer(body: Incoming, held: Held, deadline: Instant) {
    watch(
        wind_down(body, held.connection.socket.clone()),
        held,
        deadline,
    );
}

/// Tells the runtime that the caller has left, and waits for it to end the reply or the connection.
/// One that goes on writing has not understood, and learns when the connection is dropped and a
/// write fails.
async fn wind_down(mut body: Incoming, socket: Controls) {
    socket.half_close();
    let told = Instant::now();
    let mut discarded = 0;
    let mut late_writes = 0;
    while discarded + body.size_hint().lower() <= MAX_DISCARDED_BYTES
        && late_writes <= MAX_LATE_WRITES
    {
        let Some(Ok(frame)) = body.frame().await else {
            return;
        };
        discarded += frame.data_ref().map_or(0, |data| data.len() as u64);
        late_writes += u32::from(told.elapsed() > IN_TRANSIT);
    }
}

/// Past the deadline the pod takes no new call, and past the grace it is given up.
fn watch(ended: impl Future<Output = ()> + Send + 'static, mut held: Held, deadline: Instant) {
    // Another router watches for itself, and there is no telling which pod is behind a Service.
    let Some(slot) = held.slot.take().filter(|slot| !slot.pod.is_service()) else {
        return held.connection.socket.close();
    };
    let pause = if Instant::now() >= deadline {
        Some(slot.pause())
    } else {
        None
    };
    // The router may be exiting, and then there is no slot to keep.
    let Ok(runtime) = tokio::runtime::Handle::try_current() else {
        return;
    };
    runtime.spawn(async move {
        let mut ended = pin!(ended);
        if timeout_at(deadline, &mut ended).await.is_err() {
            let _pause = pause.unwrap_or_else(|| slot.pause());
            if timeout(GRACE, ended).await.is_err() {
                slot.reject(Rejection::Unresponsive);
            }
        }
        held.connection.socket.close();
        drop(held);
    });
}
