//! Makes the call that the user has written in the form.

use std::time::{Duration, Instant};

use anyhow::Context;
use bytes::Bytes;
use http::{HeaderValue, Request, header::HOST};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, client::conn::http1::handshake};
use hyper_util::rt::TokioIo;
use percent_encoding::utf8_percent_encode;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::{
    cli::{
        access::Access,
        exit::bad_input,
        invoke::{NOT_IN_A_URL, Start, header},
    },
    protocol::durable::MODE_HEADER,
};

/// Past either, the page shows what has come. A stream may have no end.
const MAX_SHOWN_BYTES: usize = 256 << 10;
const BODY_LIMIT: Duration = Duration::from_secs(15);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Call {
    method: String,
    path: String,
    /// `NAME: VALUE` on each line.
    headers: String,
    body: String,
    is_async: bool,
}

fn request(call: Call) -> anyhow::Result<Request<Full<Bytes>>> {
    let path = utf8_percent_encode(call.path.trim().trim_start_matches('/'), NOT_IN_A_URL);
    let mut request = Request::builder()
        .method(&*call.method)
        .uri(format!("/{path}"))
        .body(Full::from(call.body))?;
    let headers = request.headers_mut();
    for line in call.headers.lines().filter(|it| !it.trim().is_empty()) {
        let (name, value) = header(line).with_context(|| format!("the header {line:?}"))?;
        headers.try_append(name, value)?;
    }
    if call.is_async {
        headers.try_insert(MODE_HEADER, HeaderValue::from_static("async"))?;
    }
    if !headers.contains_key(HOST) {
        headers.try_insert(HOST, HeaderValue::from_static("localhost"))?;
    }
    Ok(request)
}

pub async fn make(access: &Access, function: &str, call: Call) -> anyhow::Result<Value> {
    let request = request(call).map_err(bad_input)?;
    let (mut sender, connection) = handshake(TokioIo::new(access.connect(function).await?)).await?;
    tokio::spawn(connection);
    let began = Instant::now();
    let response = sender
        .send_request(request)
        .await
        .context("the call was cut off")?;
    let to_head = began.elapsed();
    let start = Start::of(&response).map(|it| it.to_json());
    let (head, body) = response.into_parts();
    let mut bytes = Vec::new();
    let is_whole = timeout(BODY_LIMIT, read(body, &mut bytes)).await == Ok(true);
    let headers = head
        .headers
        .iter()
        .map(|(name, it)| (name.as_str(), String::from_utf8_lossy(it.as_bytes())));
    Ok(json!({
        "status": head.status.as_u16(),
        "headers": Vec::from_iter(headers),
        "body": String::from_utf8_lossy(&bytes),
        "isWhole": is_whole,
        "start": start,
        "headMilliseconds": to_head.as_secs_f64() * 1000.0,
        "milliseconds": began.elapsed().as_secs_f64() * 1000.0,
    }))
}

/// Says whether it has read all.
async fn read(mut body: Incoming, bytes: &mut Vec<u8>) -> bool {
    while let Some(frame) = body.frame().await {
        let Ok(frame) = frame else {
            return false;
        };
        bytes.extend(frame.into_data().unwrap_or_default());
        if bytes.len() > MAX_SHOWN_BYTES {
            bytes.truncate(MAX_SHOWN_BYTES);
            return false;
        }
    }
    true
}
