//! Commands for asynchronous calls and workflow runs.

pub mod calls;
pub mod client;
pub mod data;
pub mod runs;
pub mod start;
