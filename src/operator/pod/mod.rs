//! Function pods: how they are built from users' templates, and how they are read back.

pub mod facts;
mod merge;
mod policy;
pub mod template;
