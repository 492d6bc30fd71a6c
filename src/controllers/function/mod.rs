//! The controllers of a Function, of its versions, and of their FunctionServiceRecords.
//!
//! A Function's step ([`step`]) follows its references to a revision ([`resolve`]), chooses the
//! release to run ([`rollout`]), has an executor supply the pods ([`pooled`], [`deployed`] or
//! [`hybrid`]), and writes the record and the status. A version's step ([`version`]) does the same
//! for the one release that it pins.

mod contents;
mod controller;
mod deployed;
mod effect;
mod fit;
mod hybrid;
mod identity;
mod idle;
mod last_good;
mod layer_content;
mod layers;
mod manifests;
mod memo;
mod observed;
mod outlook;
mod owner;
mod package_edits;
mod per_function;
mod pooled;
mod prune;
mod publishing;
mod record;
mod references;
mod referent;
mod release;
mod replicas;
mod resolution;
mod resolve;
mod revision;
mod revocation;
mod rollout;
mod scaling;
mod status;
mod step;
mod supply;
#[cfg(test)]
mod tests;
mod variables;
mod version;
mod view;
mod warm;
mod watches;

pub use self::{
    controller::FunctionController, record::RecordController, version::VersionController,
};
