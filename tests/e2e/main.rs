//! End-to-end tests: Fissile as installed in the local cluster, under its real RBAC. `make e2e`
//! runs them.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[allow(dead_code, unused_imports, reason = "the add-ons' tests use the rest")]
#[path = "../harness/mod.rs"]
mod harness;
use harness::replicas;

mod api;
mod apps;
mod authorization;
mod availability;
mod bad_input;
mod builds;
mod bursts;
mod callers;
mod calling;
mod canary;
mod cli;
mod cluster;
mod container;
mod deploy;
mod durable;
mod edge;
mod environment;
mod evidence;
mod failures;
mod fitting;
mod history;
mod hosts;
mod hybrid;
mod identity;
mod in_flight;
mod isolation;
mod jetstream;
mod jwt;
mod layers;
mod limits;
mod logs;
mod managed;
mod newdeploy;
mod packages;
mod platform;
mod pool;
mod priming;
mod projects;
mod quotas;
mod recipes;
mod releases;
mod roles;
mod routing;
mod runtimes;
mod scaling;
mod sizing;
mod stalled_pool;
mod store;
mod streaming;
mod triggers;
mod update;
mod versions;
mod warm;
