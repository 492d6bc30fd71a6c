//! What a queue's step asks for besides writes.

use crate::{engine::Target, protocol::trigger::Order, queries::sources::Source};

#[derive(Debug, PartialEq)]
pub enum Effect {
    Read(Source),
    /// Have the trigger's consumer do this, in the place of whatever it did.
    Order(Target, Box<Order>),
    /// End the subscription of the trigger with this UID.
    Halt(String),
}
