//! One layer of a release, as the release keeps it.

use serde::{Deserialize, Serialize};

use crate::{api::archive::Payload, support::sha256};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Content {
    pub package: String,
    /// See [`Layer::id`](crate::protocol::layers::Layer::id).
    pub id: String,
    pub payload: Payload,
}

pub fn id(payload: &Payload) -> String {
    match payload {
        Payload::Literal(bytes) => sha256(bytes),
        Payload::Stored(id) => id.sha256.clone(),
        Payload::Url {
            sha256: Some(digest),
            ..
        } => digest.clone(),
        Payload::Url { url, sha256: None } => sha256(url.as_bytes()),
        Payload::Oci {
            image, sub_path, ..
        } => sha256(format!("{}/{sub_path}", image.sha256).as_bytes()),
    }
}
