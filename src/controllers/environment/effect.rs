//! What the Environment controller does besides writing to the API server.

use crate::scheduler::Command;

#[derive(Debug, PartialEq)]
pub enum Effect {
    Scheduler(Command),
}
