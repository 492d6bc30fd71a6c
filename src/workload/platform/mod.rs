//! Fissile's own objects: the router, the store, and what surrounds the operator.

pub mod builders;
mod durable;
pub mod endpoints;
pub mod role;
mod store;
pub mod volume;
