//! NATS JetStream, through a durable pull consumer. The server holds back all but a window of
//! unacknowledged messages, so with one call at a time they stay in order even across a crash.

mod configure;
mod connect;
mod publisher;
mod pull;

use std::time::Duration;

use crate::queues::{kind::Kind, pump};

pub const KIND: Kind = Kind {
    name: "nats-jetstream",
    configure: configure::configure,
    consume: |session, stop| pump::run(session, stop, pull::Nats::open(&session.subscription)),
    lease: Some(Duration::from_secs(10)),
    is_serial: true,
};
