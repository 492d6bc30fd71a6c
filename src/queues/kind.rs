//! What each kind of broker says of itself.

use std::time::Duration;

use futures::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use super::{session::Session, settings::Settings};
use crate::{api::common::Problem, protocol::trigger::Subscription};

pub struct Kind {
    /// The `messageQueueType`.
    pub name: &'static str,
    /// Takes its own settings. No error may quote a value, which may be a Secret's.
    pub configure: fn(&mut Settings, &mut Subscription) -> Result<(), String>,
    /// Returns once it is stopped, or must subscribe afresh.
    pub consume:
        for<'a> fn(&'a Session, &'a CancellationToken) -> BoxFuture<'a, Result<(), Problem>>,
    /// The default of `ackwait`, if a message that is not acknowledged comes again by itself.
    pub lease: Option<Duration>,
    /// Whether it makes one call at a time by default, so that messages stay in order.
    pub is_serial: bool,
}
