//! What a route's step asks for besides writes.

use crate::{
    protocol::{Uid, router::RouteKeys},
    queries::sources::Source,
    scheduler::Command,
};

#[derive(Debug, PartialEq)]
pub enum Effect {
    Schedule(Box<Command>),
    Read(Source),
    /// Fetch the JWKS at this address.
    FetchKeys(String),
    /// Give the routers the keys that check this route's tokens. `None` if it asks for no token.
    SetKeys(Uid, Option<RouteKeys>),
    /// Count the route's calls in this step of its canary; with an empty step, not at all.
    CountStep(Uid, String),
}

impl From<Command> for Effect {
    fn from(command: Command) -> Self {
        Self::Schedule(Box::new(command))
    }
}
