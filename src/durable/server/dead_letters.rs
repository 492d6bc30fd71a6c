//! Fission's dead letter API, over all namespaces. Routers pass it on only from a port-forward.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Query, State},
    routing::{get, post},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::{Value, json};

use super::common::{Shared, page_size};
use crate::{
    durable::{
        calls::{manage, view},
        error::{Error, Result},
        role::Role,
        sweep::BATCH,
        transaction::Transaction,
    },
    protocol::durable::{BodyView, CallView, Count},
};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Options {
    queue: String,
    namespace: String,
    token: String,
    id: String,
    limit: Option<u32>,
}

impl Options {
    /// Fission has further queues, for topics.
    fn check(&self) -> Result<()> {
        match &*self.queue {
            "" | "asyncinv" => Ok(()),
            other => Err(Error::invalid(format!("there is no queue {other:?}"))),
        }
    }
}

#[derive(Deserialize)]
struct Ids {
    ids: Vec<String>,
}

pub fn api() -> Router<Arc<Role>> {
    Router::new()
        .route("/list", get(list))
        .route("/show", get(show))
        .route("/redrive", post(redrive))
        .route("/purge", post(purge))
}

fn message(call: &CallView) -> Value {
    json!({
        "id": call.id,
        "namespace": call.namespace,
        "function": call.function,
        "reason": call.reason,
        "attempts": call.attempts,
        "enqueuedAt": call.enqueued_at,
        "diedAt": call.finished_at,
    })
}

async fn list(State(role): Shared, Query(options): Query<Options>) -> Result<Json<Value>> {
    options.check()?;
    let most = page_size(options.limit);
    let page = role
        .reader
        .read(move |sql| view::dead_letters(sql, &options.namespace, &options.token, most + 1));
    let mut page = page.await?;
    let has_more = page.len() > most as usize;
    page.truncate(most as usize);
    let token = page.last().filter(|_| has_more).map_or("", |it| &it.id);
    Ok(Json(
        json!({"messages": Vec::from_iter(page.iter().map(message)), "nextToken": token}),
    ))
}

async fn show(State(role): Shared, Query(options): Query<Options>) -> Result<Json<Value>> {
    options.check()?;
    let call = role
        .database
        .run(move |tx| view::show(tx.sql, None, &options.id))
        .await?;
    let Some(request) = call.request.as_ref().filter(|_| call.state == "failed") else {
        return Err(Error::not_found("dead letter"));
    };
    let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
    let mut shown = message(&call);
    shown["envelope"] = json!({
        "version": "1.0",
        "namespace": call.namespace,
        "function": call.function,
        "method": request.method,
        "path": path,
        "query": query,
        "enqueueTime": call.enqueued_at,
        "body": match &request.body {
            BodyView::Body(text) => BASE64_STANDARD.encode(text),
            BodyView::BodyBase64(encoded) => encoded.clone(),
        },
    });
    Ok(Json(shown))
}

async fn redrive(
    State(role): Shared,
    Query(options): Query<Options>,
    Json(Ids { ids }): Json<Ids>,
) -> Result<Json<Count>> {
    options.check()?;
    let redriven = role.database.run(move |tx| {
        let mut count = 0;
        for id in &ids {
            count += i64::from(manage::redrive(tx, None, id)?);
        }
        Ok(Count { count })
    });
    redriven.await.map(Json)
}

async fn purge(State(role): Shared, Query(options): Query<Options>) -> Result<Json<Count>> {
    options.check()?;
    let job = move |tx: &mut Transaction| {
        tx.require_open()?;
        let dead =
            "SELECT id FROM calls WHERE state = 'failed' AND (?1 = '' OR namespace = ?1) LIMIT ?2";
        Ok(manage::delete(tx, dead, &[&options.namespace, &BATCH])? as i64)
    };
    let mut count = 0;
    loop {
        let deleted = role.database.run(job.clone()).await?;
        count += deleted;
        if deleted < BATCH {
            return Ok(Json(Count { count }));
        }
    }
}
