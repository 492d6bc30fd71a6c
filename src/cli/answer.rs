//! Reads what a router has answered, for itself or for another role.

use http::Response;
use hyper::body::Body;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::exit::Code;
use crate::support::web;

const MAX_ANSWER_BYTES: usize = 32 << 20;

/// The answer's JSON, or its error with the exit code that fits.
pub async fn read<T: DeserializeOwned>(
    response: Response<impl Body<Error: Into<tower::BoxError>>>,
) -> anyhow::Result<T> {
    let status = response.status();
    let body = web::collect(response.into_body(), MAX_ANSWER_BYTES).await?;
    if status.is_success() {
        return Ok(serde_json::from_slice(&body)?);
    }
    let error: Value = serde_json::from_slice(&body).unwrap_or_default();
    let message = error["message"]
        .as_str()
        .map_or_else(|| String::from_utf8_lossy(&body), Into::into);
    let code = match status.as_u16() {
        400 | 404 | 413 => Code::BadInput,
        500.. => Code::Cluster,
        _ => Code::Failed,
    };
    Err(code.because(message.trim()))
}
