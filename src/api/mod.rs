//! The `fission.io/v1` kinds, with their defaults and validation. No I/O.
//!
//! Doc comments on fields are what `kubectl explain` prints. Defaults live in accessors rather than
//! in the schema, so a stored object is exactly what its author wrote. Lists and maps are optional
//! because Fission's CLI writes `null`.

#![allow(
    clippy::duplicated_attributes,
    reason = "printer columns repeat `type_`"
)]

pub mod alias;
pub mod archive;
pub mod canary;
pub mod catalog;
pub mod common;
pub mod durable_settings;
pub mod environment;
pub mod function;
pub mod function_extras;
pub mod function_reference;
pub mod http_edge;
pub mod http_trigger;
pub mod invocation;
mod kind;
pub mod labels;
pub mod owned;
pub mod package;
pub mod path_pattern;
pub mod pinned;
pub mod platform;
pub mod queue_trigger;
pub mod reason;
pub mod record;
pub mod release;
pub mod retry;
pub mod route_auth;
pub mod schedule;
mod schema;
mod shift;
pub mod steps;
mod strategy;
pub mod target;
pub mod text_files;
pub mod time_trigger;
pub mod trigger;
pub mod version;
pub mod watch_trigger;
pub mod windows;
pub mod workflow;
pub mod workflow_run;

pub use catalog::types::*;
