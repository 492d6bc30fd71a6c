//! Which pool pods hold layers before any function asks, and what they import from them.

mod budget;
mod keeping;
mod learning;
#[cfg(test)]
mod tests;

pub use self::keeping::PrimingView;
