//! End-to-end tests that need the add-ons which `hack/addons` installs. `make test-addons` runs
//! them.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[allow(
    dead_code,
    unused_imports,
    reason = "the end-to-end tests use the rest"
)]
#[path = "../harness/mod.rs"]
mod harness;
use harness::replicas;

mod autoscaling;
mod brokers;
mod ingress;
mod kafka;
mod monitoring;
mod network;
mod oidc;
mod postgres;
mod proxy;
mod registry;
mod resizer;
mod store;
