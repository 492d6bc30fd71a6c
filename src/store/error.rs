//! Why the store refuses a request, and the HTTP answer that says so.

use axum::response::{IntoResponse, Response};
use http::StatusCode;

use crate::protocol::store::MAX_ARCHIVE_BYTES;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("this needs a valid grant; use `fissile deploy`, or Fission's CLI")]
    NotGranted,
    #[error("{0}")]
    BadRequest(String),
    #[error("there is no such archive")]
    NotFound,
    #[error("the archive is over the limit of {MAX_ARCHIVE_BYTES} bytes")]
    TooLarge,
    #[error(
        "the namespace's archives would exceed its quota of {0} bytes; delete Packages and wait \
         an hour, or raise the Platform's store.namespaceQuota"
    )]
    OverQuota(u64),
    #[error("the upload did not arrive whole: {0}")]
    Broken(String),
    #[error("the upload has SHA-256 {0}, not the one announced")]
    WrongDigest(String),
    #[error("too many uploads are under way; try again")]
    Busy,
    /// With its causes: an HTTP client's error says little by itself.
    #[error("{0:#}")]
    Storage(anyhow::Error),
}

impl Error {
    pub fn bad_request(cause: impl ToString) -> Self {
        Self::BadRequest(cause.to_string())
    }

    /// Unlike `from`, it does not take a missing object for a missing archive.
    pub fn storage(error: object_store::Error) -> Self {
        Self::Storage(error.into())
    }
}

impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Self {
        match error {
            object_store::Error::NotFound { .. } => Self::NotFound,
            error => Self::storage(error),
        }
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = match self {
            Self::NotGranted => StatusCode::FORBIDDEN,
            Self::NotFound => StatusCode::NOT_FOUND,
            Self::TooLarge | Self::OverQuota(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::BadRequest(_) | Self::Broken(_) | Self::WrongDigest(_) => StatusCode::BAD_REQUEST,
            Self::Busy => StatusCode::SERVICE_UNAVAILABLE,
            Self::Storage(_) => {
                tracing::warn!("{self}");
                StatusCode::INTERNAL_SERVER_ERROR
            }
        };
        (status, format!("{self}\n")).into_response()
    }
}
