//! The control plane as a process: start-up, keys, leadership and connections. The decisions are in
//! `controllers` and `scheduler`.

mod assembly;
mod control;
mod door;
mod feed;
mod fission;
mod guard;
mod history;
mod keys;
mod leader;
mod lost_routers;
mod metrics;
mod patience;
mod process;
mod reviews;
#[cfg(test)]
mod simulation;

pub use self::process::{Options, run};
