//! The OLM bundle (registry+v1), its file-based catalog, and samples that subscribe to it.

mod bundle;
mod catalog;
mod csv;
mod release;

pub use self::{bundle::files, release::Release};
