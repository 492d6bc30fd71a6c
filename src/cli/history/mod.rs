//! Recent figures and exceptions, which the operator keeps.

pub mod errors;
mod question;
pub mod top;

pub use self::question::ask;
