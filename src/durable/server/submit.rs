//! Takes a call, or the start of a run. The answer comes once it is on disk.

use axum::{Json, extract::State};
use bytes::Bytes;

use super::common::Shared;
use crate::{
    api::target::workflow_of,
    durable::{
        calls, dedup,
        error::{Error, Result},
        runs::{self, rows::Run},
    },
    protocol::{
        durable::{Receipt, Submission},
        router::function_id,
    },
    support::kubernetes::Key,
};

/// Of the id, in a run's name.
const SUFFIX_LENGTH: usize = 10;

pub async fn submit(State(role): Shared, message: Bytes) -> Result<Json<Receipt>> {
    let line = message
        .split(|byte| *byte == b'\n')
        .next()
        .unwrap_or_default();
    let submission: Submission =
        serde_json::from_slice(line).map_err(|error| Error::invalid(error.to_string()))?;
    let body = message.slice((line.len() + 1).min(message.len())..);
    let Some(workflow) = workflow_of(&submission.target) else {
        return role
            .database
            .run(move |tx| calls::accept(tx, &submission, &body))
            .await
            .map(Json);
    };
    let Submission { id, namespace, .. } = &submission;
    let (uid, spec) = role.workflow(&Key::new(namespace, workflow)).await?;
    if submission
        .granted
        .as_ref()
        .is_some_and(|it| **it != *function_id(namespace, &uid))
    {
        return Err(Error::not_found("Workflow"));
    }
    let suffix = id
        .get(id.len().saturating_sub(SUFFIX_LENGTH)..)
        .unwrap_or_default();
    let mut run = Run {
        id: id.clone(),
        namespace: namespace.clone(),
        name: format!("{workflow}-{suffix}"),
        workflow: workflow.to_owned(),
        ..Run::default()
    };
    run.progress.versions = role.directory.versions(namespace, &spec);
    run.progress.trace = submission.headers.trace_context();

    let started = role.database.run(move |tx| {
        if let Some(earlier) = dedup::earlier(tx, &submission)? {
            return Ok(earlier);
        }
        runs::start(tx, &run, &spec, &body)?;
        dedup::remember(tx, &submission)?;
        Ok(Receipt {
            id: run.id.clone(),
            is_callers: true,
        })
    });
    started.await.map(Json)
}
