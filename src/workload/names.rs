//! The names of objects that several parts of Fissile must agree on.

pub use crate::protocol::{
    FISSION_WEBHOOKS, OPERATOR,
    access::PROXY_NAME as ACCESS_PROXY_NAME,
    durable::DURABLE,
    router::ROUTER,
    store::{PROXY_NAME, STORE},
};

pub const KEYS_SECRET: &str = "fissile-keys";
/// The entry of [`KEYS_SECRET`] that routers mount.
pub const ROUTERS_KEY: &str = "routers.key";

/// The admission policy that keeps an uninstall from deleting users' objects, and its binding.
pub const KEEP_POLICY: &str = "fissile-keep";
