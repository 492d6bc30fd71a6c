//! The brokers. A new one is a file that gives a [`Kind`] and a [`Queue`](super::queue::Queue), and
//! a line here.

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{
    kind::Kind,
    session::{DRAIN, Session},
};
use crate::{
    api::{common::Problem, reason::Reason},
    delivery::backoff,
};

mod jetstream;
mod kafka;
mod rabbitmq;
mod redis;
mod sqs;

/// The first is the default.
const KINDS: &[Kind] = &[
    kafka::KIND,
    jetstream::KIND,
    rabbitmq::KIND,
    sqs::KIND,
    redis::LISTS,
    redis::STREAMS,
];

pub fn find(name: &str) -> Result<&'static Kind, Problem> {
    let found = KINDS
        .iter()
        .find(|kind| name.is_empty() || kind.name == name);
    found.ok_or_else(|| {
        let known = Vec::from_iter(KINDS.iter().map(|kind| kind.name)).join(", ");
        Problem::new(
            Reason::Unsupported,
            format!("messageQueueType {name:?} is not supported; these are: {known}"),
        )
    })
}

/// Subscribes again after any failure, until told to stop.
pub async fn consume(session: &Session, stop: &CancellationToken) {
    let mut backoff = backoff();
    while !stop.is_cancelled() {
        let began = Instant::now();
        let outcome = match find(&session.subscription.broker) {
            Ok(kind) => (kind.consume)(session, stop).await,
            Err(problem) => Err(problem),
        };
        if let Err(problem) = outcome {
            tracing::warn!(
                trigger = session.subscription.name,
                reason = problem.reason.as_str(),
                "{problem}"
            );
            session.courier.reporter.note(|progress| {
                progress.lag.clear();
                progress.stall = None;
                progress.source = Some(Err(problem));
            });
        }
        if began.elapsed() > DRAIN {
            backoff.reset();
        }
        stop.run_until_cancelled(sleep(backoff.next())).await;
    }
}
