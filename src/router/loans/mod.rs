//! The link over which one router borrows slots of another. [`super::gate::loans`] has the rules.
//!
//! It is an upgraded connection to the lender's public port. If it breaks, the lender takes back all
//! that it has lent, and the borrower forgets it.

pub mod borrower;
pub mod lender;
#[cfg(test)]
mod tests;
