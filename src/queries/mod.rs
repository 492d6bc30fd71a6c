//! What several controllers need to know. Each query is a handle that answers from memory, and
//! says when its answers may have changed.

pub mod archives;
pub mod build_outcome;
pub mod canaries;
pub mod deployments;
pub mod durable;
mod literals;
pub mod package_supply;
pub mod pools;
pub mod publication;
pub mod readiness;
pub mod route_keyring;
pub mod routes;
pub mod samples;
pub mod scheduling;
pub mod settings;
mod shared;
pub mod sites;
pub mod sources;
pub mod store;
#[cfg(test)]
pub mod testing;
pub mod triggers;
pub mod versions;
pub mod watched;

pub use self::{
    archives::{Archives, Presence},
    route_keyring::RouteKeyring,
    samples::Samples,
    settings::Settings,
    shared::Shared,
    sites::Sites,
    sources::Sources,
};
