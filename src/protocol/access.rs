//! How a tenant reaches a router with no rights but those in their own namespace.
//!
//! Whoever may ask for a token of a namespace's [`ACCOUNT`] may use its functions. The token has a
//! private audience, so it is good for nothing else. It travels through the API server's Service
//! proxy, which every ServiceAccount may use for [`PROXY_NAME`].

use std::time::Duration;

pub const SERVICE: &str = "access";
pub const PORT_NAME: &str = "https";
/// The scheme, Service and port, as the Service proxy and RBAC name them.
pub const PROXY_NAME: &str = "https:access:https";
/// The API server calls it, so it has the number of [`super::store::GRANTED_PORT`].
pub const PORT: u16 = 8443;

/// The ServiceAccount that every namespace has.
pub const ACCOUNT: &str = "default";
pub const AUDIENCE: &str = "fissile.io/access";
/// The API server takes `Authorization` for itself.
pub const TOKEN_HEADER: &str = "x-fissile-access-token";
/// The shortest that Kubernetes allows.
pub const TOKEN_LIFE: Duration = Duration::from_secs(600);

/// Followed by `NAME/ACTION`.
pub const FUNCTIONS_PATH: &str = "/v1/functions/";
/// The action that opens a WebSocket, whose binary messages carry an HTTP connection to the
/// function.
pub const CONNECT: &str = "connect";
/// The action that answers with the function's kept log, as [`super::logs::encode`] writes it.
pub const LOGS: &str = "logs";
/// These three answer a [`super::history::Question`], in JSON. The first two are actions.
pub const FIGURES: &str = "figures";
pub const ERRORS: &str = "errors";
pub const FIGURES_PATH: &str = "/v1/figures";
/// Opens such a WebSocket to the namespace's asynchronous calls and workflow runs.
pub const DURABLE_PATH: &str = "/v1/durable/connect";
