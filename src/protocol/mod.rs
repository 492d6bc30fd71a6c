//! What the roles say to each other, and how they authenticate.
//!
//! Routers, fetchers and consumers dial the operator over TLS and keep the connection, so no
//! handshake is on the cold path. The operator proves itself with a certificate from its own CA; a
//! peer, with a projected token for a private audience.
//!
//! Messages are length-prefixed JSON. Within one [`VERSION`] fields and messages are only added: a
//! reader skips what it does not know, so roles one release apart work together.

pub mod access;
pub mod build;
pub mod call;
mod content;
pub mod durable;
pub mod fetcher;
pub mod history;
pub mod layers;
pub mod link;
pub mod logs;
pub mod obtain;
pub mod router;
pub mod sibling;
pub mod store;
pub mod trigger;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use crate::support::admin::{HEALTH_PORT, METRICS_PORT};

pub const VERSION: u32 = 1;
/// The audience of peers' tokens. The API server itself refuses such a token.
pub const AUDIENCE: &str = "fissile.io/operator";
/// The name in the operator's certificate. Only its own CA is trusted, so it need not match a DNS
/// name.
pub const SERVER_NAME: &str = "operator.fissile.internal";
pub const OPERATOR_PORT: u16 = 8443;
/// The name of the operator's Service and Deployment.
pub const OPERATOR: &str = "operator";
/// Fission's chart makes this, and only an administrator can.
pub const FISSION_WEBHOOKS: &str = "fission-validating-webhooks";
/// Where a peer finds `token` and `ca.crt`.
pub const CREDENTIALS_DIR: &str = "/var/run/fissile";

/// The UID of a Kubernetes object.
pub type Uid = Arc<str>;

/// A peer's first message.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub version: u32,
    pub role: Role,
    pub token: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Role {
    Router,
    Fetcher,
    Consumer,
}

/// The operator's answer to [`Hello`].
#[derive(Debug, Serialize, Deserialize)]
pub enum Welcome {
    Accepted,
    Refused(String),
}
