//! Functions as a service for Kubernetes. One binary plays every role; `docs/architecture.md` shows
//! how they fit, and which module may use which.

pub mod api;
mod builder;
pub mod cli;
mod consumer;
mod controllers;
mod delivery;
mod durable;
mod engine;
mod fetcher;
mod manifests;
mod operator;
mod protocol;
mod queries;
mod queues;
mod router;
mod scheduler;
mod store;
mod support;
mod workload;

// For the benchmarks.
pub use protocol::{AUDIENCE, OPERATOR_PORT, Role, fetcher as fetcher_protocol, link::Dialer};
pub use scheduler::{Forecast, Pauses, SHORTEST_PAUSE, StartTimes};
