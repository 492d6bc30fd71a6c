//! The brokers, each as a program on the node. All but NATS need `hack/addons`.

mod kafka;
mod nats;
mod server;

pub use self::{kafka::*, nats::*, server::*};
