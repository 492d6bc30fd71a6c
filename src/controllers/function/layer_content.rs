//! One layer of a release, as the release keeps it.

use serde::{Deserialize, Serialize};

use crate::api::archive::Payload;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Content {
    pub package: String,
    /// See [`Layer::id`](crate::protocol::layers::Layer::id).
    pub id: String,
    pub payload: Payload,
}
