//! Functions' recent figures and exceptions, which the leader keeps in memory: see
//! [`crate::protocol::history`].
//!
//! One task owns them. What it is told waits in a bounded queue, so that no question, however large,
//! holds a lock that a cold start needs.

mod figures;
mod groups;
mod inbox;
mod keeper;
mod series;

pub use self::{
    inbox::{Inbox, Note},
    keeper::Keeper,
};
