//! One call, from a slot to the head of its answer. A request that was not sent is tried on another pod; one that
//! may have reached user code never is.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use http::{Request, Response, header::HOST};
use hyper::{body::Incoming, client::conn::TrySendError};
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    abandoned,
    backend::{Backend, Settings, Slot},
    capacity::{Admission, STALL},
    failure::Failure,
    gate::Pod,
    headers::CALLERS_HOST,
    upload::{Progress, Stage, Upload},
    upstream::{Connection, DialError, Upstream},
};
use crate::protocol::router::Rejection;

/// Pool pods that one call may give up on, so that a broken network does not burn through the pool.
const MAX_REJECTIONS: u32 = 8;
const DOUBT: Duration = Duration::from_millis(250);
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
            Some(limits) => (
                Some(limits.idle),
                limits
                    .total
                    .map(|total| ("streaming.maxDurationSeconds", total)),
            ),
            None => (None, Some(("functionTimeout", settings.timeout))),
        };
        Self {
            began: Instant::now(),
            idle,
            total,
        }
    }

    /// When the next sign of life is due, and the failure if there is none.
    pub fn deadline(&self) -> (Instant, Failure) {
        self.deadline_after(Instant::now())
    }

    /// The same before the answer has begun, when an upload that still flows is not silence.
    pub fn deadline_for(&self, upload: &Progress) -> (Instant, Failure) {
        self.deadline_after(
            upload
                .moved()
                .map_or(self.began, |moved| moved.max(self.began)),
        )
    }

    /// The home router keeps the real deadlines. These are later, in case it hangs.
    pub fn behind_a_peer(settings: &Settings) -> Self {
        let (clock, slack) = (
            Self::start(settings),
            settings.timeout.max(settings.start_timeout) + PEER_SLACK,
        );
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
            Some((field, total)) if self.began + total <= quiet => {
                (self.began + total, Failure::Timeout(field, total))
            }
            _ => (
                quiet,
                Failure::Timeout("streaming.idleTimeoutSeconds", idle),
            ),
        }
    }
}

/// What a call holds once it has been sent.
pub struct Held {
    pub pod: Arc<Upstream>,
    /// `None` if it was sent to another router, which holds the slot.
    pub slot: Option<Slot>,
    pub connection: Connection,
    pub upload: Progress,
    pub admission: Arc<Admission>,
}

/// A call whose answer has begun.
pub struct Answered {
    pub response: Response<Incoming>,
    pub held: Held,
    pub clock: Clock,
}

pub async fn send(
    backend: &Arc<Backend>,
    settings: &Settings,
    admission: &Arc<Admission>,
    mut request: Request<Upload>,
) -> Result<Answered, Failure> {
    let (arrived, upload, mut rejections) = (Instant::now(), request.body().progress.clone(), 0);
    let callers_host = request
        .headers()
        .get(HOST)
        .filter(|host| !host.is_empty())
        .cloned();
    loop {
        let slot = tokio::select! {
            biased;
            slot = backend.acquire(settings, arrived) => slot?,
            Err(_) = request.body_mut().read_ahead(admission) => return Err(blame(&upload, Failure::BrokenBody)),
        };
        match slot.pod.connection(settings).await {
            Ok(mut connection) => {
                // A mesh finds a Service by the Host header.
                let host = callers_host.as_ref().filter(|_| !slot.pod.is_service());
                request
                    .headers_mut()
                    .insert(HOST, host.unwrap_or(&slot.pod.host).clone());
                if let Some(displaced) = callers_host.as_ref().filter(|_| slot.pod.is_service()) {
                    request
                        .headers_mut()
                        .insert(CALLERS_HOST, displaced.clone());
                }
                let clock = Clock::start(settings);
                let answer = connection.sender.try_send_request(request).boxed();
                let pod = slot.pod.clone();
                let held = Held {
                    pod,
                    slot: Some(slot),
                    connection,
                    upload: upload.clone(),
                    admission: admission.clone(),
                };
                let mut pending = Pending {
                    call: Some((answer, held)),
                    clock,
                };
                match pending.answer().await {
                    Ok((Ok(mut response), held)) => {
                        held.pod
                            .take_cold_start(arrived)
                            .map(|cold| response.extensions_mut().insert(cold));
                        return Ok(Answered {
                            response,
                            held,
                            clock,
                        });
                    }
                    Ok((Err(mut error), held)) => {
                        if error.message().is_none()
                            && blame(&upload, Failure::PodClosed) == Failure::PodClosed
                        {
                            held.pod.note_hang_up();
                        }
                        request = error
                            .take_message()
                            .ok_or_else(|| blame(&upload, Failure::PodClosed))?
                    }
                    Err(Failure::Timeout(..)) if upload.stage() == Stage::Receiving => {
                        return Err(Failure::SlowBody);
                    }
                    Err(failure) => return Err(failure),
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
        if rejections >= MAX_REJECTIONS
            || arrived.elapsed() > settings.timeout.max(settings.start_timeout)
        {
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

/// A request that a pod is working on. Dropped before the answer, it leaves the handler to [`abandoned`].
struct Pending {
    call: Option<(BoxFuture<'static, Outcome>, Held)>,
    clock: Clock,
}

impl Pending {
    async fn answer(&mut self) -> Result<(Outcome, Held), Failure> {
        let mut stall = None;
        while let Some((answer, held)) = &mut self.call {
            let (deadline, late) = self.clock.deadline_for(&held.upload);
            if Instant::now() >= deadline {
                return Err(late);
            }
            let is_sent = held.upload.stage() == Stage::Done;
            let look_again = if is_sent && stall.is_none() {
                deadline
            } else {
                deadline.min(Instant::now() + STALL)
            };
            if let Ok(outcome) = timeout_at(look_again, answer).await {
                return self
                    .call
                    .take()
                    .map(|(_, held)| (outcome, held))
                    .ok_or(late);
            }
            if !held.upload.has_stalled() {
                stall = None;
            } else if stall.is_none() {
                stall = held.admission.stall();
                if stall.is_none() {
                    held.connection.socket.close();
                    self.call = None;
                }
            }
        }
        Err(Failure::UnreadBody)
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        // A caller that stalls its own upload must not cost the function a pod.
        if let Some((answer, held)) = self
            .call
            .take()
            .filter(|(_, held)| held.upload.stage() != Stage::Receiving)
        {
            let deadline = self.clock.deadline_for(&held.upload).0;
            abandoned::before_the_answer(answer.map(Result::ok), held, deadline);
        }
    }
}
