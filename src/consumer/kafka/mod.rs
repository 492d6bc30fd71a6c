//! Kafka, as a member of a consumer group. Only offsets whose messages are settled are committed.

mod connect;
mod lanes;
mod member;
mod offsets;
mod publisher;

pub use member::consume;
