//! Functions as a service for Kubernetes. One binary plays every role; `docs/architecture.md` shows how they fit.
//!
//! The roles (`operator`, `router`, `fetcher`, `store`, `builder`) depend on `api`, `protocol` and `support`, never
//! on each other.

pub mod api;
mod builder;
pub mod cli;
mod consumer;
mod delivery;
mod fetcher;
mod manifests;
mod operator;
mod protocol;
mod router;
mod store;
mod support;
mod watching;

pub use operator::Forecast;
