//! End-to-end tests: Fissile as installed in the local cluster, under its real RBAC. `make e2e` runs them.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[path = "../harness/mod.rs"]
mod harness;

mod api;
mod cluster;
mod container;
mod environment;
mod evidence;
mod failures;
mod identity;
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
