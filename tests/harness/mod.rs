//! What the end-to-end tests and the benchmark share. Both run under `hack/cluster exec`, and reach
//! Fissile as a user does: through kubectl and the router.

mod archives;
pub mod brokers;
mod cli;
pub mod conformance;
mod daemon;
mod diagnosis;
mod http;
mod index;
mod kubectl;
mod load;
mod namespace;
mod objects;
mod pages;
mod pki;
mod postgres;
pub mod queues;
mod reader;
pub mod replicas;
mod system;
mod traces;
mod wait;

pub use serde_json::{Value, json};

pub use self::{
    archives::*, cli::*, daemon::*, diagnosis::pass_on, http::*, index::*, kubectl::*, load::*,
    namespace::*, objects::*, pki::*, postgres::*, system::*, traces::*, wait::*,
};

/// The repository's root.
pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
