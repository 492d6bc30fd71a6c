//! Plumbing that more than one role needs. It uses nothing else in the crate.

pub mod admin;
pub mod api_server;
pub mod archive;
pub mod clock;
pub mod download;
pub mod egress;
pub mod exact_json;
pub mod jwt;
pub mod kubernetes;
pub mod layer;
pub mod linger;
pub mod links;
pub mod memory;
pub mod net;
pub mod pack;
mod pasted;
pub mod pipe;
mod retry;
pub mod scrapers;
pub mod shares;
pub mod shutdown;
pub mod signal;
pub mod tasks;
pub mod term;
#[cfg(test)]
pub mod testing;
pub mod text;
pub mod tls;
pub mod web;
pub mod websocket;
pub mod wrapper;
pub mod yaml;

pub use retry::Backoff;

use std::time::Duration;

pub fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}

/// In hex.
pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes))
}

/// A count as the API's integers hold it.
pub fn count(items: usize) -> u32 {
    u32::try_from(items).unwrap_or(u32::MAX)
}
