//! The sources of events other than HTTP, and the one path by which they call a function.
//!
//! Timers and watches run in the leading operator. A queue's broker is at an address that a tenant gives, so its
//! consumer runs in the tenant's namespace, where it reaches only what the function itself could.

pub mod consumer;
pub mod delivery;
mod queue;
pub mod report;
pub mod watch;
