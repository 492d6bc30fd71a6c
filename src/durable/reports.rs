//! Writes the status of WorkflowRuns, and deletes those whose retention is over.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{
    Api,
    api::{DeleteParams, Patch, PatchParams, Preconditions},
};
use serde_json::json;

use super::{
    error::unless_missing,
    role::Role,
    runs::{
        self, ending,
        machine::PERMANENT,
        rows::{EXPIRING_OBJECT, RUN_COLUMNS, Run},
        view,
    },
    transaction::Transaction,
};
use crate::{
    api::{
        WorkflowRun,
        common::Problem,
        workflow_run::{ACCEPTED, EventSummary, Phase, RunStatus},
    },
    protocol::durable::{Event, RunView},
    support::{
        clock::stamp,
        kubernetes::{Key, uid},
    },
};

const BATCH: i64 = 20;
const RECENT_EVENTS: i64 = 20;
const MAX_OUTPUT_BYTES: usize = 64 << 10;
const MAX_CAUSE_BYTES: usize = 1024;

fn accepted(status: &str, reason: &str, message: String, since: Time) -> Vec<Condition> {
    vec![Condition {
        type_: ACCEPTED.into(),
        status: status.into(),
        reason: reason.into(),
        message,
        last_transition_time: since,
        observed_generation: None,
    }]
}

fn status_of(run: &RunView, events: Vec<Event>) -> RunStatus {
    let output = run
        .output
        .as_ref()
        .filter(|it| it.get().len() <= MAX_OUTPUT_BYTES);
    let output = output.and_then(|it| serde_json::from_str(it.get()).ok());
    let cause = run.cause.as_ref().map_or("", |it| it.get());
    let summary = |event: Event| EventSummary {
        seq: event.seq,
        type_: event.type_,
        state: event.state,
        attempt: event.attempt.unwrap_or_default(),
        at: Some(stamp(event.at)),
        note: event.error_type,
    };
    RunStatus {
        observed_generation: 1,
        phase: run.phase,
        active_states: if run.phase.has_ended() {
            Vec::new()
        } else {
            vec![run.state.clone()]
        },
        started_at: Some(stamp(run.started_at)),
        finished_at: run.finished_at.map(stamp),
        output_ref: if run.output.is_some() && output.is_none() {
            format!("fissile runs show {}", run.name)
        } else {
            String::new()
        },
        output,
        error_type: run.error_type.clone(),
        cause: cause[..cause.floor_char_boundary(MAX_CAUSE_BYTES)].to_owned(),
        recent_events: events.into_iter().map(summary).collect(),
        conditions: accepted(
            "True",
            "AcceptedByController",
            String::new(),
            stamp(run.started_at),
        ),
    }
}

/// False if the object has gone, or fails `test`, which is a path and its value.
async fn write(
    role: &Role,
    key: &Key,
    test: (&str, &str),
    status: &RunStatus,
) -> anyhow::Result<bool> {
    let patch = json!([
        {"op": "test", "path": test.0, "value": test.1},
        {"op": "add", "path": "/status", "value": status},
    ]);
    let patch = Patch::<()>::Json(serde_json::from_value(patch)?);
    let runs = Api::<WorkflowRun>::namespaced(role.client.clone(), &key.namespace);
    match runs
        .patch_status(&key.name, &PatchParams::default(), &patch)
        .await
    {
        Err(kube::Error::Api(status)) if [404, 422].contains(&status.code) => Ok(false),
        written => Ok(written.map(|_| true)?),
    }
}

/// For one that has no run. If another replica has started it meanwhile, this writes nothing.
pub async fn unstarted(
    role: &Role,
    object: &WorkflowRun,
    phase: Phase,
    problem: Problem,
) -> anyhow::Result<()> {
    let meta = &object.metadata;
    let now = stamp(Timestamp::now());
    let has_failed = phase == Phase::Failed;
    let status = RunStatus {
        observed_generation: meta.generation.unwrap_or_default(),
        phase,
        finished_at: phase.has_ended().then(|| now.clone()),
        error_type: if has_failed {
            PERMANENT.into()
        } else {
            String::new()
        },
        cause: if has_failed {
            json!(problem.message).to_string()
        } else {
            String::new()
        },
        conditions: accepted(
            "False",
            problem.reason.as_str(),
            problem.message,
            meta.creation_timestamp.clone().unwrap_or(now),
        ),
        ..RunStatus::default()
    };
    if object.status.as_ref() != Some(&status) {
        let version = meta.resource_version.as_deref().unwrap_or_default();
        write(
            role,
            &Key::of(meta),
            ("/metadata/resourceVersion", version),
            &status,
        )
        .await?;
    }
    Ok(())
}

fn unreported(tx: &mut Transaction, after: &str) -> anyhow::Result<Vec<(Run, RunStatus)>> {
    let query = format!(
        "SELECT {RUN_COLUMNS} FROM runs WHERE object > 0 AND reported <> seq AND id > ?1 ORDER BY id LIMIT ?2"
    );
    let mut all = Vec::new();
    for run in tx.sql.all(&query, &[&after, &BATCH], Run::read)? {
        let events = view::events(tx.sql, &run.id, run.seq - RECENT_EVENTS)?;
        let status = status_of(&view::show(tx.sql, run.clone())?, events);
        all.push((run, status));
    }
    Ok(all)
}

pub async fn report_all(role: &Role) -> anyhow::Result<()> {
    let mut after = String::new();
    loop {
        let from = after.clone();
        let batch = role
            .database
            .run(move |tx| Ok(unreported(tx, &from)?))
            .await?;
        let Some((last, _)) = batch.last() else {
            return Ok(());
        };
        after.clone_from(&last.id);
        let reports = batch
            .into_iter()
            .map(|(run, status)| report(role, run, status));
        for error in futures::future::join_all(reports)
            .await
            .into_iter()
            .filter_map(Result::err)
        {
            tracing::warn!("cannot write a WorkflowRun's status: {error:#}");
        }
    }
}

/// A run whose object has gone unseen is cancelled and not deleted, since it may have been restored
/// without it.
async fn report(role: &Role, run: Run, status: RunStatus) -> anyhow::Result<()> {
    let key = Key::new(&run.namespace, &run.name);
    let mut is_orphan = false;
    if !write(role, &key, ("/metadata/uid", &run.id), &status).await? {
        let live = Api::<WorkflowRun>::namespaced(role.client.clone(), &key.namespace)
            .get_metadata_opt(&key.name)
            .await?;
        is_orphan = live.is_none_or(|it| uid(&it.metadata) != run.id);
    }
    let noted = role.database.run(move |tx| {
        if is_orphan
            && let Some(run) = Run::load(tx.sql, &run.id)?.filter(|it| !it.phase.has_ended())
        {
            runs::cancel(tx, run)?;
        }
        // If another replica has written a later status first, this has it written again.
        Ok(tx.sql.execute(
            "UPDATE runs SET reported = ?1 WHERE id = ?2",
            &[&run.seq, &run.id],
        )?)
    });
    Ok(noted.await.map(drop)?)
}

pub async fn delete_expired(role: &Role) -> anyhow::Result<()> {
    for run in role
        .database
        .run(|tx| Ok(ending::expired(tx, EXPIRING_OBJECT, BATCH)?))
        .await?
    {
        let preconditions = Preconditions {
            uid: Some(run.id.clone()),
            resource_version: None,
        };
        let runs = Api::<WorkflowRun>::namespaced(role.client.clone(), &run.namespace);
        match runs
            .delete(
                &run.name,
                &DeleteParams::default().preconditions(preconditions),
            )
            .await
        {
            // Its name is another's by now.
            Err(kube::Error::Api(status)) if status.code == 409 => {}
            deleted => _ = unless_missing(deleted)?,
        }
        let deleted = role
            .database
            .run(move |tx| Ok(ending::delete_by_id(tx, &run.id)?));
        deleted.await?;
    }
    Ok(())
}
