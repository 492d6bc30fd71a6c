//! Pod templates and their policy, and the platform's own objects. All of it is pure.

pub mod mesh;
mod names;
pub mod parts;
mod placement;
pub mod platform;
pub mod pod;

pub use self::{
    names::{
        ACCESS_PROXY_NAME, DURABLE, FISSION_WEBHOOKS, KEEP_POLICY, KEYS_SECRET, OPERATOR,
        PROXY_NAME, ROUTER, ROUTERS_KEY, STORE,
    },
    pod::Site,
};
