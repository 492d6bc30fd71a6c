//! Kafka, as a member of a consumer group. Only offsets whose messages are settled are committed.

mod configure;
mod connect;
mod lanes;
mod login;
mod member;
mod offsets;
mod publisher;

use crate::queues::kind::Kind;

pub const KIND: Kind = Kind {
    name: "kafka",
    configure: configure::configure,
    consume: |session, stop| Box::pin(member::consume(session, stop)),
    lease: None,
    is_serial: false,
};
