//! A namespace's calls.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Json,
    extract::{Path, Query, State},
};
use serde::Deserialize;

use super::common::{Shared, Wait, page_size, read_until};
use crate::{
    durable::{
        calls::{
            manage,
            view::{self, Filter},
        },
        error::{Error, Result},
        role::Role,
        transaction::Transaction,
    },
    protocol::durable::{CallView, Count, Outcome},
};

/// Calls that are changed in one transaction.
const BATCH: i64 = 200;

type Named = Path<(String, String)>;

#[derive(Deserialize)]
pub struct Page {
    limit: Option<u32>,
}

pub async fn list(
    State(role): Shared,
    Path(namespace): Path<String>,
    Query(filter): Query<Filter>,
    Query(page): Query<Page>,
) -> Result<Json<Vec<CallView>>> {
    let most = page_size(page.limit);
    let list = role
        .reader
        .read(move |sql| view::list(sql, &namespace, &filter, most));
    Ok(Json(list.await?))
}

pub async fn backlog(
    State(role): Shared,
    Path(namespace): Path<String>,
) -> Result<Json<BTreeMap<&'static str, i64>>> {
    let counts = role.reader.read(move |sql| view::backlog(sql, &namespace));
    Ok(Json(counts.await?))
}

pub async fn show(
    State(role): Shared,
    Path((namespace, id)): Named,
    Query(wait): Query<Wait>,
) -> Result<Json<CallView>> {
    let awaited = (namespace.clone(), id.clone());
    let read = move |tx: &mut Transaction| view::show(tx.sql, Some(&namespace), &id);
    read_until(&role, &awaited, wait, read, |it| it.finished_at.is_some())
        .await
        .map(Json)
}

pub async fn outcome(role: Shared, call: Named, wait: Query<Wait>) -> Result<Json<Outcome>> {
    let Json(CallView {
        id,
        state,
        reason,
        response,
        ..
    }) = show(role, call, wait).await?;
    Ok(Json(Outcome {
        id,
        state,
        reason,
        response,
        output: None,
    }))
}

pub async fn cancel(State(role): Shared, Path((namespace, id)): Named) -> Result<Json<Count>> {
    role.database
        .run(move |tx| manage::cancel(tx, &namespace, &id))
        .await?;
    Ok(Json(Count { count: 1 }))
}

pub async fn redrive(State(role): Shared, Path((namespace, id)): Named) -> Result<Json<Count>> {
    if !role
        .database
        .run(move |tx| manage::redrive(tx, Some(&namespace), &id))
        .await?
    {
        return Err(Error::not_found("dead letter"));
    }
    Ok(Json(Count { count: 1 }))
}

/// Each once, though it may die again meanwhile.
pub async fn redrive_all(
    State(role): Shared,
    Path(namespace): Path<String>,
    Query(mut filter): Query<Filter>,
) -> Result<Json<Count>> {
    filter.state = "failed".into();
    change_all(&role, namespace, filter, |tx, namespace, _, id| {
        manage::redrive(tx, Some(namespace), id)
    })
    .await
}

pub async fn purge(
    State(role): Shared,
    Path(namespace): Path<String>,
    Query(filter): Query<Filter>,
) -> Result<Json<Count>> {
    change_all(&role, namespace, filter, |tx, _, filter, id| {
        manage::purge(tx, id, &filter.state)
    })
    .await
}

/// Says whether it has changed the call, given its namespace, the filter that found it, and its id.
type Change = fn(&mut Transaction, &str, &Filter, &str) -> Result<bool>;

async fn change_all(
    role: &Role,
    namespace: String,
    filter: Filter,
    change: Change,
) -> Result<Json<Count>> {
    let scope = Arc::new((namespace, filter));
    let mut after = String::new();
    let mut count = 0;
    loop {
        let sought = scope.clone();
        let ids = role
            .reader
            .read(move |sql| view::ids(sql, &sought.0, &sought.1, &after, BATCH));
        let ids = ids.await?;
        let Some(last) = ids.last() else {
            return Ok(Json(Count { count }));
        };
        after = last.clone();
        let scope = scope.clone();
        let changed = role.database.run(move |tx| {
            let mut changed = 0;
            for id in &ids {
                changed += i64::from(change(tx, &scope.0, &scope.1, id)?);
            }
            Ok(changed)
        });
        count += changed.await?;
    }
}
