//! Reads runs for those who may see them.

use serde_json::value::RawValue;

use super::rows::{MAIN, RUN_COLUMNS, Run, Thread};
use crate::{
    api::workflow_run::Phase,
    durable::{
        calls::settle::Outcome,
        sql::{Row, Sql},
        transaction::{optional_timestamp, timestamp},
    },
    protocol::durable::{Event, RunView},
};

/// A page of history ends once it has this much.
const PAGE_BYTES: usize = 4 << 20;
const PAGE_EVENTS: i64 = 1000;

fn summary(run: Run) -> RunView {
    let progress = run.progress;
    RunView {
        id: run.id,
        name: run.name,
        workflow: run.workflow,
        phase: run.phase,
        state: progress.state,
        started_at: timestamp(run.created),
        finished_at: optional_timestamp(run.finished),
        branches: progress.fan.map(|fan| (fan.ended, fan.total)),
        versions: progress.versions,
        output: None,
        waiting: String::new(),
        error_type: progress.error_type,
        cause: RawValue::from_string(progress.cause).ok(),
    }
}

/// With its output, or why it waits.
pub fn show(sql: &mut dyn Sql, run: Run) -> anyhow::Result<RunView> {
    let mut view = summary(run);
    if view.phase == Phase::Succeeded
        && let Some(main) = Thread::load(sql, &view.id, MAIN)?
    {
        view.output = Some(RawValue::from_string(main.document)?);
    }
    if view.phase == Phase::Running {
        let query = "SELECT outcome FROM calls WHERE state = 'queued' AND outcome <> '{}' AND id IN
         (SELECT awaits FROM threads WHERE run = ?1 AND branch < 10) LIMIT 1";
        view.waiting = sql
            .one(query, &[&view.id], Row::json::<Outcome>)?
            .unwrap_or_default()
            .message;
    }
    Ok(view)
}

/// The newest first. An empty `workflow` or `phase` takes all.
pub fn list(
    sql: &mut dyn Sql,
    namespace: &str,
    workflow: &str,
    phase: &str,
    most: u32,
) -> anyhow::Result<Vec<RunView>> {
    let query = format!(
        "SELECT {RUN_COLUMNS} FROM runs WHERE namespace = ?1 AND (?2 = '' OR workflow = ?2) AND (?3 = '' OR phase = ?3)
         ORDER BY created DESC LIMIT ?4"
    );
    sql.all(&query, &[&namespace, &workflow, &phase, &most], |row| {
        Ok(RunView {
            cause: None,
            ..summary(Run::read(row)?)
        })
    })
}

/// One page. It is empty only if there are no more.
pub fn events(sql: &mut dyn Sql, run: &str, after: i64) -> anyhow::Result<Vec<Event>> {
    let mut events = Vec::new();
    let mut bytes = 0;
    let query = "SELECT event FROM events WHERE run = ?1 AND seq > ?2 ORDER BY seq LIMIT ?3";
    sql.each(query, &[&run, &after, &PAGE_EVENTS], &mut |mut row: Row| {
        if bytes < PAGE_BYTES {
            let text = row.text()?;
            bytes += text.len();
            events.push(serde_json::from_str(&text)?);
        }
        Ok(())
    })?;
    Ok(events)
}
