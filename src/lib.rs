//! Functions as a service for Kubernetes. One binary plays every role; `docs/architecture.md` shows how they fit.
//!
//! The roles (`operator`, `router`, `fetcher`, `store`, `builder`) depend on `api`, `protocol` and `support`, never
//! on each other. `triggers` has the sources of events: the operator runs some, and a queue's consumer is a role.

pub mod api;
mod builder;
pub mod cli;
mod fetcher;
mod manifests;
mod operator;
mod protocol;
mod router;
mod store;
mod support;
mod triggers;

pub use operator::Forecast;
