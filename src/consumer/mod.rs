//! The role that consumes the messages of a namespace's MessageQueueTriggers.
//!
//! A broker is at an address that a tenant gives, so its consumer runs in the tenant's namespace,
//! where it reaches only what the function itself could.

mod role;
mod subscriber;

pub use role::{Options, run};
