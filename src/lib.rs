//! Functions as a service for Kubernetes. One binary plays every role; `docs/architecture.md` shows how they fit.
//!
//! The roles (`operator`, `router`, `fetcher`) depend on `api`, `protocol` and `support`, never on each other.

pub mod api;
pub mod cli;
mod fetcher;
mod manifests;
mod operator;
mod protocol;
mod router;
mod support;
