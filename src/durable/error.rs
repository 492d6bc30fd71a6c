//! Why the role has not done what it was asked.

use axum::response::{IntoResponse, Response};
use http::StatusCode;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It must come before any write, because the transaction goes on for the other jobs.
    #[error("{1}")]
    Refused(StatusCode, String),
    #[error("{0:#}")]
    Database(#[from] anyhow::Error),
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Database(error.into())
    }
}

impl Error {
    pub fn invalid(cause: impl Into<String>) -> Self {
        Self::Refused(StatusCode::BAD_REQUEST, cause.into())
    }

    pub fn conflict(cause: impl Into<String>) -> Self {
        Self::Refused(StatusCode::CONFLICT, cause.into())
    }

    pub fn not_found(what: &str) -> Self {
        Self::Refused(StatusCode::NOT_FOUND, format!("there is no such {what}"))
    }
}

impl IntoResponse for Error {
    /// The database's own words are for the log.
    fn into_response(self) -> Response {
        match self {
            Self::Refused(status, cause) => (status, cause).into_response(),
            Self::Database(_) => {
                let cause = "the durable role cannot use its database; its log says why";
                (StatusCode::SERVICE_UNAVAILABLE, cause).into_response()
            }
        }
    }
}

/// For a write to an object that may have been deleted.
pub fn unless_missing<T>(result: kube::Result<T>) -> kube::Result<Option<T>> {
    match result {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        other => other.map(Some),
    }
}
