//! Message queues: how a trigger's settings become a subscription, and how that is consumed.
//!
//! Retries, batches, answers and failed messages are in [`handler`], and leases and order in [`pump`].
//! A broker only moves messages: see [`brokers`].

mod batch;
pub mod brokers;
mod handler;
pub mod kind;
mod message;
mod pump;
mod queue;
pub mod session;
pub mod settings;
pub mod subscription;
pub mod supervisor;
mod topics;
