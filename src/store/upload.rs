//! Reads one upload, within the limits on its size and its pace.

use std::{
    io,
    pin::pin,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures::{Stream, StreamExt};
use object_store::WriteMultipart;
use ring::digest;
use tokio::time::timeout;

use super::error::Error;
use crate::protocol::store::MAX_ARCHIVE_BYTES;

const SILENCE_LIMIT: Duration = Duration::from_secs(30);
/// After a head start, an upload must have averaged this rate, or it would hold its slot for ever.
const MIN_BYTES_PER_SECOND: u64 = 16 << 10;
const HEAD_START_SECONDS: u64 = 60;
/// With the part that is being filled, an upload holds about three in memory.
const PARTS_IN_FLIGHT: usize = 2;

pub struct Received {
    pub sha256: String,
    pub bytes: u64,
}

pub async fn receive(
    chunks: impl Stream<Item = io::Result<Bytes>>,
    writer: &mut WriteMultipart,
) -> Result<Received, Error> {
    let mut chunks = pin!(chunks);
    let mut hash = digest::Context::new(&digest::SHA256);
    let mut bytes = 0;
    let began = Instant::now();
    while let Some(chunk) = timeout(SILENCE_LIMIT, chunks.next())
        .await
        .map_err(|_| too_slow())?
    {
        let chunk = chunk.map_err(|error| Error::Broken(error.to_string()))?;
        bytes += chunk.len() as u64;
        if bytes > MAX_ARCHIVE_BYTES {
            return Err(Error::TooLarge);
        }
        if began.elapsed().as_secs() > HEAD_START_SECONDS + bytes / MIN_BYTES_PER_SECOND {
            return Err(too_slow());
        }
        hash.update(&chunk);
        writer.wait_for_capacity(PARTS_IN_FLIGHT).await?;
        writer.write(&chunk);
        // A source that is always ready would otherwise be read far ahead of the disk.
        tokio::task::consume_budget().await;
    }
    Ok(Received {
        sha256: hex::encode(hash.finish()),
        bytes,
    })
}

fn too_slow() -> Error {
    Error::Broken("it was too slow".into())
}
