//! End-to-end tests: Fissile as installed in the local cluster, under its real RBAC. `make e2e` runs them.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[path = "../harness/mod.rs"]
mod harness;
#[path = "../chaos/replicas.rs"]
mod replicas;

mod api;
mod availability;
mod cluster;
mod container;
mod environment;
mod evidence;
mod failures;
mod identity;
mod isolation;
mod newdeploy;
mod packages;
mod platform;
mod pool;
mod roles;
mod routing;
mod runtimes;
mod scaling;
mod streaming;
mod update;
