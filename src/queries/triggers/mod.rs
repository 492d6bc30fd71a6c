//! What the controllers of timers, watches and queues share. Each gives an order to a source of
//! events, and turns the progress that the source reports into a status.

mod destinations;
mod health;
mod metrics;
mod runs;
mod tasks;

pub use self::{
    destinations::Destinations,
    health::{Health, is_due},
    metrics::{TriggerKind, TriggerMetrics},
    runs::{Run, Runs, SILENCE},
    tasks::{TaskRuns, Tasks},
};
