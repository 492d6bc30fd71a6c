//! What a port-forward reaches: Fission's history endpoint, and backups.

use std::{
    io::{BufReader, BufWriter},
    sync::Arc,
};

use axum::{
    Json, Router,
    body::Body,
    extract::{Path, Query, State},
    routing::{get, post},
};
use futures::TryStreamExt;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::to_raw_value;
use tokio::task::spawn_blocking;
use tokio_util::io::{ReaderStream, StreamReader, SyncIoBridge};

use super::common::Shared;
use crate::{
    durable::{
        backup,
        database::Message,
        error::{Error, Result},
        role::Role,
        runs::{self, view},
        sql::{Row, schema::set_fact},
        transaction::LEFT,
    },
    protocol::durable::{BACKUP_PATH, Count, Event, LEAVE_PATH, Restored},
    support::kubernetes::Key,
};

const PIPE_BYTES: usize = 256 << 10;
/// Fission's CLI reads no more of a history.
const MAX_HISTORY_BYTES: usize = 16 << 20;

pub fn api(role: Arc<Role>) -> Router {
    Router::new()
        .route("/history/{namespace}/{name}", get(history))
        .route(BACKUP_PATH, get(save).put(restore))
        .route(LEAVE_PATH, post(leave))
        .with_state(role)
}

#[derive(Deserialize)]
struct Uid {
    uid: String,
}

async fn history(
    State(role): Shared,
    Path((namespace, name)): Path<(String, String)>,
    Query(Uid { uid }): Query<Uid>,
) -> Result<Json<Vec<Event>>> {
    let read = role.database.run(move |tx| {
        let run = runs::find(tx, &namespace, &uid)?;
        if run.name != name {
            return Err(Error::not_found("run"));
        }
        let mut all: Vec<Event> = Vec::new();
        let mut bytes = 0;
        while all.last().is_none_or(|it| it.seq < run.seq) {
            let page = view::events(tx.sql, &run.id, all.last().map_or(0, |it| it.seq))?;
            bytes += serde_json::to_string(&page)?.len();
            if page.is_empty() || bytes > MAX_HISTORY_BYTES {
                return Err(Error::conflict(
                    "its history is too long for this endpoint; use `fissile runs show`",
                ));
            }
            all.extend(page);
        }
        if let Some(first) = all.first_mut() {
            first.spec = Some(to_raw_value(&run.spec(tx.sql)?)?);
        }
        Ok(all)
    });
    read.await.map(Json)
}

/// One that fails on the way lacks its last line.
async fn save(State(role): Shared) -> Body {
    let (reader, writer) = tokio::io::duplex(PIPE_BYTES);
    let out = BufWriter::with_capacity(PIPE_BYTES, SyncIoBridge::new(writer));
    spawn_blocking(move || {
        if let Err(error) = role
            .source
            .connect()
            .and_then(|mut sql| backup::write(&mut *sql, out))
        {
            tracing::warn!("a backup failed: {error:#}");
        }
    });
    Body::from_stream(ReaderStream::with_capacity(reader, PIPE_BYTES))
}

async fn restore(State(role): Shared, body: Body) -> Result<Json<Restored>> {
    let input = StreamReader::new(body.into_data_stream().map_err(std::io::Error::other));
    let input = BufReader::with_capacity(PIPE_BYTES, SyncIoBridge::new(input));
    let restored = spawn_blocking(move || {
        let now = Timestamp::now().as_millisecond();
        let has_namespace =
            |name: &str| role.directory.namespaces.get(&Key::new("", name)).is_some();
        let done = backup::restore(
            &mut *role.source.connect()?,
            now,
            role.limits,
            &has_namespace,
            input,
        );
        role.database.tell(Message::Changed);
        done
    });
    match restored.await.map_err(anyhow::Error::from)? {
        Ok(done) => Ok(Json(done)),
        Err(error) => Err(Error::invalid(format!("nothing was restored: {error:#}"))),
    }
}

/// Starts and takes nothing more, until a restore. Answers with how many calls are still running.
async fn leave(State(role): Shared) -> Result<Json<Count>> {
    let running = role.database.run(|tx| {
        set_fact(tx.sql, LEFT, "true")?;
        tx.has_left = true;
        let count = tx.sql.one(
            "SELECT COUNT(*) FROM calls WHERE state = 'running'",
            &[],
            Row::int,
        )?;
        Ok(Count {
            count: count.unwrap_or_default(),
        })
    });
    running.await.map(Json)
}
