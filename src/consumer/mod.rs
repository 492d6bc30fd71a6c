//! The role that consumes the messages of one MessageQueueTrigger.
//!
//! A broker is at an address that a tenant gives, so its consumer runs in the tenant's namespace,
//! where it reaches only what the function itself could.

mod brokers;
mod handler;
mod jetstream;
mod kafka;
mod message;
mod role;
mod session;
mod supervisor;

pub use role::{Options, run};
