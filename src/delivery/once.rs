//! One try of a call, for a caller that keeps the count of tries itself.

use bytes::Bytes;
use http::Response;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::Instant;

use super::{
    courier::{Connections, before, own_answer, send},
    event::{Answer, Event},
    retry::Miss,
};
use crate::protocol::trigger::Destination;

/// The function's answer, of any status.
pub struct Heard {
    pub answer: Answer,
    /// Whether the body was longer than what is kept.
    pub is_cut: bool,
}

pub async fn try_once(
    connections: &Connections,
    event: &Event,
    destination: &Destination,
    kept_bytes: usize,
) -> Result<Heard, Miss> {
    let call = async {
        let response = send(connections, event, destination).await?;
        read(own_answer(response).await?, kept_bytes).await
    };
    before(Instant::now() + destination.patience, call).await
}

/// It is read to its end: hanging up would cut the function short.
async fn read(response: Response<Incoming>, limit: usize) -> Result<Heard, Miss> {
    let (head, mut body) = response.into_parts();
    let mut kept = Vec::new();
    let mut is_cut = false;
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|_| Miss::Lost("the function's answer was cut short".into()))?;
        let data = frame.into_data().unwrap_or_default();
        let room = limit - kept.len();
        is_cut |= data.len() > room;
        kept.extend_from_slice(&data[..data.len().min(room)]);
    }
    let answer = Answer {
        status: head.status,
        headers: head.headers,
        body: Bytes::from(kept),
    };
    Ok(Heard { answer, is_cut })
}
