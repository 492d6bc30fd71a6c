//! One call, from a slot to the head of its answer. A request that was not sent is tried on another pod; one that
//! may have reached user code never is.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use http::{Request, Response, header::HOST};
use hyper::{body::Incoming, client::conn::TrySendError};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{
    backend::{Backend, Settings, Slot},
    failure::Failure,
    gate::Pod,
    relay::Answered,
    upload::{Progress, Stage, Upload},
    upstream::DialError,
};
use crate::protocol::router::Rejection;

/// Pool pods that one call may give up on, so that a broken network does not burn through the pool.
const MAX_REJECTIONS: u32 = 8;
const DOUBT: Duration = Duration::from_millis(250);
/// How long past its deadline a handler may come back and keep its pod.
const GRACE: Duration = Duration::from_secs(1);
/// How much later than the home router's deadlines those of the router that passed the call on are.
const PEER_SLACK: Duration = Duration::from_secs(5);

/// The deadlines of one call.
#[derive(Clone, Copy)]
pub struct Clock {
    pub began: Instant,
    pub idle: Option<Duration>,
    pub total: Option<(&'static str, Duration)>,
}

impl Clock {
    fn start(settings: &Settings) -> Self {
        let (idle, total) = match settings.streaming {
            Some(limits) => (Some(limits.idle), limits.total.map(|total| ("streaming.maxDurationSeconds", total))),
            None => (None, Some(("functionTimeout", settings.timeout))),
        };
        Self { began: Instant::now(), idle, total }
    }

    /// When the next sign of life is due, and the failure if there is none.
    pub fn deadline(&self) -> (Instant, Failure) {
        self.deadline_after(Instant::now())
    }

    /// The same before the answer has begun, when an upload that still flows is not silence.
    pub fn deadline_for(&self, upload: &Progress) -> (Instant, Failure) {
        self.deadline_after(upload.moved().map_or(self.began, |moved| moved.max(self.began)))
    }

    /// The home router keeps the real deadlines. These are later, in case it hangs.
    pub fn behind_a_peer(settings: &Settings) -> Self {
        let (clock, slack) = (Self::start(settings), settings.timeout.max(settings.start_timeout) + PEER_SLACK);
        Self {
            idle: clock.idle.map(|idle| idle + slack),
            total: clock.total.map(|(field, total)| (field, total + slack)),
            ..clock
        }
    }

    fn deadline_after(&self, last_sign: Instant) -> (Instant, Failure) {
        let idle = self.idle.unwrap_or(Duration::from_secs(u32::MAX.into()));
        let quiet = last_sign + idle;
        match self.total {
            Some((field, total)) if self.began + total <= quiet => (self.began + total, Failure::Timeout(field, total)),
            _ => (quiet, Failure::Timeout("streaming.idleTimeoutSeconds", idle)),
        }
    }
}

pub async fn send(
    backend: &Arc<Backend>,
    settings: &Settings,
    mut request: Request<Upload>,
) -> Result<Answered, Failure> {
    let (arrived, upload, mut rejections) = (Instant::now(), request.body().progress.clone(), 0);
    let callers_host = request.headers().get(HOST).filter(|host| !host.is_empty()).cloned();
    loop {
        let slot = backend.acquire(settings, arrived).await?;
        match slot.pod.connection(settings).await {
            Ok(mut connection) => {
                // A mesh finds a Service by the Host header.
                let host = callers_host.as_ref().filter(|_| !slot.pod.is_service());
                request.headers_mut().insert(HOST, host.unwrap_or(&slot.pod.host).clone());
                let clock = Clock::start(settings);
                let answer = connection.sender.try_send_request(request).boxed();
                let mut pending = Pending { call: Some((answer, slot)), upload: upload.clone(), clock };
                match pending.answer().await {
                    Ok((Ok(mut response), slot)) => {
                        slot.pod.take_cold_start(arrived).map(|cold| response.extensions_mut().insert(cold));
                        return Ok(Answered {
                            response,
                            pod: slot.pod.clone(),
                            slot: Some(slot),
                            connection,
                            upload,
                            clock,
                        });
                    }
                    Ok((Err(mut error), slot)) => {
                        if error.message().is_none() && blame(&upload, Failure::PodClosed) == Failure::PodClosed {
                            slot.pod.note_hang_up();
                        }
                        request = error.take_message().ok_or_else(|| blame(&upload, Failure::PodClosed))?
                    }
                    Err(_) if upload.stage() == Stage::Receiving => return Err(Failure::SlowBody),
                    Err(late) => return Err(late),
                }
            }
            Err(DialError::Gone) if slot.pod.is_pooled() => {
                slot.reject(Rejection::Unreachable);
                rejections += 1;
            }
            Err(error) => {
                if error == DialError::Gone {
                    slot.drop_if_unconfirmed();
                }
                let pause = slot.pause();
                tokio::spawn(sleep(DOUBT).map(|()| drop(pause)));
            }
        }
        if rejections >= MAX_REJECTIONS || arrived.elapsed() > settings.timeout.max(settings.start_timeout) {
            return Err(Failure::Unreachable);
        }
    }
}

/// Why a request failed on its way: its own body, or else `otherwise`.
pub fn blame(upload: &Progress, otherwise: Failure) -> Failure {
    match upload.stage() {
        Stage::TooLarge => Failure::BodyTooLarge,
        Stage::Broken => Failure::BrokenBody,
        Stage::Sending | Stage::Receiving | Stage::Done => otherwise,
    }
}

type Outcome = Result<Response<Incoming>, TrySendError<Request<Upload>>>;

/// A request that a pod is working on. If the caller hangs up or the deadline passes, the handler is still running,
/// so its slot stays taken until it comes back; if it does not, the pod is replaced.
struct Pending {
    call: Option<(BoxFuture<'static, Outcome>, Slot)>,
    upload: Progress,
    clock: Clock,
}

impl Pending {
    async fn answer(&mut self) -> Result<(Outcome, Slot), Failure> {
        loop {
            let (deadline, late) = self.clock.deadline_for(&self.upload);
            let Some((answer, _)) = self.call.as_mut().filter(|_| Instant::now() < deadline) else { return Err(late) };
            if let Ok(outcome) = timeout_at(deadline, answer).await {
                return self.call.take().map(|(_, slot)| (outcome, slot)).ok_or(late);
            }
        }
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        // A caller that stalls its own upload must not cost the function a pod.
        if let Some((answer, slot)) = self.call.take().filter(|_| self.upload.stage() != Stage::Receiving) {
            watch_abandoned(answer.map(drop), slot, self.clock.deadline_for(&self.upload).0);
        }
    }
}

/// Keeps the slot until the handler gives a `sign_of_life`. Past the deadline its pod takes no new call, and past
/// the grace it is given up.
pub fn watch_abandoned(sign_of_life: impl Future<Output = ()> + Send + 'static, slot: Slot, deadline: Instant) {
    // There is no telling which pod is behind a Service.
    if slot.pod.is_service() {
        return;
    }
    let pause = (Instant::now() >= deadline).then(|| slot.pause());
    tokio::spawn(async move {
        let mut sign_of_life = pin!(sign_of_life);
        if timeout_at(deadline, &mut sign_of_life).await.is_err() {
            let _pause = pause.unwrap_or_else(|| slot.pause());
            if timeout(GRACE, sign_of_life).await.is_err() {
                slot.reject(Rejection::Unresponsive);
            }
        }
    });
}
