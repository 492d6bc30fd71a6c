//! What a timer's step asks for besides writes.

use std::time::Duration;

use crate::engine::Target;

#[derive(Debug, PartialEq)]
pub enum Effect {
    Call(Tick),
}

#[derive(Debug, PartialEq)]
pub struct Tick {
    pub trigger: Target,
    /// The time that it is for, which is also the id of its run.
    pub time: String,
    pub function: String,
    pub method: http::Method,
    /// The request's path and query.
    pub target: String,
    /// The call is given up if it has not been sent within this time.
    pub patience: Duration,
}
