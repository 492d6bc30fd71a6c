//! What the Package controller does besides plain writes to the API server.

use serde_json::Value;

use crate::{api::archive::ArchiveId, support::kubernetes::Key};

#[derive(Debug, PartialEq)]
pub enum Effect {
    /// Ask the store whether it has this archive.
    Probe(ArchiveId),
    /// Create a Job, if its namespace still has room for it.
    StartBuild(Start),
}

#[derive(Debug, PartialEq)]
pub struct Start {
    pub package: Key,
    pub build: String,
    pub job: Value,
}
