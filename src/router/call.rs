//! One call, from a slot to the head of its answer. A request that was not sent is tried on another
//! pod; one that may have reached user code never is.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use http::{HeaderMap, HeaderValue, Request, Response, header::HOST};
use hyper::{body::Incoming, client::conn::TrySendError};
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    abandoned,
    backend::{Backend, Borrowed},
    capacity::{Admission, STALL},
    clock::Clock,
    failure::Failure,
    gate::{Gate, Pod},
    headers::CALLERS_HOST,
    held::{Answered, Held},
    settings::Settings,
    upload::{Progress, Stage, Upload},
    upstream::{DialError, Upstream},
};
use crate::protocol::{call::TOKEN_HEADER, router::Rejection};

/// Pool pods that one call may give up on, so that a broken network does not burn through the pool.
const MAX_REJECTIONS: u32 = 8;
/// How long a pod that could not be dialled gets no call, so that retries do not spin.
const PAUSE_AFTER_FAILED_DIAL: Duration = Duration::from_millis(250);

pub async fn send(
    backend: &Arc<Backend>,
    settings: &Settings,
    admission: &Arc<Admission>,
    mut borrowed: Option<Borrowed>,
    mut request: Request<Upload>,
) -> Result<Answered, Failure> {
    let arrived = Instant::now();
    let upload = request.body().progress.clone();
    let token = if settings.shares {
        request.headers().get(TOKEN_HEADER).cloned()
    } else {
        None
    };
    let mut rejections = 0;
    let callers_host = request
        .headers()
        .get(HOST)
        .filter(|host| !host.is_empty())
        .cloned();
    loop {
        let (slot, connection) = match borrowed.take() {
            Some(Borrowed { slot, connection }) => (slot, Some(connection)),
            None => tokio::select! {
                biased;
                slot = backend.acquire(settings, token.as_ref(), arrived) => (slot?, None),
                Err(_) = request.body_mut().read_ahead(admission) => {
                    return Err(blame(&upload, Failure::BrokenBody));
                }
            },
        };
        if settings.is_step && !settings.is_of_version && backend.has_moved_on(settings) {
            return Err(Failure::Unavailable(
                "its function has been deployed anew".into(),
            ));
        }
        let is_borrowed = connection.is_some();
        let connection = match connection {
            Some(connection) => Ok(connection),
            None => slot.pod.connection(settings).await,
        };
        match connection {
            Ok(mut connection) => {
                set_host(request.headers_mut(), callers_host.as_ref(), &slot.pod);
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
                        held.pod.pulse.hear();
                        if let Some(cold_start) = held.pod.take_cold_start(arrived) {
                            response.extensions_mut().insert(cold_start);
                        }
                        return Ok(Answered {
                            response,
                            held,
                            clock,
                        });
                    }
                    Ok((Err(mut error), held)) => {
                        let Some(unsent) = error.take_message() else {
                            let failure = blame(&upload, Failure::PodClosed);
                            if failure == Failure::PodClosed {
                                held.note_hang_up();
                            }
                            return Err(failure);
                        };
                        request = unsent;
                        // If its pod has gone just now, this router stands in for the home, for this one call.
                        if is_borrowed && let Some(slot) = held.slot {
                            match slot.pod.connection(settings).await {
                                Ok(connection) => borrowed = Some(Borrowed { slot, connection }),
                                Err(_) => backend.update(Gate::return_loans),
                            }
                        }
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
                tokio::spawn(async move {
                    sleep(PAUSE_AFTER_FAILED_DIAL).await;
                    drop(pause);
                });
            }
        }
        if rejections >= MAX_REJECTIONS
            || arrived.elapsed() > settings.timeout.max(settings.start_timeout)
        {
            return Err(Failure::Unreachable);
        }
    }
}

/// A mesh finds a Service by the Host header, so there the caller's goes in another.
fn set_host(headers: &mut HeaderMap, callers_host: Option<&HeaderValue>, pod: &Arc<Upstream>) {
    if pod.is_service() {
        headers.insert(HOST, pod.host.clone());
        if let Some(host) = callers_host {
            headers.insert(CALLERS_HOST, host.clone());
        }
    } else {
        headers.insert(HOST, callers_host.unwrap_or(&pod.host).clone());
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

/// A request that a pod is working on. Dropped before the answer, it leaves the handler to
/// [`abandoned`].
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
            let lost = held.pod.pulse.lost();
            if let Ok(outcome) = timeout_at(look_again, lost.run_until_cancelled(answer)).await {
                let (_, held) = self.call.take().ok_or(late)?;
                let Some(outcome) = outcome else {
                    held.connection.socket.close();
                    return Err(Failure::PodLost);
                };
                return Ok((outcome, held));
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
        if let Some((answer, held)) = self.call.take()
            && held.upload.stage() != Stage::Receiving
        {
            let deadline = self.clock.deadline_for(&held.upload).0;
            abandoned::before_the_answer(answer.map(Result::ok), held, deadline);
        }
    }
}
