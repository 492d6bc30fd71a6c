//! The archive format of a built layer, which unpacks quickly and while it streams.
//! `docs/layer-format.md` has its bytes.
//!
//! Like a zip, an archive is one that nobody has vetted: it cannot leave its folder or expand
//! without bound.

mod deferral;
mod frame;
mod header;
mod index;
mod listing;
mod pack;
#[cfg(test)]
mod tests;
mod tree;
mod unpack;
mod usage;

pub use deferral::{Deferral, Deferred};
pub use header::{MAGIC, is_layer};
pub use pack::pack;
pub use unpack::{Unpacked, unpack};
pub use usage::{MAX_BITS_BYTES, ReadFolders};
