//! The console's answers.

use std::convert::Infallible;

use axum::body::Body;
use http::{HeaderValue, Response, StatusCode, header::CONTENT_TYPE};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::{sync::mpsc, task::spawn_local};

use crate::cli::exit::{Code, explain, refusal};

pub type Reply = Response<Body>;
pub type Lines = mpsc::Sender<Value>;

/// More than the lines that a log begins with.
const QUEUE: usize = 4096;

/// Someone else has changed what the user is about to write.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Conflict(pub String);

pub fn typed(type_: &'static str, body: impl Into<Body>) -> Reply {
    let mut reply = Response::new(body.into());
    reply
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(type_));
    reply
}

pub fn json(value: &impl Serialize) -> anyhow::Result<Reply> {
    Ok(typed("application/json", serde_json::to_string(value)?))
}

pub fn refuse(status: StatusCode, message: &str) -> Reply {
    let mut reply = typed("application/json", json!({"message": message}).to_string());
    *reply.status_mut() = status;
    reply
}

/// 401 is for the console's own token alone.
fn status_of(error: &anyhow::Error) -> StatusCode {
    match (refusal(error), explain(error).0) {
        (Some(403), _) => StatusCode::FORBIDDEN,
        _ if error.is::<Conflict>() => StatusCode::CONFLICT,
        (_, Code::BadInput) => StatusCode::BAD_REQUEST,
        (_, Code::Cluster | Code::TimedOut) => StatusCode::BAD_GATEWAY,
        (_, Code::Failed) => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

pub fn failure(error: &anyhow::Error) -> Reply {
    refuse(status_of(error), &explain(error).1)
}

/// The same, within a stream.
pub fn failure_line(error: &anyhow::Error) -> Value {
    json!({"status": status_of(error).as_u16(), "message": explain(error).1})
}

/// A line of JSON for each value that `work` sends. It is ended when the page stops reading.
pub fn stream<Work: Future + 'static>(work: impl FnOnce(Lines) -> Work) -> Reply {
    let (lines, mut sent) = mpsc::channel(QUEUE);
    let working = work(lines.clone());
    spawn_local(async move {
        tokio::select! {
            _ = working => {}
            () = lines.closed() => {}
        }
    });
    let chunks = futures::stream::poll_fn(move |context| {
        let mut values = Vec::new();
        sent.poll_recv_many(context, &mut values, QUEUE)
            .map(|count| {
                let text = String::from_iter(values.iter().map(|it| format!("{it}\n")));
                (count > 0).then_some(Ok::<_, Infallible>(text))
            })
    });
    typed("application/x-ndjson", Body::from_stream(chunks))
}
