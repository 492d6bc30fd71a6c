//! Function pods: how they are built from users' templates, and how they are read back.

pub mod dedicated;
pub mod facts;
pub mod limits;
pub mod merge;
pub mod policy;
pub mod template;
