//! Creates and edits a function, with its route and its timer.

mod form;
mod plan;
#[cfg(test)]
mod tests;
mod write;

pub use self::write::{deploy, open, preview};
