//! Which pool pods hold layers before any function asks, and what they import from them.

mod budget;
mod keeping;
mod learning;
mod stack;
#[cfg(test)]
mod tests;

pub use self::keeping::PrimingView;
pub(super) use self::stack::Stacks;
