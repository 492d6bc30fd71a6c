//! The access port, by which tenants reach their own namespace's functions: see
//! [`crate::protocol::access`].

mod connect;
mod logs;
mod port;

#[cfg(test)]
mod tests;

pub use self::port::Port;
