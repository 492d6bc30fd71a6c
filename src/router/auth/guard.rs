//! What a route asks of its callers.

use crate::{api::route_auth::Auth, protocol::Uid};

#[derive(Debug)]
pub struct Guard {
    pub route: Uid,
    pub namespace: String,
    /// Where its keys come from.
    pub source: String,
    pub auth: Auth,
}

impl Guard {
    pub fn new(route: Uid, namespace: &str, auth: &Auth) -> Self {
        Self {
            route,
            namespace: namespace.to_owned(),
            source: auth.source(),
            auth: auth.clone(),
        }
    }
}
