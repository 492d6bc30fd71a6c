//! What the end-to-end tests and the benchmark share. Both run under `hack/cluster exec`, and reach Fissile as a user
//! does: through kubectl and the router.

mod archives;
mod http;
mod kubectl;
mod load;
mod namespace;
mod objects;
mod system;
mod traces;
mod wait;

pub use serde_json::{Value, json};

pub use self::{archives::*, http::*, kubectl::*, load::*, namespace::*, objects::*, system::*, traces::*, wait::*};

/// The repository's root.
pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
