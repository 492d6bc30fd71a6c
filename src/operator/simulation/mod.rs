//! The whole operator, from its caches to its HTTP requests, against a small model of a cluster
//! that misbehaves. Only the watches' transport, the work queues and the peers' sockets are the
//! model's.
//!
//! A seed fixes the whole run. `SIMULATION_SEEDS` sets how many seeds run, and
//! `SIMULATION_SEED` repeats one.

mod api_server;
mod cluster;
mod fetchers;
mod named;
mod node;
mod operators;
mod replica;
mod requests;
mod router;
mod routing;
mod specs;
mod tests;
mod time;
mod users;
mod versions;
mod warm;
