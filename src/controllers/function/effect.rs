//! What a Function's step does besides writing objects.

use std::sync::Arc;

use serde_json::Value;

use super::release::Untried;
use crate::{
    engine::{self, Target},
    queries::sources::Source,
    scheduler::Command,
};

pub type Step = engine::Step<Effect>;

#[derive(Debug, PartialEq)]
pub enum Effect {
    Schedule(Command),
    /// Read the content of a Secret or ConfigMap.
    Read(Source),
    /// Keep this as the function's release, while no last good one is stored for it.
    Remember(Target, Option<Arc<Untried>>),
    /// Change a pod's resources in place, and tell the scheduler whether that was accepted.
    Resize(Target, Value),
}

impl From<Command> for Effect {
    fn from(command: Command) -> Self {
        Self::Schedule(command)
    }
}
