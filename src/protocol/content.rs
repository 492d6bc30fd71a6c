//! How a message gives a Package's content: the bytes themselves, or where to get them.

use std::{fmt, str::Utf8Error};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use crate::api::archive::Image;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Code {
    Inline(Blob),
    /// A file in the fetcher's own container.
    Mounted(std::path::PathBuf),
    Url {
        url: String,
        sha256: Option<String>,
    },
    /// In the store, whose certificate is from the operator's CA.
    Stored {
        url: String,
        sha256: String,
    },
    Oci {
        image: Image,
        sub_path: String,
        plain_http: bool,
    },
}

impl Default for Code {
    fn default() -> Self {
        Self::Inline(Blob::default())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Login {
    Inline(Blob),
    /// A file in the fetcher's own container.
    Mounted(std::path::PathBuf),
}

/// Bytes that travel as base64 and never appear in a log.
#[derive(Clone, Default, PartialEq)]
pub struct Blob(pub Bytes);

impl Blob {
    /// The error does not quote the bytes.
    pub fn text(&self) -> Result<&str, Utf8Error> {
        str::from_utf8(&self.0)
    }
}

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{} bytes>", self.0.len())
    }
}

impl Serialize for Blob {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Blob {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = BASE64_STANDARD
            .decode(String::deserialize(deserializer)?)
            .map_err(D::Error::custom)?;
        Ok(Self(bytes.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_that_are_not_utf_8_are_no_text() {
        assert_eq!(Blob("café".into()).text(), Ok("café"));
        assert!(Blob(Bytes::from_static(b"caf\xe9")).text().is_err());
    }
}
