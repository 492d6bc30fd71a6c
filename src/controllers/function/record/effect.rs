//! What a record's step does besides writing objects.

use crate::{
    engine::{self, Target},
    scheduler::Command,
};

pub type Step = engine::Step<Effect>;

#[derive(Debug, PartialEq)]
pub enum Effect {
    Schedule(Command),
    /// Read the end of a container's log, and give it to the scheduler.
    ReadLog {
        pod: Target,
        container: String,
    },
}

impl From<Command> for Effect {
    fn from(command: Command) -> Self {
        Self::Schedule(command)
    }
}
