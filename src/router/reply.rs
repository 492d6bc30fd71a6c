//! The body that a caller gets, and the answer that stands for one of the platform's errors.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{
    HeaderValue, Response, StatusCode,
    header::{ALLOW, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE},
};
use hyper::body::{Body, Frame, SizeHint};
use serde_json::json;
use tokio::sync::mpsc;

use super::{capacity::Admission, failure::Failure, headers::COMPONENT};

/// `None` marks the end. A channel that closes without it is an error, so a cut body never looks
/// complete.
pub type Piece = Option<Frame<Bytes>>;

pub enum Reply {
    Whole(Option<Bytes>),
    Streamed {
        pieces: mpsc::Receiver<Piece>,
        _admission: Arc<Admission>,
    },
}

impl Body for Reply {
    type Data = Bytes;
    type Error = &'static str;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        match self.get_mut() {
            Self::Whole(data) => Poll::Ready(data.take().map(|data| Ok(Frame::data(data)))),
            Self::Streamed { pieces, .. } => pieces
                .poll_recv(cx)
                .map(|next| next.ok_or("the answer was cut short").transpose()),
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Whole(None))
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(data) => {
                SizeHint::with_exact(data.as_ref().map_or(0, |data| data.len() as u64))
            }
            Self::Streamed { .. } => SizeHint::default(),
        }
    }
}

pub fn error(failure: &Failure, request_id: &str) -> Response<Reply> {
    let (status, component, reason) = failure.classify();
    let body = json!({
        "component": component,
        "reason": reason,
        "requestId": request_id,
        "message": failure.to_string(),
    });
    let mut response = Response::new(Reply::Whole(Some(format!("{body}\n").into())));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(COMPONENT, HeaderValue::from_static(component));
    if matches!(
        status,
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE
    ) {
        let seconds = if let Failure::RateLimited(seconds) = failure {
            *seconds
        } else {
            1
        };
        headers.insert(RETRY_AFTER, seconds.into());
    }
    let (name, value) = match failure {
        Failure::WrongMethod(allowed) => (ALLOW, allowed.as_str()),
        Failure::NoToken => (WWW_AUTHENTICATE, "Bearer"),
        Failure::BadToken(_) => (WWW_AUTHENTICATE, r#"Bearer error="invalid_token""#),
        _ => return response,
    };
    if let Ok(value) = HeaderValue::from_str(value) {
        headers.insert(name, value);
    }
    response
}

pub fn json(status: StatusCode, body: impl Into<Bytes>) -> Response<Reply> {
    let mut response = Response::new(Reply::Whole(Some(body.into())));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
