//! Keeps a subscription going on whichever broker it names.

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{
    jetstream, kafka,
    session::{DRAIN, Session},
};
use crate::{delivery::backoff, protocol::trigger::Broker};

/// Subscribes again after any failure, until told to stop.
pub async fn consume(session: &Session, stop: &CancellationToken) {
    let mut backoff = backoff();
    while !stop.is_cancelled() {
        let began = Instant::now();
        let outcome = match &session.subscription.broker {
            Broker::Kafka { since } => kafka::consume(session, *since, stop).await,
            Broker::JetStream { stream, ack_wait } => {
                jetstream::consume(session, stream.as_deref(), *ack_wait, stop).await
            }
        };
        if let Err(problem) = outcome {
            tracing::warn!(reason = problem.reason.as_str(), "{problem}");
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
