//! Pages and waits, as every handler has them.

use std::{sync::Arc, time::Duration};

use axum::extract::State;
use serde::Deserialize;
use tokio::time::{Instant, timeout_at};

use crate::{
    durable::{error::Result, role::Role, transaction::Transaction},
    protocol::durable::LONGEST_WAIT,
};

const DEFAULT_PAGE: u32 = 100;
const MAX_PAGE: u32 = 1000;

pub type Shared = State<Arc<Role>>;

pub fn page_size(asked: Option<u32>) -> u32 {
    asked
        .filter(|it| *it > 0)
        .unwrap_or(DEFAULT_PAGE)
        .min(MAX_PAGE)
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Wait {
    /// In milliseconds.
    wait: u64,
}

/// Reads until the call or run with this id has ended, or the wait is over.
pub async fn read_until<T: Send + 'static>(
    role: &Role,
    (namespace, id): &(String, String),
    Wait { wait }: Wait,
    read: impl Fn(&mut Transaction) -> Result<T> + Clone + Send + 'static,
    has_ended: fn(&T) -> bool,
) -> Result<T> {
    let end = Instant::now() + Duration::from_millis(wait).min(LONGEST_WAIT);
    let waiter = role.database.waiters.join(namespace, id);
    let Some(waiter) = waiter.filter(|_| wait > 0) else {
        return role.database.run(read).await;
    };
    loop {
        // Made before reading, so that an end that comes in between still wakes this.
        let ended = waiter.ended.notified();
        let found = role.database.run(read.clone()).await?;
        if has_ended(&found) || Instant::now() >= end {
            return Ok(found);
        }
        let _ = timeout_at(end, ended).await;
    }
}
