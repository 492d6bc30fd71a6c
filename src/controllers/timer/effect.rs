//! What a timer's step asks for besides writes.

use std::time::Duration;

use crate::engine::Target;

#[derive(Debug, PartialEq)]
pub enum Effect {
    Call(Attempt),
}

#[derive(Debug, PartialEq)]
pub struct Attempt {
    pub trigger: Target,
    /// No other attempt of this timer has it.
    pub id: String,
    /// When its run was due.
    pub time: String,
    /// From 1.
    pub number: u32,
    pub manual: bool,
    pub cloud_events: bool,
    pub function: String,
    pub method: http::Method,
    /// The request's path and query.
    pub target: String,
    /// The call is given up if it has not been sent within this time.
    pub patience: Duration,
}
