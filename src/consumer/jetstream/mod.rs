//! NATS JetStream, through a durable pull consumer. The server holds back all but `parallel`
//! unacknowledged messages, so at 1 they stay in order even across a crash.

mod connect;
mod publisher;
mod pull;

pub use pull::consume;
