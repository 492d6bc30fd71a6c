//! What a watch's step asks for besides writes.

use super::scope::Scope;
use crate::{api::watch_trigger::Checkpoint, engine::Target, support::kubernetes::Key};

#[derive(Debug, PartialEq)]
pub enum Effect {
    /// Watch this, in the place of whatever the trigger watched.
    Start(Box<Order>),
    /// Stop the watch of the trigger with this UID.
    Halt(String),
    /// List the cluster's kinds, and then wake this trigger.
    Discover(Key),
}

#[derive(Debug, PartialEq)]
pub struct Order {
    pub trigger: Target,
    pub id: String,
    pub function: String,
    pub cloud_events: bool,
    pub scope: Scope,
    pub from: Checkpoint,
}
