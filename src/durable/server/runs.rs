//! A namespace's runs.

use axum::{
    Json,
    extract::{Path, Query, State},
};
use bytes::Bytes;
use serde::Deserialize;

use super::common::{Shared, Wait, page_size, read_until};
use crate::{
    api::{workflow::WorkflowSpec, workflow_run::Phase},
    durable::{
        error::Result,
        runs::{self, find, view},
        transaction::Transaction,
    },
    protocol::durable::{Event, Outcome, RunView},
};

type Named = Path<(String, String)>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Options {
    workflow: String,
    phase: String,
    limit: Option<u32>,
    after: i64,
    latest: bool,
}

pub async fn list(
    State(role): Shared,
    Path(namespace): Path<String>,
    Query(options): Query<Options>,
) -> Result<Json<Vec<RunView>>> {
    let Options {
        workflow,
        phase,
        limit,
        ..
    } = options;
    let list = role
        .reader
        .read(move |sql| view::list(sql, &namespace, &workflow, &phase, page_size(limit)));
    Ok(Json(list.await?))
}

/// To wait for it, name it by its id.
pub async fn show(
    State(role): Shared,
    Path((namespace, name)): Named,
    Query(wait): Query<Wait>,
) -> Result<Json<RunView>> {
    let awaited = (namespace.clone(), name.clone());
    let read = move |tx: &mut Transaction| {
        let run = find(tx, &namespace, &name)?;
        Ok(view::show(tx.sql, run)?)
    };
    read_until(&role, &awaited, wait, read, |it| it.phase.has_ended())
        .await
        .map(Json)
}

/// An error's cause may quote any step's answer, so it is left out.
pub async fn outcome(role: Shared, run: Named, wait: Query<Wait>) -> Result<Json<Outcome>> {
    let Json(RunView {
        id,
        phase,
        output,
        error_type,
        ..
    }) = show(role, run, wait).await?;
    let state = match phase {
        Phase::Pending | Phase::Running => "running",
        Phase::Succeeded => "succeeded",
        Phase::Failed | Phase::TimedOut => "failed",
        Phase::Cancelled => "cancelled",
    };
    Ok(Json(Outcome {
        id,
        state: state.into(),
        reason: error_type,
        response: None,
        output,
    }))
}

pub async fn events(
    State(role): Shared,
    Path((namespace, name)): Named,
    Query(options): Query<Options>,
) -> Result<Json<Vec<Event>>> {
    let read = role.database.run(move |tx| {
        let run = find(tx, &namespace, &name)?;
        Ok(view::events(tx.sql, &run.id, options.after)?)
    });
    read.await.map(Json)
}

/// The Workflow as it was when the run started.
pub async fn spec(
    State(role): Shared,
    Path((namespace, name)): Named,
) -> Result<Json<WorkflowSpec>> {
    let read = role.database.run(move |tx| {
        let run = find(tx, &namespace, &name)?;
        Ok(WorkflowSpec::clone(&run.spec(tx.sql)?))
    });
    read.await.map(Json)
}

pub async fn cancel(State(role): Shared, Path((namespace, name)): Named) -> Result<Json<RunView>> {
    let cancelled = role.database.run(move |tx| {
        let run = find(tx, &namespace, &name)?;
        let run = runs::cancel(tx, run)?;
        Ok(view::show(tx.sql, run)?)
    });
    cancelled.await.map(Json)
}

pub async fn resume(
    State(role): Shared,
    Path((namespace, name)): Named,
    Query(options): Query<Options>,
) -> Result<Json<RunView>> {
    let directory = role.directory.clone();
    let resumed = role.database.run(move |tx| {
        let run = find(tx, &namespace, &name)?;
        let spec = run.spec(tx.sql)?;
        let versions = options
            .latest
            .then(|| directory.versions(&namespace, &spec));
        let run = runs::resume(tx, run, versions)?;
        Ok(view::show(tx.sql, run)?)
    });
    resumed.await.map(Json)
}

pub async fn signal(
    State(role): Shared,
    Path((namespace, name, signal)): Path<(String, String, String)>,
    body: Bytes,
) -> Result<Json<RunView>> {
    let signalled = role.database.run(move |tx| {
        let run = find(tx, &namespace, &name)?;
        let run = runs::signal(tx, run, &signal, &body)?;
        Ok(view::show(tx.sql, run)?)
    });
    signalled.await.map(Json)
}
