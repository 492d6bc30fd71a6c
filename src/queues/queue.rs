//! What is asked of a broker.

use std::time::Duration;

use async_trait::async_trait;

use super::{message::Message, session::LAG_PERIOD};
use crate::api::common::Problem;

pub enum Unpublished {
    /// Another try would not help.
    TooLarge,
    ForNow(String),
}

#[async_trait]
pub trait Publisher: Send + Sync {
    /// Returns once the broker has stored it.
    async fn publish(&self, topic: &str, message: &Message) -> Result<(), Unpublished>;

    /// Makes a topic for failed messages, unless it exists.
    async fn provide(&self, _topic: &str) -> Result<(), String> {
        Ok(())
    }
}

/// A broker whose messages are acknowledged one by one, each by its [`Message::receipt`].
#[async_trait]
pub trait Queue: Publisher {
    /// Up to `most`, as soon as there is one. It may give none before `wait` is over.
    async fn receive(&self, most: usize, wait: Duration) -> Result<Vec<Message>, Problem>;

    async fn acknowledge(&self, receipts: &[&str]) -> Result<(), Problem>;

    /// Has them delivered again at once.
    async fn release(&self, receipts: &[&str]) -> Result<(), Problem>;

    /// Gives them a whole [`Self::lease`] from now.
    async fn extend(&self, _receipts: &[&str]) -> Result<(), Problem> {
        Ok(())
    }

    /// The messages that are not acknowledged, of which this consumer has `held`. An error with
    /// any reason but `BrokerUnreachable` has it subscribe afresh.
    async fn lag(&self, held: u64) -> Result<u64, Problem>;

    /// `None` if a message stays this consumer's for as long as its connection lasts, and no longer.
    fn lease(&self) -> Option<Duration>;

    /// How long one request for messages waits, and how often the lag is asked for.
    fn idle_period(&self) -> Duration {
        LAG_PERIOD
    }

    /// Returns once what has been sent has left.
    async fn close(&self) {}
}
