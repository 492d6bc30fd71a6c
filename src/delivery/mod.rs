//! The one way in which a trigger or the durable role calls a function: through a router, and so under the same
//! admission as any other call.

pub mod cloud_event;
mod courier;
mod event;
mod once;
mod report;
mod retry;

pub use self::{
    courier::{Connections, Courier, WIND_DOWN, connections},
    event::{Answer, Event, answered, headers},
    once::{Heard, try_once},
    report::Reporter,
    retry::{Miss, Policy, backoff},
};
