//! Versions, aliases and releases.

mod aliases;
mod deploys;
mod projects;
