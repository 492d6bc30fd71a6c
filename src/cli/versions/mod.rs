//! A function's versions and releases, as `deploy` and `rollback` use them, and `fissile versions`.

pub mod content;
mod difference;
pub mod history;
mod lineage;
mod list;
pub mod releases;
pub mod restored;

pub use self::{
    lineage::{Lineage, ROLLED_BACK},
    list::{Options, run, short_commit, summaries},
};
