//! Fission's specialize call, with what Fissile adds to it.

use std::path::Path;

use http::{Request, StatusCode, header::CONTENT_TYPE};
use http_body_util::BodyExt;
use serde_json::json;

use super::{runtime::Runtime, stack::Stack};
use crate::{
    api::{common::Problem, reason::Reason},
    protocol::fetcher::Assignment,
};

const TOKEN_DIGEST_HEADER: &str = "x-fissile-call-token-sha256";
const BACKGROUND_HEADER: &str = "x-fissile-background-seconds";
/// How much of a refusal is read. It ends up in status.
const MAX_REFUSAL_BYTES: usize = 1024;

/// Version 1 of Fission's interface has no body. `stack` is for a runtime that finds layers.
pub fn body(
    assignment: &Assignment,
    code: &Path,
    stack: Option<&Stack>,
) -> Result<String, Problem> {
    if assignment.interface == 1 {
        return Ok(String::new());
    }
    let claim = &assignment.claim;
    let mut body = json!({
        "filepath": code,
        "functionName": assignment.entry_point,
        "url": "",
        "envVersion": assignment.interface,
        "FunctionMetadata": {
            "name": claim.name,
            "namespace": claim.namespace,
            "uid": claim.function,
        },
    });
    for (name, value) in &assignment.env {
        let Ok(text) = value.text() else {
            let message = format!("the variable {name} is not text in UTF-8");
            return Err(Problem::new(Reason::LoadFailed, message));
        };
        body["env"][name] = text.into();
    }
    if let Some(stack) = stack.filter(|stack| !stack.folders.is_empty()) {
        body["layers"] = json!(stack.folders);
        if let Some(pending) = &stack.pending {
            body["pending"] = json!(pending);
        }
    }
    Ok(body.to_string())
}

/// Gives the runtime's status, and its text if it refuses.
pub async fn post(
    runtime: &Runtime,
    assignment: &Assignment,
    body: String,
) -> anyhow::Result<(StatusCode, String)> {
    let (path, content_type) = if assignment.interface == 1 {
        ("/specialize", "text/plain")
    } else {
        ("/v2/specialize", "application/json")
    };
    let request = Request::post(path)
        .header(CONTENT_TYPE, content_type)
        .header("content-length", body.len())
        .header(TOKEN_DIGEST_HEADER, &assignment.call_token_sha256)
        .header(BACKGROUND_HEADER, assignment.background_seconds);
    let (head, mut body) = runtime.send(request, body).await?.into_parts();
    let mut text = Vec::new();
    while head.status.as_u16() >= 300
        && text.len() < MAX_REFUSAL_BYTES
        && let Some(Ok(frame)) = body.frame().await
    {
        text.extend(frame.into_data().unwrap_or_default());
    }
    // This is only shown to a person, and may have been cut within a character.
    Ok((head.status, String::from_utf8_lossy(&text).into_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::fetcher::Blob;

    fn body_with_variable(value: &'static [u8]) -> Result<String, Problem> {
        let assignment = Assignment {
            interface: 2,
            env: [("NAME".to_owned(), Blob(value.into()))].into(),
            ..Default::default()
        };
        body(&assignment, Path::new("/code"), None)
    }

    #[test]
    fn a_variable_arrives_unchanged_or_the_load_fails() {
        let body = body_with_variable("café".as_bytes()).unwrap();
        assert!(body.contains(r#""env":{"NAME":"café"}"#), "{body}");
        let problem = body_with_variable(b"caf\xe9").unwrap_err();
        assert!(problem.to_string().contains("NAME is not text"));
    }
}
